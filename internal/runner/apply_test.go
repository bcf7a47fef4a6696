package runner

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/brokertest"
	"github.com/stepform/stepform/internal/text"
)

// firstState is somebody else's, with the serial that no state has too.
const firstState = `{"version":4,"terraform_version":"1.5.0","serial":0,"lineage":"theirs","outputs":{},"resources":[
	{"mode":"managed","type":"terraform_data","name":"theirs","provider":"provider[\"terraform.io/builtin/terraform\"]",
	 "instances":[{"schema_version":0,"attributes":{"id":"1","input":null,"output":null,"triggers_replace":null}}]}]}`

func failRoute(route string, status int) func(*brokertest.Shared) {
	return func(s *brokertest.Shared) {
		s.Fault = func(r *http.Request) int {
			if strings.HasSuffix(r.URL.Path, route) {
				return status
			}
			return 0
		}
	}
}

func (r *rig) nothingRan() {
	r.Helper()
	if _, err := os.Stat(filepath.Join(r.scratch, "ran")); err == nil {
		r.Error("the plan was applied")
	}
}

func TestOnlyTheApprovedPlanIsApplied(t *testing.T) {
	r := oneEngine(t)
	r.provision("touch $SCRATCH/ran")
	approved := r.plan()
	// Two plans of the same code, made within one second, are the same bytes.
	r.provision("touch $SCRATCH/ran $SCRATCH/other")
	other := r.plan()
	apply := func(bundle *brokertest.Job, change func(*job.Work)) string {
		work := r.work
		work.Digest, work.Engine = approved.Result().Digest, approved.Result().Engine
		change(&work)
		return r.run(r.offer(job.Apply, work, bundle.Planned()), job.Failed).Result().Error
	}
	r.has(apply(other, func(*job.Work) {}), "not the approved one")
	r.has(apply(approved, func(w *job.Work) { w.Digest = "" }), "not the approved one")
	r.has(apply(approved, func(w *job.Work) { w.Stack.Name = "envs/app@eu" }), "the plan is for envs/app,")
	r.has(apply(approved, func(w *job.Work) { w.Engine.Version = "1.0.0" }), "was made with terraform")
	r.opts.WorkDir = r.TempDir()
	r.has(r.run(r.addApply(approved), job.Stale).Result().Outdated, "directory moved")
	r.nothingRan()
}

func TestAPlanIsStaleOnceKeptStateMoves(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.provision("touch $SCRATCH/ran")
		for _, state := range []string{firstState, strings.Replace(firstState, `"lineage":"theirs"`, `"lineage":"other"`, 1)} {
			planned := r.plan()
			r.Set(func(s *brokertest.Shared) { s.State = []byte(state) })
			r.run(r.addApply(planned), job.Stale)
		}
		if got := r.Get(); got.Writes != 0 || got.Holder != nil {
			r.Errorf("%d writes, and the lock is %+v", got.Writes, got.Holder)
		}
		r.nothingRan()
	})
}

func TestAPlanIsStaleOnceItsOwnBackendMoves(t *testing.T) {
	eachEngine(t, func(r *rig) {
		file := r.ownBackend()
		r.provision("touch $SCRATCH/ran")
		later := strings.Replace(firstState, `"serial":0`, `"serial":5`, 1)
		for _, state := range []string{firstState, later, strings.Replace(later, `"lineage":"theirs"`, `"lineage":"other"`, 1)} {
			planned := r.plan()
			r.must(os.WriteFile(file, []byte(state), 0o600))
			r.run(r.addApply(planned), job.Stale)
			if r.read(file) != state {
				r.Error("the state was written")
			}
		}
		r.nothingRan()
	})
}

func TestAHalfAppliedPlanIsNeverTakenForStale(t *testing.T) {
	eachEngine(t, func(r *rig) {
		file := r.ownBackend()
		r.provision("printf '\\nError: Saved plan is stale\\n'; exit 1")
		r.has(r.run(r.addApply(r.plan()), job.Failed).Result().Error, "local-exec provisioner error (main.tf:2)")
		r.has(r.read(file), "tainted")
	})
}

func TestAHeldLockIsNamed(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.provision("touch $SCRATCH/ran")
		r.Set(func(s *brokertest.Shared) { s.Holder = &job.LockHolder{ID: "lock-7", Run: "run-0"} })
		r.has(r.run(r.addApply(r.plan()), job.Failed).Result().Error, "lock id lock-7", "run-0", "stepform state unlock envs/app")
		r.nothingRan()
	})
}

