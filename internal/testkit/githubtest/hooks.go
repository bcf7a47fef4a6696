package githubtest

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"slices"
	"time"
)

// Delivery is one webhook.
type Delivery struct {
	// ID and Event are the headers X-GitHub-Delivery and X-GitHub-Event.
	ID, Event string
	Body      []byte
	// Status is the answer. It is zero if the delivery was withheld or nobody answered.
	Status int
}

type hooks struct {
	hookURL    string
	withheld   bool
	outbox     []Delivery
	deliveries []Delivery
}

// SendTo has later webhooks delivered to an address.
func (s *Server) SendTo(url string) {
	defer s.lock()()
	s.hookURL = url
}

// Withhold has webhooks recorded and not sent, until it is turned off.
func (s *Server) Withhold(on bool) {
	defer s.lock()()
	s.withheld = on
}

// Deliveries returns every webhook so far, sent or not.
func (s *Server) Deliveries() []Delivery {
	defer s.lock()()
	return slices.Clone(s.deliveries)
}

// Deliver sends a webhook, or sends one again, and returns the answer's status.
// As on GitHub, one that fails is not tried again.
func (s *Server) Deliver(d Delivery) int {
	unlock := s.lock()
	url, withheld := s.hookURL, s.withheld
	unlock()
	if d.Status = 0; url != "" && !withheld {
		client := http.Client{Timeout: time.Minute}
		if response, err := client.Do(d.Request(url, WebhookSecret)); err != nil {
			s.t.Logf("githubtest: delivering %s: %v", d.Event, err)
		} else {
			d.Status = response.StatusCode
			_ = response.Body.Close()
		}
	}
	defer s.lock()()
	s.deliveries = append(s.deliveries, d)
	return d.Status
}

// Request returns the delivery as GitHub would send it, signed with a secret.
func (d Delivery) Request(url, secret string) *http.Request {
	r, err := http.NewRequest(http.MethodPost, url, bytes.NewReader(d.Body)) //nolint:noctx // The sender sets a timeout.
	if err != nil {
		panic(err)
	}
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(d.Body)
	r.Header.Set("X-Hub-Signature-256", "sha256="+hex.EncodeToString(mac.Sum(nil)))
	r.Header.Set("X-GitHub-Event", d.Event)
	r.Header.Set("X-GitHub-Delivery", d.ID)
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("User-Agent", "GitHub-Hookshot/fake")
	return r
}

func (r *Repo) announce(event, sender string, payload object) {
	payload["repository"], payload["sender"] = r.s.repositoryJSON(r.owner(), r.name()), r.s.userJSON(sender)
	payload["installation"] = object{"id": idOf(r.owner())}
	r.s.outbox = append(r.s.outbox, Delivery{ID: rand.Text(), Event: event, Body: encode(payload)})
}
