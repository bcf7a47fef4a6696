package asl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
)

func TestOneOfManyAnswersWins(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), t.TempDir()
	with, tokens := asking()
	e := serve(t, dir, with)
	start(t, e, "x", machine(`"A": {`+tokenTask+`, "Next": "B"}, "B": {`+tokenTask+`, "ResultPath": null, "End": true}`), "")
	token := receive(t, tokens)
	reaches(t, e, "x", Activity{Waiting: 1})
	if e.SendTaskSuccess(ctx, token, []byte("{")) == nil {
		t.Error("an output that is not JSON was taken")
	}
	for _, wrong := range []string{"", "1", token + "0", "9" + token, "+" + token} {
		wantError(t, e.SendTaskSuccess(ctx, wrong, []byte("1")), ErrInvalidToken)
	}
	wantError(t, open(t, t.TempDir(), nil).SendTaskFailure(ctx, token, "Elsewhere", ""), ErrInvalidToken)

	answers := make([]chan error, 6)
	for i := range answers {
		answers[i] = make(chan error, 1)
		other := open(t, dir, nil)
		go func() { answers[i] <- other.SendTaskSuccess(ctx, token, fmt.Append(nil, i)) }()
	}
	var winners []int
	for i := range answers {
		if err := receive(t, answers[i]); err == nil {
			winners = append(winners, i)
		} else {
			wantError(t, err, ErrTaskTimedOut)
		}
	}
	if len(winners) != 1 {
		t.Fatalf("the winners are %v", winners)
	}
	next := receive(t, tokens)
	wantError(t, e.SendTaskFailure(ctx, token, "Late", ""), ErrTaskTimedOut)
	must(t, e.SendTaskSuccess(ctx, next, []byte("{}")))
	succeeds(t, e, "x", fmt.Sprint(winners[0]))
	wantError(t, e.SendTaskFailure(ctx, next, "Late", ""), ErrTaskTimedOut)
}

func TestACallAnswersItsOwnToken(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	other := open(t, dir, nil)
	e := serve(t, dir, integrations{"ask.waitForTaskToken": {Start: func(ctx context.Context, call Call) (json.RawMessage, error) {
		wantError(t, other.SendTaskSuccess(ctx, tokenOf(call), []byte(`"first"`)), nil)
		wantError(t, other.SendTaskSuccess(ctx, tokenOf(call), []byte(`"second"`)), ErrTaskTimedOut)
		if a, err := other.Activity(ctx, "x"); err != nil || a != (Activity{Elsewhere: 1}) {
			t.Errorf("while the call goes on: %+v, %v", a, err)
		}
		return nil, errors.New("too late to matter")
	}}})
	start(t, e, "x", machine(`"A": {`+tokenTask+`, "End": true}`), "")
	succeeds(t, e, "x", `"first"`)
}

func TestARetryHasANewToken(t *testing.T) {
	t.Parallel()
	with, tokens := asking()
	e := serve(t, t.TempDir(), with)
	start(t, e, "x", machine(`"A": {`+tokenTask+`, "TimeoutSecondsPath": "$", "End": true,
		"Retry": [{"ErrorEquals": ["States.Timeout"], "MaxAttempts": 1, "JitterStrategy": "FULL"}]}`), "1")
	first, second := receive(t, tokens), receive(t, tokens)
	if first == second {
		t.Error("the token was used again")
	}
	wantError(t, e.SendTaskSuccess(t.Context(), first, []byte("1")), ErrTaskTimedOut)
	ends(t, e, "x", Failed, statesTimeout)
}
