package asl

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var (
	// ErrTaskTimedOut means that a token has expired or has been answered.
	ErrTaskTimedOut = errors.New("the task has timed out or has already been answered")
	// ErrInvalidToken means that a token was not issued on this directory.
	ErrInvalidToken = errors.New("the task token is not valid")
)

// SendTaskSuccess answers a token with the task's result.
//
// The answer is durable when it returns. If the token's own call is still
// running, the execution moves on when that call returns, whatever it returns.
func (e *Engine) SendTaskSuccess(ctx context.Context, token string, output json.RawMessage) error {
	if err := checkPayload("the output", output); err != nil {
		return fmt.Errorf("answering a task: %w", err)
	}
	return e.answer(ctx, token, outcome{Output: output})
}

// SendTaskFailure answers a token with an error, as SendTaskSuccess does with a result.
func (e *Engine) SendTaskFailure(ctx context.Context, token, name, cause string) error {
	return e.answer(ctx, token, outcomeOf(nil, &Error{Name: name, Cause: cause}))
}

func (e *Engine) answer(ctx context.Context, token string, answer outcome) error {
	thread, rest, _ := strings.Cut(token, ".")
	nonce, _, _ := strings.Cut(rest, ".")
	id, err := strconv.ParseInt(thread, 10, 64)
	if err != nil || !hmac.Equal([]byte(token), []byte(e.signToken(id, nonce))) {
		return ErrInvalidToken
	}
	err = e.write(ctx, func(t *txn) error {
		// A token expires on time even if no process has been there to fire its timer.
		th := t.thread(id)
		if th == nil || th.Token != token || th.Answer != nil || t.passed(th.due) {
			return ErrTaskTimedOut
		}
		if th.phase == running {
			th.Answer = &answer
		} else {
			t.settle(th, answer)
		}
		t.drive(th)
		return nil
	})
	return during("answering a task", err)
}

// signToken lets a spent token be told from a false one without keeping either.
func (e *Engine) signToken(thread int64, nonce string) string {
	text := fmt.Sprintf("%d.%s", thread, nonce)
	mac := hmac.New(sha256.New, []byte(e.tokenKey))
	mac.Write([]byte(text))
	return fmt.Sprintf("%s.%x", text, mac.Sum(nil)[:16])
}
