package slack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	api "github.com/slack-go/slack"
)

// Route is where Slack sends clicks.
const Route = "/slack/actions"

const (
	// answerWithin leaves some of Slack's three seconds to a cold start and the network.
	answerWithin = 2500 * time.Millisecond
	secretLife   = time.Minute
	mostBody     = 1 << 20
)

type Action string

const (
	Approve Action = "approve"
	Reject  Action = "reject"
	View    Action = "view"
)

// Every is the Index of a button that stands for all the plans of its approval request.
const Every = -1

// Target is what a button is for. It names an approval request, and through that, digests.
type Target struct {
	Run     string `json:"run"`
	Request string `json:"offer"`
	Index   int    `json:"index"`
}

func (t Target) value() string { return t.Run + " " + t.Request + " " + strconv.Itoa(t.Index) }

func parseTarget(value string) (t Target, ok bool) {
	_, err := fmt.Sscanf(value, "%s %s %d\n", &t.Run, &t.Request, &t.Index)
	return t, err == nil
}

// Click is a press of a button, which Slack has vouched for.
type Click struct {
	Target
	// ID is the same when a click is delivered twice.
	ID          string `json:"id"`
	Action      Action `json:"action"`
	User        string `json:"user"`
	Comment     string `json:"comment,omitempty"`
	ResponseURL string `json:"response_url"`
}

// Actions serves Route. It only checks a click and hands it on, so the time
// that it takes does not depend on the run. Use it through a pointer.
type Actions struct {
	Secret func(context.Context) (string, error)
	// Take stores a click durably.
	Take func(context.Context, Click) error
	Log  *slog.Logger

	mu     sync.Mutex
	secret string
	read   time.Time
}

// signingSecret is kept for a while, so that strangers' requests cost nothing.
func (a *Actions) signingSecret(ctx context.Context) (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.read) > secretLife {
		secret, err := a.Secret(ctx)
		if err != nil {
			return "", err
		}
		a.secret, a.read = secret, time.Now()
	}
	return a.secret, nil
}

func (a *Actions) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "Slack posts its clicks here.", http.StatusMethodNotAllowed)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), answerWithin)
	defer cancel()
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mostBody))
	if err != nil {
		http.Error(w, "The request is too large, or was cut short.", http.StatusRequestEntityTooLarge)
		return
	}
	secret, err := a.signingSecret(ctx)
	if err != nil {
		a.unavailable(w, "reading Slack's signing secret", err)
		return
	}
	if err := verify(r.Header, body, secret); err != nil {
		a.Log.Warn("refused a request that claims to be Slack's", "error", err)
		http.Error(w, "The signature or its timestamp is wrong.", http.StatusUnauthorized)
		return
	}
	click, ours, err := parseClick(body)
	if err != nil {
		http.Error(w, "The payload is not JSON.", http.StatusBadRequest)
	} else if ours {
		if err := a.Take(ctx, click); err != nil {
			a.unavailable(w, "storing a click from Slack", err)
		}
	}
}

// unavailable has Slack show the clicker that the click did not go through.
func (a *Actions) unavailable(w http.ResponseWriter, action string, err error) {
	a.Log.Error(action, "error", err)
	http.Error(w, "Try again.", http.StatusServiceUnavailable)
}

func verify(header http.Header, body []byte, secret string) error {
	verifier, err := api.NewSecretsVerifier(header, secret)
	if err != nil {
		return err
	}
	_, err = verifier.Write(body)
	return errors.Join(err, verifier.Ensure())
}

// parseClick reads only what it needs, so no new kind of block in the payload's
// copy of the message can upset it. Plain links and Slack's own probes are not ours.
func parseClick(body []byte) (click Click, ours bool, err error) {
	form, err := url.ParseQuery(string(body))
	if err != nil || form.Has("ssl_check") {
		return click, false, err
	}
	var payload struct {
		Type        string              `json:"type"`
		User        struct{ ID string } `json:"user"`
		ResponseURL string              `json:"response_url"`
		Actions     []struct {
			ID    string `json:"action_id"`
			Value string `json:"value"`
			TS    string `json:"action_ts"`
		} `json:"actions"`
		State struct {
			Values map[string]map[string]struct{ Value string } `json:"values"`
		} `json:"state"`
	}
	if err := json.Unmarshal([]byte(form.Get("payload")), &payload); err != nil || payload.Type != "block_actions" || len(payload.Actions) != 1 {
		return click, false, err
	}
	pressed := payload.Actions[0]
	click = Click{
		ID: payload.User.ID + " " + pressed.TS, Action: Action(pressed.ID), User: payload.User.ID, ResponseURL: payload.ResponseURL,
		Comment: strings.TrimSpace(payload.State.Values[commentID][commentID].Value),
	}
	click.Target, ours = parseTarget(pressed.Value)
	return click, ours && (click.Action == Approve || click.Action == Reject || click.Action == View), nil
}
