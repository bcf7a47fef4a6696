package slack_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/slacktest"
	"github.com/stepform/stepform/internal/view"
)

// request has the text wherever someone's own can stand.
func request(text string, stacks, repeats int) slack.Request {
	text = view.Line(text)
	r := slack.Request{ID: "offer", Statuses: map[int]slack.PlanStatus{}}
	r.Summary = view.Summary{Repository: "infra", Run: "run", URL: "https://stepform.example.com/runs/run", Commit: "abcd1234", Subject: text, Error: text}
	s := view.Stack{Name: text, Status: run.AwaitingApproval, Problem: text, Needs: text, Counts: plan.Counts{Destroy: 9}}
	for i := range repeats {
		r.Authors, r.Approvers, s.Cautions = append(r.Authors, text), append(r.Approvers, text), append(s.Cautions, text)
		s.Reasons = s.Cautions
		r.Pulls = append(r.Pulls, view.Pull{Number: text, Title: "x" + text, URL: "https://example.com/?" + text})
		r.Decisions = append(r.Decisions, approval.Decision{Actor: fmt.Sprint(i), Approve: true, Comment: text})
		s.Changes = append(s.Changes, view.Change{Verb: "destroy", Address: text, Attributes: text, Destroys: true})
	}
	for s.Index = range stacks {
		r.Stacks, r.Statuses[s.Index] = append(r.Stacks, s), slack.PlanStatus{Words: "awaiting approval", Open: true}
	}
	return r
}

func post(t *testing.T, server *slacktest.Server, m slack.Message) slacktest.Message {
	t.Helper()
	client := slack.Client{Config: &deployment.Slack{Token: "env:SLACK_TOKEN", APIURL: server.URL + "/api"}, Secrets: server.Secret}
	if _, err := client.Post(t.Context(), slack.Place{Channel: "#deploys"}, m); err != nil {
		t.Fatal(err)
	}
	all := server.In("#deploys")
	return all[len(all)-1]
}

func TestMessagesKeepToTheLimitsAndTextStaysText(t *testing.T) {
	server := slacktest.New(t, "#deploys")
	const markup = "<!channel> <@U123> @here `<https://example.com/x|click>` *&amp;"
	for _, text := range []string{"app", markup, strings.Repeat("&", 5000), strings.Repeat("🙂", 5000), strings.Repeat(`"`, 5000)} {
		for _, size := range [][2]int{{1, 1}, {2, 12}, {6, 5}, {200, 12}, {10_000, 1}} {
			r := request(text, size[0], size[1])
			for _, m := range []slack.Message{
				r.Message(), slack.Trouble(r.Summary, nil), slack.Reminder(r.Summary, r.Approvers, nil), slack.Note(r.Authors, r.URL, "Open"),
			} {
				if posted := post(t, server, m); len(posted.Calls()) > 0 || strings.Contains(posted.String(), "<https://example.com/x") {
					t.Errorf("someone's text became markup:\n%s", posted)
				}
			}
		}
	}
}

func TestAMessageCountsTheStacksThatItCannotName(t *testing.T) {
	text := post(t, slacktest.New(t, "#deploys"), request("services/payments/production", 200, 1).Message()).String()
	rest := 200 - strings.Count(text, "` 9 to destroy")
	for _, want := range []string{"Approve all 200", "Destroy 1800 resources?", fmt.Sprintf("and %d more stacks: %d to destroy", rest, 9*rest)} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestOnlyFreshSignedClicksAreTaken(t *testing.T) {
	server := slacktest.New(t, "#deploys")
	r := request("app", 1, 1)
	r.Console = true
	m := post(t, server, r.Message())
	body, now := server.Press(m, "Approve", "UANN", " fine & dandy "), time.Now()
	signed := func(body string) *http.Request {
		return server.Request(slack.Route, body, slacktest.SigningSecret, now)
	}
	changed := signed(strings.Replace(body, "UANN", "UBOB", 1))
	changed.Header = signed(body).Header

	for name, c := range map[string]struct {
		r       *http.Request
		status  int
		taken   bool
		failure error
	}{
		"signed":         {r: signed(body), status: http.StatusOK, taken: true},
		"a store outage": {r: signed(body), status: http.StatusServiceUnavailable, taken: true, failure: errors.New("down")},
		"unsigned":       {r: httptest.NewRequest(http.MethodPost, slack.Route, strings.NewReader(body)), status: http.StatusUnauthorized},
		"another secret": {r: server.Request(slack.Route, body, "other", now), status: http.StatusUnauthorized},
		"changed":        {r: changed, status: http.StatusUnauthorized},
		"old":            {r: server.Request(slack.Route, body, slacktest.SigningSecret, now.Add(-6*time.Minute)), status: http.StatusUnauthorized},
		"from tomorrow":  {r: server.Request(slack.Route, body, slacktest.SigningSecret, now.Add(24*time.Hour)), status: http.StatusUnauthorized},
		"not JSON":       {r: signed("payload=%7B"), status: http.StatusBadRequest},
		"too large":      {r: signed(strings.Repeat("x", 2<<20)), status: http.StatusRequestEntityTooLarge},
		"a probe":        {r: signed("ssl_check=1"), status: http.StatusOK},
		"a plain link":   {r: signed(server.Press(m, "View plan", "UANN", "")), status: http.StatusOK},
		"GET":            {r: httptest.NewRequest(http.MethodGet, slack.Route, nil), status: http.StatusMethodNotAllowed},
	} {
		var taken slack.Click
		actions := &slack.Actions{
			Secret: func(context.Context) (string, error) { return slacktest.SigningSecret, nil },
			Take:   func(_ context.Context, click slack.Click) error { taken = click; return c.failure },
			Log:    slog.New(slog.DiscardHandler),
		}
		answer := httptest.NewRecorder()
		actions.ServeHTTP(answer, c.r)
		right := taken.Target == slack.Target{Run: "run", Request: "offer", Index: slack.Every} &&
			taken.Action == slack.Approve && taken.User == "UANN" && taken.Comment == "fine & dandy"
		if answer.Code != c.status || c.taken && !right || !c.taken && taken != (slack.Click{}) {
			t.Errorf("%s: status %d, and took %+v", name, answer.Code, taken)
		}
	}
}

func TestNoErrorHoldsAWebhooksAddress(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	for _, address := range []string{server.URL + "/services/T0/SECRET", "://SECRET"} {
		client := slack.Client{Secrets: func(context.Context, deployment.Secret) (string, error) { return address, nil }}
		if err := client.Hook(t.Context(), "env:HOOK", slack.Note([]string{"hello"}, "", "")); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v", err)
		}
	}
}
