//go:build deployed

package deployed

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

type fault string

const (
	throttled fault = "throttled"
	broken    fault = "5xx"
	// lost is a 5xx from a call that has taken effect.
	lost fault = "answer lost"
)

var faultKinds = []fault{throttled, broken, lost}

// brokerURL is the one target that is not a service's API.
const brokerURL = "function URL"

// throttles has the status and the code with which each target throttles.
var throttles = map[string]struct {
	status int
	code   string
}{
	"codebuild": {400, "ThrottlingException"}, "dynamodb": {400, "ProvisionedThroughputExceededException"},
	"lambda": {429, "TooManyRequestsException"}, "s3": {503, "SlowDown"}, "states": {400, "ThrottlingException"},
	"sts": {400, "Throttling"}, brokerURL: {429, "TooManyRequestsException"},
}

// faults decides which calls of one site fail. A target has a source of its own,
// so that its nth call meets the same fate whatever the order of the others.
type faults struct {
	site string
	seed uint64
	// rate is the share of calls that fail, and outages the share of those that begin a series.
	rate, outages float64

	mu      sync.Mutex
	targets map[string]*faultTarget
}

type faultTarget struct {
	source      *rand.Rand
	calls, down int
	injected    map[fault]int
}

func (f *faults) next(name string) (chosen fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.targets[name] == nil {
		stream := slices.Index(slices.Sorted(maps.Keys(throttles)), name)
		f.targets[name] = &faultTarget{source: rand.New(rand.NewPCG(f.seed, uint64(stream))), injected: map[fault]int{}}
	}
	t := f.targets[name]
	switch n := t.calls; {
	case n < 2*len(faultKinds):
		// However short the run, every target meets every kind.
		if n%2 == 0 {
			chosen = faultKinds[n/2]
		}
	case t.down > 0:
		t.down--
		chosen = faultKinds[t.source.IntN(len(faultKinds))]
	case t.source.Float64() < f.rate:
		// A series must outlast the SDK's own tries. Step Functions pauses too long between its own.
		if chosen = faultKinds[t.source.IntN(len(faultKinds))]; t.source.Float64() < f.outages && name != "codebuild" && name != "lambda" {
			t.down = 12
		}
	}
	if t.calls++; chosen != "" {
		t.injected[chosen]++
	}
	return chosen
}

// disturb serves a call that belongs to a site's role, function or project, unless a fault is due.
func (r *rig) disturb(owner, target string, w http.ResponseWriter, request *http.Request, serve func(http.ResponseWriter)) {
	var chosen fault
	refusal, ok := throttles[target]
	if f := r.faults.Load(); ok && f != nil && strings.HasPrefix(owner, f.site+"-") {
		chosen = f.next(target)
	}
	switch chosen {
	case "":
		serve(w)
		return
	case lost:
		serve(httptest.NewRecorder())
		fallthrough
	case broken:
		refusal.status, refusal.code = http.StatusInternalServerError, "InternalFailure"
	}
	_, _ = io.Copy(io.Discard, request.Body)
	w.Header().Set("X-Amzn-Errortype", refusal.code)
	w.Header().Set("X-Amzn-Requestid", "injected")
	w.WriteHeader(refusal.status)
	switch target {
	case "s3":
		fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", refusal.code)
	case "sts":
		fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code></Error></ErrorResponse>", refusal.code)
	default:
		fmt.Fprintf(w, `{"__type": %q, "message": "injected"}`, refusal.code)
	}
}

// underFaults deploys three stacks while AWS throttles, fails and loses answers.
// STEPFORM_FAULT_ROUNDS repeats that with more faults, and STEPFORM_FAULT_SEED chooses others.
func (s *site) underFaults(t *testing.T) {
	setting := func(name string) int {
		n, err := strconv.Atoi(cmp.Or(os.Getenv(name), "1"))
		check(t, err)
		return n
	}
	f := &faults{site: s.name, seed: uint64(setting("STEPFORM_FAULT_SEED")), rate: 0.03, targets: map[string]*faultTarget{}}
	rounds := setting("STEPFORM_FAULT_ROUNDS")
	if rounds > 1 {
		f.rate, f.outages = 0.1, 0.03
	}
	defer s.faults.Store(nil)
	stacks, sweeps := []string{"counted@a", "counted@b", "counted@c"}, 0
	for round := 1; round <= rounds; round++ {
		s.faults.Store(f)
		id, swept := s.pushThrough(t, stacks)
		sweeps += swept
		s.faults.Store(nil)

		r := s.await(t, id, run.Status.Ended)
		s.states(t, id)
		applies, err := os.ReadFile(filepath.Join(s.scratch(s.name), "applies"))
		check(t, err)
		audit, err := s.Audit(t.Context(), "", 50)
		check(t, err)
		for _, name := range stacks {
			if log := s.expect(t, only(r, name), run.Applied); strings.Count(log, "Apply complete!") != 1 {
				t.Errorf("the log of %s does not have the apply once:\n%s", name, log)
			}
			state, err := s.PullState(t.Context(), api.StateRef{Repository: "infra", Stack: name}, 0)
			if n := strings.Count(string(applies), name+"\n"); err != nil || n != round || !strings.Contains(string(state), "terraform_data") {
				t.Fatalf("after %d rounds %s was applied %d times, and its state is %s, %v", round, name, n, state, err)
			}
			for _, action := range []string{"approve", "apply"} {
				if !slices.ContainsFunc(audit.Events, func(e api.RunEvent) bool { return e.Run == id && e.Stack == name && e.Action == action }) {
					t.Errorf("the audit trail lacks the %s of %s", action, name)
				}
			}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(throttles)) {
		target := cmp.Or(f.targets[name], new(faultTarget))
		if t.Logf("%s: %v in %d calls", name, target.injected, target.calls); len(target.injected) < len(faultKinds) {
			t.Errorf("%s has not met every kind of fault", name)
		}
	}
	t.Logf("seed %d: %d applies in %d runs, which needed %d sweeps", f.seed, rounds*len(stacks), rounds, sweeps)
}

// pushThrough is a person who tries again after an error, and the schedule, which sweeps when nothing has moved for a while.
func (s *site) pushThrough(t *testing.T, stacks []string) (id string, sweeps int) {
	eventually(t, "the run to start", func() bool {
		// A start that answered with an error may have made the run.
		open, err := s.Runs(t.Context(), api.RunFilter{Repository: "infra", Open: true})
		if err == nil && len(open.Runs) > 0 {
			id = open.Runs[0].ID
		} else if err == nil {
			r, _ := s.Start(t.Context(), api.RunRequest{Repository: "infra", Stacks: stacks})
			id = r.ID
		}
		return id != ""
	})
	var last string
	for moved, ended := time.Now(), false; !ended; {
		eventually(t, "a change in "+last, func() bool {
			r, err := s.Run(t.Context(), id)
			if err != nil {
				return false
			}
			now := string(r.Status)
			for _, stack := range r.Stacks {
				if now += " " + string(stack.Status); stack.Status == run.AwaitingApproval {
					_, _ = s.Approve(t.Context(), id, api.Decide{Plans: []api.RunPlanRef{{Stack: stack.Path, Digest: stack.Digest}}})
				}
			}
			if now != last {
				last, moved, ended = now, time.Now(), r.Status.Ended()
				return true
			}
			if time.Since(moved) > time.Minute {
				s.functions[s.name+"-events"].invoke(s.scheduled("sweep"))
				moved, sweeps = time.Now(), sweeps+1
			}
			return false
		})
	}
	return id, sweeps
}