func TestStateThatCannotBeWrittenIsSaved(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.provision("true")
		r.Set(failRoute(job.RouteStateCommit, http.StatusConflict))
		applied := r.run(r.addApply(r.plan()), job.Failed)
		if !applied.Result().ErroredState || !plan.StateManages(applied.Object(job.ObjectErroredState)) {
			r.Errorf("result %+v with %s", applied.Result(), applied.Object(job.ObjectErroredState))
		}
		if got := applied.Result().State.StateMark; got != plan.MarkOf(applied.Object(job.ObjectErroredState)) {
			r.Errorf("the mark is %+v", got)
		}
		r.has(text.FirstLine(applied.Result().Error), "`stepform state pull envs/app --errored run-1`", "`stepform state migrate envs/app`")
		r.has(applied.Result().Error, "refused with 409")
	})
}

func TestStateThatCannotBeUploadedStaysOnTheMachine(t *testing.T) {
	r := oneEngine(t)
	r.provision("true")
	r.Set(func(s *brokertest.Shared) {
		s.Fault = func(req *http.Request) int {
			if req.URL.Path == job.RouteStateUpload || strings.HasSuffix(req.URL.Path, string(job.ObjectErroredState)) {
				return http.StatusForbidden
			}
			return 0
		}
	})
	got := r.run(r.addApply(r.plan()), job.Failed).Result()
	kept, _ := filepath.Glob(filepath.Join(r.opts.WorkDir, "errored", "run-1-*.tfstate"))
	if got.ErroredState || len(kept) != 1 || !plan.StateManages([]byte(r.read(kept[0]))) {
		r.Fatalf("result %+v with %v", got, kept)
	}
	r.has(got.Error, kept[0])
}

func TestACommittedErroredStateIsNotTheApplys(t *testing.T) {
	r := oneEngine(t)
	r.provision("exit 1")
	r.write("errored.tfstate", firstState)
	if got := r.run(r.addApply(r.plan()), job.Failed).Result(); got.ErroredState {
		r.Errorf("result %+v", got)
	}
}

func TestAHugeLineAndThenAnError(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.provision("head -c 102400 /dev/zero | tr '\\0' x; printf '\\n\\033[31mthe real\\033[0m cause\\n'; exit 3")
		r.write("output.tf", `output "o" { value = "`+strings.Repeat("é", 300<<10)+`" }`)
		planned := r.plan()
		r.has(planned.Log(), strings.Repeat("é", 300<<10))
		applied := r.run(r.addApply(planned), job.Failed)
		r.has(applied.Result().Error, "bytes cut ...]", "the real cause", "main.tf line 2")
		r.has(applied.Log(), "the real cause")
		r.lacks(applied.Log(), "\x1b")
	})
}

func TestABackgroundChildDoesNotHoldTheJobOrItsDirectory(t *testing.T) {
	eachEngine(t, func(r *rig) {
		// The child lives until the test's directories are removed.
		r.provision("(while [ -d $SCRATCH ]; do sleep 0.2; done) >/dev/null 2>&1 &")
		r.deploy()
		r.plan()
	})
}

func TestEveryCallSurvivesAFlakyBroker(t *testing.T) {
	r := oneEngine(t)
	r.provision("true")
	calls := make(chan map[string]int, 1)
	calls <- map[string]int{}
	r.Set(func(s *brokertest.Shared) {
		s.Fault = func(req *http.Request) int {
			counts := <-calls
			defer func() { calls <- counts }()
			// A state upload has a new link at each try, so links are counted by method.
			key := req.URL.Path
			if strings.HasPrefix(key, "/blob/") {
				key = req.Method
			}
			counts[key]++
			return []int{0, http.StatusServiceUnavailable, 0, http.StatusTooManyRequests}[counts[key]%4]
		}
	})
	r.opts.lease = time.Hour
	if log := r.deploy().Log(); strings.Count(log, "Apply complete!") != 1 || !plan.StateManages(r.Get().State) {
		r.Errorf("state %s after:\n%s", r.Get().State, log)
	}
}

func TestAStateThatTheEngineCanOnlyPrintIsSavedAndNotLogged(t *testing.T) {
	eachEngine(t, func(r *rig) {
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			w.WriteHeader(map[bool]int{true: http.StatusNotFound, false: http.StatusForbidden}[request.Method == http.MethodGet])
		}))
		defer backend.Close()
		r.work.Stack.State = stack.State{Backend: "http"}
		r.write("backend.tf", fmt.Sprintf("terraform {\n  backend \"http\" { address = %q }\n}\n", backend.URL))
		r.write("main.tf", `resource "terraform_data" "a" {
  input = [sensitive("canary-in-the-state"), 9007199254740993]
  provisioner "local-exec" { command = "mkdir errored.tfstate" }
}`)
		failed := r.run(r.addApply(r.plan()), job.Failed)
		r.has(string(failed.Object(job.ObjectErroredState)), "canary-in-the-state", "9007199254740993")
		r.has(r.keepsSecrets(failed), "the state could not be saved")
	})
}
