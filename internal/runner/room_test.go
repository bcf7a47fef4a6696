package runner

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
)

func TestAFullDiskIsWaitedOut(t *testing.T) {
	var refusals, commits atomic.Int32
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == job.RouteStateUpload:
			fmt.Fprintf(w, `{"upload": "u", "url": "http://%[1]s/put", "link": {"url": "http://%[1]s/put"}}`, r.Host)
		case refusals.Add(-1) >= 0:
			w.WriteHeader(http.StatusInsufficientStorage)
		case r.URL.Path == job.RouteStateCommit:
			commits.Add(1)
		}
	})
	c.Patience = time.Nanosecond
	refusals.Store(2)
	if err := c.Call(t.Context(), job.RouteFinish, nil, nil); err != nil {
		t.Errorf("past its patience: %v", err)
	}

	c.Hurry()
	c.outage.Store(new(time.Now().Add(-hurriedPatience)))
	refusals.Store(2)
	if err := c.Call(t.Context(), job.RouteFinish, nil, nil); !errors.Is(err, errNoRoom) {
		t.Errorf("in a hurry: %v", err)
	}
	if err := c.WriteState(t.Context(), []byte(`{"version": 4, "serial": 1, "lineage": "l"}`)); err != nil || commits.Load() != 1 {
		t.Errorf("the state, in a hurry, was committed %d times: %v", commits.Load(), err)
	}
}
