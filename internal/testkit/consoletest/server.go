package consoletest

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/notify/link"
)

// faults is what goes wrong between a browser and the site.
type faults struct {
	down  atomic.Bool
	stall atomic.Pointer[chan struct{}]
}

func (s *Site) serve(w http.ResponseWriter, r *http.Request) {
	var handler http.Handler = s.Console
	if strings.HasPrefix(r.URL.Path, link.Route) {
		handler = &link.Handler{DB: s.DB, Access: s.Access, Control: s.Control, URL: s.Console.URL}
	}
	if s.faults.down.Load() {
		panic(http.ErrAbortHandler)
	}
	if r.Method == http.MethodPost {
		if served := s.faults.stall.Swap(nil); served != nil {
			handler.ServeHTTP(httptest.NewRecorder(), r)
			close(*served)
			<-r.Context().Done()
			return
		}
	}
	handler.ServeHTTP(w, r)
}

// SetDown has the site drop every connection, as a stopped server does, or answer again.
func (s *Site) SetDown(down bool) { s.faults.down.Store(down) }

// Stall serves the next form, and then keeps its response from the browser, as a slow network
// does while someone taps again. The channel closes once the form has been served.
func (s *Site) Stall() <-chan struct{} {
	served := make(chan struct{})
	s.faults.stall.Store(&served)
	return served
}

// Link returns the link that mail would bring a person for all of a run's stacks, which must wait.
func (s *Site) Link(t testing.TB, person, id string) string {
	t.Helper()
	_, stacks, err := s.Control.Open(t.Context(), access.Itself, id, nil)
	if err != nil {
		t.Fatal(err)
	}
	address, err := link.Make(t.Context(), s.DB, s.URL, person, "email", stacks)
	if err != nil {
		t.Fatal(err)
	}
	return address
}
