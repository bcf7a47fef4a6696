package simulation

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// canary is in every plan, output, log, error and policy message.
const canary = "canary-7f3a"

// resources is what really exists of a stack.
type resources struct {
	// has is what the last apply left: a version and its input, or one of the constants.
	has string
	// serial counts the writes to the state.
	serial uint64
	// untested is true from the start of an apply that has a script after it until that passes.
	untested bool
	// errored is a state that an apply could not write, until someone has pushed it. pushing is true once they try.
	errored []byte
	pushing bool
	// applying is the runner that is changing them.
	applying *runner
}

const (
	halfApplied = "half applied"
	tampered    = "changed by hand"
	// targeted begins what a plan with targets leaves.
	targeted = "part of "
)

// saved is a plan, and what people and scripts have done about it.
type saved struct {
	run, stack, digest, commit string
	wants, output              string
	serial                     uint64
	state                      plan.StateMark
	begun                      time.Time
	// risky plans need a person whatever the rule says.
	risky, denied bool

	approvers        map[string]bool
	waived, checked  bool
	rejected, played bool
}

// savedState is a state file that the control plane has said it has.
type savedState struct {
	key     string
	body    []byte
	errored bool
}

func stateFile(serial uint64, version string) []byte {
	return fmt.Appendf(nil, `{"version": 4, "serial": %d, "lineage": "net", "outputs": {"version": {"value": "%s %s"}}}`, serial, version, canary)
}

// versionIn reads the output of a state file, or its value alone.
func versionIn(text []byte) string {
	before, _, _ := strings.Cut(string(text), " "+canary)
	return before[strings.LastIndex(before, `"`)+1:]
}

// planJSON is compressed once for a plan that is allowed, and once for one that is denied.
var planJSON = map[bool][]byte{false: zipped(canary), true: zipped(canary + denied)}

func zipped(value string) []byte {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, _ = fmt.Fprintf(writer, `{"format_version": "1.2", "variables": {"v": {"value": %q}}}`, value)
	_ = writer.Close()
	return out.Bytes()
}

func (r *runner) plan() (job.Result, error) {
	work, real := r.Work, r.cloud[r.stack()]
	if r.kind == job.Plan {
		r.planned[r.stack()] = append(r.planned[r.stack()], sighting{r.pushes[r.Run], time.Now()})
	}
	if err := r.post(job.RouteCredentials, nil, nil); err != nil {
		return job.Result{}, err
	}
	if r.roll(4, "nosy", r.id) == 0 && work.Stack.State.Kept && r.post(job.RouteStateLock, job.Lock{ID: "nosy"}, nil) == nil {
		r.broken(2, "a %s job may lock the state of %s", r.kind, r.stack())
	}
	if work.Check {
		return r.check()
	}
	if err := r.clone(); err != nil {
		return job.Result{}, err
	}
	if len(work.WaitFor) > 0 && !r.ready {
		return job.Result{Outcome: job.Unready, Error: "exit status 1"}, nil
	}
	p := &saved{run: r.Run, stack: r.stack(), commit: work.Commit, serial: real.serial, begun: r.asked, approvers: map[string]bool{}}
	has := real.has
	if work.Stack.State.Kept {
		p.state = plan.MarkOf(r.keptState())
	}
	if !work.Destroy {
		p.output = work.Stack.Fingerprint
		p.wants = p.output + versionIn(work.Inputs["net"].Value)
	}
	if len(work.Targets) > 0 && has != p.wants {
		p.wants = targeted + p.wants
	}
	p.risky, p.denied = has == halfApplied || has == "" || work.Destroy || real.untested, p.output == denied && has != p.wants
	if cancel, err := r.toil(); err != nil || cancel {
		return job.Result{Outcome: job.Canceled}, err
	} else if r.mishap("plan error") {
		return job.Result{}, errors.New("invalid value")
	}
	return r.save(p, has)
}

