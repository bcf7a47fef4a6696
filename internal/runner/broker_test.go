package runner

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
)

func serve(t *testing.T, handler http.HandlerFunc) *brokerClient {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &brokerClient{URL: server.URL + "/", Job: "job", Patience: time.Hour}
}

func TestARefusalIsFinalAndSaysWhoRefused(t *testing.T) {
	for body, byBroker := range map[string]bool{`{"error":"not yours"}`: true, `{"Message":"not yours"}`: false} {
		c := serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, http.StatusForbidden) })
		_, err := c.Claim(t.Context())
		if refused, ok := errors.AsType[*job.Refused](err); !ok || refused.ByBroker != byBroker || !strings.Contains(err.Error(), "not yours") {
			t.Errorf("%s: %#v", body, err)
		}
	}
	if _, err := (&brokerClient{URL: "broker.internal"}).Claim(t.Context()); err == nil || !strings.Contains(err.Error(), "not an HTTP URL") {
		t.Errorf("an address with no scheme: %v", err)
	}
}

func TestPatienceEnds(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	c.Hurry()
	c.outage.Store(new(time.Now().Add(-hurriedPatience)))
	if err := c.Call(t.Context(), job.RouteFinish, nil, nil); err == nil || !strings.Contains(err.Error(), "502") {
		t.Errorf("in a hurry: %v", err)
	}
}

func TestABrokenDownloadStartsAgainAndHidesItsLink(t *testing.T) {
	tries := make(chan string, 2)
	tries <- "part"
	tries <- "the whole state"
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == job.RouteStateRead {
			fmt.Fprintf(w, `{"url": "http://%s/state?signature=secret"}`, r.Host)
			return
		}
		select {
		case text := <-tries:
			w.Header().Set("Content-Length", "15")
			fmt.Fprint(w, text)
		default:
			panic(http.ErrAbortHandler)
		}
	})
	if state, err := c.ReadState(t.Context()); err != nil || string(state) != "the whole state" {
		t.Errorf("got %q, %v", state, err)
	}
	c.Patience = 0
	if _, err := c.ReadState(t.Context()); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}
