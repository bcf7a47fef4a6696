package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

// slowRead is a data source that keeps the engine in its plan until it is released.
type slowRead struct {
	hcl      string
	reached  atomic.Bool
	released chan struct{}
}

func newSlowRead(t *testing.T) *slowRead {
	read := &slowRead{released: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		read.reached.Store(true)
		select {
		case <-read.released:
			fmt.Fprint(w, `{"version": 4, "terraform_version": "1.0.0", "serial": 1, "lineage": "slow", "outputs": {}, "resources": []}`)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	read.hcl = fmt.Sprintf("data \"terraform_remote_state\" \"slow\" {\n  backend = \"http\"\n  config  = { address = %q }\n}\n", server.URL)
	return read
}

func TestKillWhilePlanningAndWaiting(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(*h.Process){"the command alone": (*h.Process).Kill, "the process group": (*h.Process).KillGroup} {
		t.Run(name, func(t *testing.T) {
			h.EachEngine(t, func(t *testing.T, s *h.Site) {
				read, applied := newSlowRead(t), s.Mark("applied")
				s.Commit(h.Files{"planning/main.tf": read.hcl + onCreate("a", applied.Hit()), "waiting/main.tf": onCreate("a", applied.Hit())})
				p := s.Start(t, "run", "--jobs", "2")
				p.Until(t, "the slow read", read.reached.Load)
				var before h.Run
				p.Until(t, "the other plan", func() bool {
					before = s.Show(t, "last")
					return before.Stack(t, "waiting").Status == run.AwaitingApproval
				})
				before.Want(t, h.Stacks{"planning": run.Planning, "waiting": run.AwaitingApproval})
				kill(p)
				close(read.released)

				resumed := h.JSON[api.Runs](t, s.Shell, h.Waiting, "resume").Runs
				if len(resumed) != 1 {
					t.Fatalf("resume took %d runs", len(resumed))
				}
				after := h.Run{Run: resumed[0]}.Want(t, all(run.AwaitingApproval, "planning", "waiting"))
				same(t, "the waiting plan's digest", after.Stack(t, "waiting").Digest, before.Stack(t, "waiting").Digest)
				s.Run(t, h.Done, "approve", before.ID).Want(t, all(run.Applied, "planning", "waiting"))
				applied.Want(t, 2)
			})
		})
	}
}

// halfway is a stack whose apply creates "first", and then holds at the mark.
func halfway(m h.Mark) string {
	return "resource \"terraform_data\" \"first\" {}\n" + onCreate("second", m.Hold(), "depends_on = [terraform_data.first]")
}

func wantFirstSaved(t *testing.T, shell h.Shell) {
	t.Helper()
	if got := pull(t, shell, "app").resources(); !slices.Contains(got, "first") {
		t.Errorf("the state has lost what was created: it has %q", got)
	}
	if lock := history(t, shell, "app").Lock; lock != nil {
		t.Errorf("the state is still locked: %+v", lock)
	}
}

func wantOneInterrupt(t *testing.T, log string) {
	t.Helper()
	h.Contains(t, log, "Interrupt received")
	h.Lacks(t, log, "Two interrupts")
}

func TestKillTheCommandWhileApplying(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		applying := s.Mark("applying")
		s.Commit(h.Files{"app/main.tf": halfway(applying)})
		p := s.Start(t, "run", "--yes")
		p.Reaches(t, applying)
		p.Kill()

		r := s.Run(t, h.Failed, "resume", "last").Want(t, all(run.Failed, "app"))
		h.Contains(t, r.Stack(t, "app").Error, "interrupted")
		applying.Want(t, 1)
		wantFirstSaved(t, s.Shell)
		wantOneInterrupt(t, s.Log(t, r.ID, "app"))
	})
}

func TestTheRunnerIsKilledMidApply(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		applying := s.Mark("applying")
		s.Commit(h.Files{"app/main.tf": halfway(applying), "next/main.tf": value("one")})
		id := s.Run(t, h.Waiting, "run", "--jobs", "1").ID
		p := s.Start(t, "approve", id, "app")
		p.Reaches(t, applying)
		s.Refused(t, "still applying", "state", "unlock", "app")
		p.KillGroup()

		r := s.Run(t, h.Waiting, "resume", id).Want(t, h.Stacks{"app": run.Failed, "next": run.AwaitingApproval})
		// The dead apply had the only slot.
		s.Run(t, h.Failed, "approve", id).Want(t, h.Stacks{"app": run.Failed, "next": run.Applied})
		applying.Want(t, 1)

		lock := history(t, s.Shell, "app").Lock
		if lock == nil || lock.ID == "" {
			t.Fatalf("the state's lock is %+v", lock)
		}
		h.Contains(t, r.Stack(t, "app").Error, lock.ID, "stepform state unlock app", "the state has all that the engine saved")
		pull(t, s.Shell, "app").wantResources(t, "first", "second")
		s.Refused(t, lock.ID, "state", "unlock", "app", "--id", "another")
		h.Contains(t, s.Text(t, h.Done, "state", "unlock", "app", "--id", lock.ID).Stdout, "Unlocked")
		h.Contains(t, trail(t, s.Shell), h.User+" state-unlock app")

		applying.Release(t)
		s.Run(t, h.Done, "retry", id, "--yes").Want(t, all(run.Applied, "app"))
	})
}

func TestAKilledRunnersEngineSavesToItsOwnBackend(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		backend, applying := &stateServer{}, s.Mark("applying")
		server := httptest.NewServer(backend)
		defer server.Close()
		s.Commit(h.Files{"app/main.tf": fmt.Sprintf("terraform {\n  backend \"http\" {\n    address = %q\n  }\n}\n", server.URL) + halfway(applying)})
		p := s.Start(t, "run", "--yes")
		p.Reaches(t, applying)
		p.KillGroup()

		r := s.Run(t, h.Failed, "resume", "last").Want(t, all(run.Failed, "app"))
		h.Contains(t, r.Stack(t, "app").Error, "the runner was lost")
		backend.read(t).wantResources(t, "first", "second")
	})
}

func TestCancelDuringAnApply(t *testing.T) {
	t.Parallel()
	for name, cancel := range map[string]func(*testing.T, *h.Site, *h.Process){
		"from a second process": func(t *testing.T, s *h.Site, _ *h.Process) {
			s.Run(t, h.Done, "cancel", "last").Want(t, all(run.Canceled, "app"))
		},
		"by Ctrl-C": func(_ *testing.T, _ *h.Site, p *h.Process) { p.Interrupt() },
	} {
		t.Run(name, func(t *testing.T) {
			h.EachEngine(t, func(t *testing.T, s *h.Site) {
				applying := s.Mark("applying")
				s.Commit(h.Files{"app/main.tf": halfway(applying)})
				p := s.Start(t, "run", "--yes", "--json")
				p.Reaches(t, applying)
				cancel(t, s, p)

				r := p.Run(t, h.Failed).Want(t, all(run.Canceled, "app"))
				same(t, "the run's status", r.Status, run.RunCanceled)
				wantFirstSaved(t, s.Shell)
				wantOneInterrupt(t, s.Log(t, r.ID, "app"))
				h.Contains(t, trail(t, s.Shell), h.User+" cancel\n")
			})
		})
	}
}