func (r *runner) save(p *saved, has string) (job.Result, error) {
	summary := plan.Summary{Facts: plan.Facts{Changes: has != p.wants, EmptyState: has == ""}}
	result := job.Result{Outcome: job.Succeeded, Engine: job.Engine{Name: "terraform", Version: "1.9.0"}, Outputs: p.output}
	if r.Work.Stack.State.Kept {
		result.State.StateMark = p.state
	}
	if summary.Changes {
		change := []plan.Attribute{{Path: "input", Before: has + canary, After: p.wants + canary}}
		summary.Resources, summary.Outputs = []plan.Resource{{Address: "terraform_data.this", Action: "update", Attributes: change}}, change
		summary.Counts.Change, result.Outputs = 1, ""
	}
	result.Facts = summary.Facts
	raw, _ := json.Marshal(summary)
	err := errors.Join(r.upload(job.ObjectSummary, raw), r.upload(job.ObjectPlan, planJSON[p.output == denied]))
	if err == nil && (summary.Changes || r.Work.SavePlan) && r.kind == job.Plan {
		p.digest = digestOf([]byte(r.nonce))
		result.Digest, r.plans = p.digest, append(r.plans, p)
		err = r.upload(job.ObjectBundle, []byte(r.nonce))
	}
	return result, err
}

func digestOf(bundle []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(bundle)) }

// restore returns the plan that the job is really given.
func (r *runner) restore() (*saved, error) {
	bundle, err := r.download(job.ObjectBundle)
	if err == nil {
		err = r.clone()
	}
	if err != nil {
		return nil, err
	}
	for _, p := range r.plans {
		if p.digest == digestOf(bundle) && p.digest == r.Work.Digest && p.run == r.Run && p.stack == r.stack() {
			return p, nil
		}
	}
	r.broken(1, "%s of run %s is given another plan than %s", r.stack(), r.Run, r.Work.Digest)
	return nil, errKilled
}

func (r *runner) check() (job.Result, error) {
	p, err := r.restore()
	if err == nil && r.mishap("check error") {
		err = errors.New("the script failed")
	} else if err == nil {
		p.checked = true
		r.seen["check passed"]++
	}
	return job.Result{Outcome: job.Succeeded}, err
}

func (r *runner) apply() (result job.Result, err error) {
	p, err := r.restore()
	if err != nil {
		return result, err
	}
	real := r.cloud[p.stack]
	r.mayApply(p, real)
	p.played, real.applying = true, r
	defer func() { real.applying = nil }()
	if err := r.post(job.RouteCredentials, nil, nil); err != nil {
		return result, err
	}
	if !r.Work.Stack.State.Kept {
		return r.change(p, real)
	}
	var lock job.LockAnswer
	if err := r.post(job.RouteStateLock, job.Lock{ID: "lock"}, &lock); err != nil {
		return result, err
	} else if lock.Holder != nil {
		return result, errors.New("the state is locked")
	}
	if result, err = r.change(p, real); errors.Is(err, errKilled) {
		return result, err
	}
	return result, errors.Join(err, r.post(job.RouteStateUnlock, job.Lock{}, nil))
}

func (r *runner) change(p *saved, real *resources) (job.Result, error) {
	if real.serial != p.serial {
		return job.Result{Outcome: job.Stale}, nil
	}
	real.has, real.untested = halfApplied, len(r.Work.Hooks.After) > 0
	real.serial++
	if cancel, err := r.toil(); err != nil || cancel {
		return job.Result{Outcome: job.Canceled}, err
	} else if r.mishap("apply error") {
		return job.Result{}, errors.New("no quota")
	}
	if r.Work.Stack.State.Kept {
		state := stateFile(real.serial, p.output)
		if r.mishap("state not written") {
			err := r.upload(job.ObjectErroredState, state)
			if err == nil {
				real.errored, real.pushing = state, false
			}
			return job.Result{ErroredState: true}, errors.Join(errors.New("the state could not be saved"), err)
		} else if err := r.writeState(real.serial, state); err != nil {
			return job.Result{}, err
		}
	}
	if real.has = p.wants; len(r.Work.Hooks.After) > 0 && r.odds > 0 && r.roll(2, "script", r.id) == 0 {
		r.seen["script failed"]++
		return job.Result{}, errors.New("the script failed")
	}
	real.untested = false
	return job.Result{Outcome: job.Succeeded, Outputs: p.output}, nil
}

func (r *runner) writeState(serial uint64, state []byte) error {
	var place job.StateUpload
	if err := r.post(job.RouteStateUpload, nil, &place); err != nil {
		return err
	}
	key := r.bucket.key(place.URL)
	_ = r.bucket.Put(context.Background(), key, state)
	err := r.post(job.RouteStateCommit, job.StateCommit{Upload: place.Upload, Lineage: "net", Serial: serial}, nil)
	if err == nil {
		r.states = append(r.states, savedState{key: key, body: state})
	} else if errors.Is(err, errRefused) {
		r.broken(4, "the state that an apply holds the lock for is turned away: %v", err)
	}
	return err
}
