package slacktest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Press returns the body that Slack posts when a member presses the first
// button with that label, past any confirmation, having typed the comment.
func (s *Server) Press(m Message, label, user, comment string) string {
	s.t.Helper()
	at := slices.IndexFunc(m.Buttons(), func(b Block) bool { return b.Words() == label })
	if at < 0 {
		s.t.Fatalf("there is no button %q in:\n%s", label, m)
	}
	var click int
	s.locked(func() { click, s.clicks = len(s.clicks), append(s.clicks, clicked{channel: m.Channel, user: user}) })
	type object struct {
		Type     string  `json:"type,omitempty"`
		ID       string  `json:"id,omitempty"`
		ActionID string  `json:"action_id,omitempty"`
		ActionTS string  `json:"action_ts,omitempty"`
		Value    *string `json:"value"`
	}
	var payload struct {
		Type        string   `json:"type"`
		User        object   `json:"user"`
		Channel     object   `json:"channel"`
		ResponseURL string   `json:"response_url"`
		Actions     []object `json:"actions"`
		State       struct {
			Values map[string]map[string]object `json:"values"`
		} `json:"state"`
	}
	button := m.Buttons()[at]
	payload.Type, payload.User.ID, payload.Channel.ID = "block_actions", user, channelID(m.Channel)
	payload.ResponseURL = s.URL + "/actions/" + strconv.Itoa(click)
	payload.Actions = []object{{Type: "button", ActionID: button.ActionID, Value: &button.Value, ActionTS: fmt.Sprintf("1700000001.%06d", click)}}
	payload.State.Values = map[string]map[string]object{}
	for _, b := range m.Blocks {
		if b.Type != "input" {
			continue
		}
		// An empty field's value is null.
		typed := object{Type: b.Element.Type}
		if comment != "" {
			typed.Value = &comment
		}
		payload.State.Values[b.BlockID] = map[string]object{b.Element.ActionID: typed}
	}
	raw, err := json.Marshal(payload)
	if err != nil {
		s.t.Fatal(err)
	}
	return url.Values{"payload": {string(raw)}}.Encode()
}

// Request is Slack's delivery of a body to an address, signed at the given time.
func (s *Server) Request(address, body, secret string, at time.Time) *http.Request {
	s.t.Helper()
	r, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, address, strings.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "v0:%d:%s", at.Unix(), body)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("X-Slack-Request-Timestamp", strconv.FormatInt(at.Unix(), 10))
	r.Header.Set("X-Slack-Signature", fmt.Sprintf("v0=%x", mac.Sum(nil)))
	return r
}
