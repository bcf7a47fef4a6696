// Package slacktest is a Slack workspace on loopback. It has the methods that
// Stepform calls, incoming webhooks and response URLs. It refuses what Slack
// documents that it refuses, and its members click with signed requests.
package slacktest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/config/deployment"
)

// The app's credentials.
const (
	Token         = "bot-token-for-tests"
	SigningSecret = "signing-secret-for-tests"
)

// Message is a message as it stands.
type Message struct {
	// Channel is a name, such as "#deploys".
	Channel, TS, Thread string
	Broadcast           bool
	// OnlyFor is the member who alone sees an ephemeral message.
	OnlyFor string
	Text    string
	Blocks  []Block
	Updates int
}

// Server is the workspace. A message that breaks one of Slack's limits fails the test.
type Server struct {
	URL string

	t        testing.TB
	mu       sync.Mutex
	channels []string
	messages []Message
	clicks   []clicked
	calls    int
	// retryAfter and refusal apply to every call while they are set.
	retryAfter int
	refusal    string
}

// clicked is what a response URL stands for.
type clicked struct {
	channel, user string
	uses          int
}

// New starts a workspace whose app is in the named channels.
func New(t testing.TB, channels ...string) *Server {
	s := &Server{t: t, channels: channels}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/{method}", s.serveMethod)
	mux.HandleFunc("POST /services/{channel}", s.serveWebhook)
	mux.HandleFunc("POST /actions/{click}", s.serveResponse)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.calls++; s.retryAfter > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(s.retryAfter))
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Config is the slack key of a deployment.yaml for the app, with a default channel.
func (s *Server) Config(channel string) string {
	return fmt.Sprintf("slack: {token: env:SLACK_TOKEN, signing_secret: env:SLACK_SIGNING_SECRET, api_url: %q, channel: %q}\n", s.URL+"/api", channel)
}

// Secret reads the secrets that Config names, and env:HOOK_name, which is the incoming webhook of #name.
func (s *Server) Secret(_ context.Context, name deployment.Secret) (string, error) {
	switch channel, isHook := strings.CutPrefix(string(name), "env:HOOK_"); {
	case isHook:
		return s.URL + "/services/" + channel, nil
	case name == "env:SLACK_TOKEN":
		return Token, nil
	case name == "env:SLACK_SIGNING_SECRET":
		return SigningSecret, nil
	}
	return "", fmt.Errorf("there is no secret %s", name)
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// Limit answers every call with 429 and that Retry-After, until it is called with 0.
func (s *Server) Limit(seconds int) { s.locked(func() { s.retryAfter = seconds }) }

// Refuse answers every method with "ok": false and that error, until it is called with "".
func (s *Server) Refuse(code string) { s.locked(func() { s.refusal = code }) }

// Calls counts the requests so far.
func (s *Server) Calls() (n int) {
	s.locked(func() { n = s.calls })
	return n
}

// Delete removes a message, as a member could.
func (s *Server) Delete(m Message) {
	s.locked(func() { s.messages = slices.DeleteFunc(s.messages, func(has Message) bool { return has.TS == m.TS }) })
}

func (s *Server) pick(wanted func(Message) bool) (picked []Message) {
	s.locked(func() {
		picked = slices.DeleteFunc(slices.Clone(s.messages), func(m Message) bool { return !wanted(m) })
	})
	return picked
}

// In returns what everyone sees in a channel, oldest first.
func (s *Server) In(channel string) []Message {
	return s.pick(func(m Message) bool { return m.Channel == channel && m.OnlyFor == "" })
}

// Whispers returns what one member alone has been shown, oldest first.
func (s *Server) Whispers(user string) []Message {
	return s.pick(func(m Message) bool { return m.OnlyFor == user })
}

func channelID(name string) string { return "C" + strings.ToUpper(strings.TrimPrefix(name, "#")) }

func (s *Server) add(m Message) Message {
	m.TS = fmt.Sprintf("1700000000.%06d", s.calls)
	s.messages = append(s.messages, m)
	return m
}

// read returns Slack's error for a message that it would refuse.
func (s *Server) read(m *Message, blocks []byte) string {
	code, err := m.read(blocks)
	if err != nil {
		s.t.Errorf("Slack refuses this message with %s: %v\n%s", code, err, blocks)
	}
	return code
}

func (s *Server) serveMethod(w http.ResponseWriter, r *http.Request) {
	m, code := s.call(r)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(struct {
		OK      bool   `json:"ok"`
		Error   string `json:"error,omitempty"`
		Channel string `json:"channel,omitempty"`
		TS      string `json:"ts,omitempty"`
	}{code == "", code, channelID(m.Channel), m.TS})
}

func (s *Server) call(r *http.Request) (Message, string) {
	m := Message{Text: r.FormValue("text"), Thread: r.FormValue("thread_ts"), Broadcast: r.FormValue("reply_broadcast") == "true"}
	if cmp.Or(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), r.FormValue("token")) != Token {
		return m, "invalid_auth"
	}
	if code := cmp.Or(s.refusal, s.read(&m, []byte(r.FormValue("blocks")))); code != "" {
		return m, code
	}
	// Only a post may give a channel by its name.
	method, asked := r.PathValue("method"), r.FormValue("channel")
	at := slices.IndexFunc(s.channels, func(name string) bool {
		return asked == channelID(name) || asked == name && method == "chat.postMessage"
	})
	if at < 0 {
		return m, "channel_not_found"
	}
	switch m.Channel = s.channels[at]; method {
	case "chat.postMessage":
		return s.add(m), ""
	case "chat.update":
		for i, old := range s.messages {
			if old.Channel == m.Channel && old.TS == r.FormValue("ts") {
				old.Text, old.Blocks, old.Updates = m.Text, m.Blocks, old.Updates+1
				s.messages[i] = old
				return old, ""
			}
		}
		return m, "message_not_found"
	}
	return m, "unknown_method"
}

type hookBody struct {
	Text            string          `json:"text"`
	Blocks          json.RawMessage `json:"blocks"`
	ResponseType    string          `json:"response_type"`
	ReplaceOriginal *bool           `json:"replace_original"`
}

func (s *Server) readHook(w http.ResponseWriter, r *http.Request) (body hookBody, m Message, ok bool) {
	err := json.NewDecoder(r.Body).Decode(&body)
	if m.Text = body.Text; err != nil || s.read(&m, body.Blocks) != "" {
		http.Error(w, "invalid_payload", http.StatusBadRequest)
		return body, m, false
	}
	return body, m, true
}

func (s *Server) serveWebhook(w http.ResponseWriter, r *http.Request) {
	channel := "#" + r.PathValue("channel")
	if !slices.Contains(s.channels, channel) {
		http.Error(w, "no_service", http.StatusNotFound)
	} else if _, m, ok := s.readHook(w, r); ok {
		m.Channel = channel
		s.add(m)
	}
}

func (s *Server) serveResponse(w http.ResponseWriter, r *http.Request) {
	const mostUses = 5
	at, err := strconv.Atoi(r.PathValue("click"))
	if err != nil || at >= len(s.clicks) || s.clicks[at].uses >= mostUses {
		http.Error(w, "used_url", http.StatusNotFound)
		return
	}
	s.clicks[at].uses++
	body, m, ok := s.readHook(w, r)
	if !ok {
		return
	}
	if body.ReplaceOriginal == nil || *body.ReplaceOriginal {
		s.t.Errorf("this answer to a click replaces the message that everyone sees: %s", m.Text)
	}
	if m.Channel = s.clicks[at].channel; body.ResponseType != "in_channel" {
		m.OnlyFor = s.clicks[at].user
	}
	s.add(m)
}
