package lambda

import (
	"context"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/steps"
)

// started is a state machine that only notes its executions.
type started struct {
	steps.Machine
	names map[string]bool
}

func (s started) Start(_ context.Context, name string, _ []byte) error {
	s.names[name] = true
	return nil
}

func TestOnlyASchedulesEventStartsItsCheck(t *testing.T) {
	w, machine := newWorker(t), started{names: map[string]bool{}}
	config, err := deployment.Parse("d.yaml", []byte(`version: 1
repositories: [{name: infra, provider: git, url: /srv/infra, poll: 0s}]
rules: [{match: "prod/**", drift: {schedule: rate(1 hour)}}]`))
	if err != nil {
		t.Fatal(err)
	}
	w.access.Config, w.control.Steps.Machine = config, machine
	send := func(rule string, at time.Time) error {
		return w.checkDrift(t.Context(), *event[Event](t, `{"drift":{"repository":"infra","rule":"`+rule+`","time":"`+at.UTC().Format(time.RFC3339)+`"}}`).Drift)
	}
	// A repository with no baseline has its check after a wait.
	settle := func(want int) {
		t.Helper()
		for range 2 {
			w.now = w.now.Add(10 * time.Minute)
			if err := w.service.Tick(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if len(machine.names) != want {
			t.Fatalf("started %v, want %d", machine.names, want)
		}
	}
	if send("removed/**", w.now) != nil || send("prod/**", w.now.Add(time.Hour)) == nil {
		t.Error("an old rule's event must be dropped, and one from the future refused")
	}
	settle(0)
	for range 2 {
		if err := send("prod/**", w.now); err != nil {
			t.Fatal(err)
		}
	}
	settle(1)
}
