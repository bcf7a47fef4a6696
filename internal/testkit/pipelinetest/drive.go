package pipelinetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// patience is how long a wait bears a deployment in which nothing changes.
// It bears a busy one four times as long.
const patience = 30 * time.Second

// Submit starts a run as Ann, or as Local if it has a Dir, and returns its id.
func (r *Rig) Submit(request run.Request) string {
	r.t.Helper()
	name := Ann
	if request.Dir != "" {
		name, request.Repository = Local, r.LocalRepository(request.Dir)
	}
	started, err := r.Client(name).Start(r.ctx, api.RunRequest(request))
	r.must(err)
	return started.ID
}

// LocalRepository registers a working copy, and returns its name.
func (r *Rig) LocalRepository(dir string) string {
	r.t.Helper()
	name := "local" + access.LocalMark + strings.Trim(dir, "/")
	_, err := store.Upsert(r.ctx, r.DB.Records, records.LocalsKey, func(known *[]records.LocalRepository) error {
		if slices.ContainsFunc(*known, func(other records.LocalRepository) bool { return other.Name == name }) {
			return store.ErrKeep
		}
		*known = append(*known, records.LocalRepository{Name: name, Dirs: []string{dir}})
		return nil
	})
	r.must(err)
	return name
}

// SubmitPull starts the preview that a forge's event would, and returns its id.
func (r *Rig) SubmitPull(origin run.Origin) string {
	r.t.Helper()
	request := run.Request{Kind: run.Preview, Commit: origin.Pull.Head, Base: "main"}
	started, err := r.Control.Submit(r.ctx, access.Itself, request, origin)
	r.must(err)
	return started.ID
}

// Approve waits for each stack's plan in turn, and approves it as Ann, or as Local in a local run.
func (r *Rig) Approve(id string, names ...string) {
	r.t.Helper()
	for _, name := range names {
		s, who := r.AwaitStack(id, name, run.AwaitingApproval), Ann
		if r.Show(id).Local {
			who = Local
		}
		_, err := r.Client(who).Approve(r.ctx, id, api.Decide{Plans: []api.RunPlanRef{{Stack: name, Digest: s.Plan.Digest}}})
		r.must(err)
	}
}

// Deploy submits a request, approves all that it asks for, and waits for it to succeed.
func (r *Rig) Deploy(request run.Request) string {
	r.t.Helper()
	id := r.Submit(request)
	r.Until("run "+id+" ends", func() bool {
		shown := r.Show(id)
		for _, s := range shown.Stacks {
			if s.Status == run.AwaitingApproval {
				r.Approve(id, s.Path)
			}
		}
		return shown.Status.Ended()
	})
	r.Await(id, run.Succeeded)
	return id
}

// Sweep runs the scheduled sweep once.
func (r *Rig) Sweep() {
	r.t.Helper()
	r.must(r.Steps.Sweep(r.ctx))
}

// Show returns a run as the API shows it.
func (r *Rig) Show(id string) api.Run {
	r.t.Helper()
	shown, err := r.Client(Local).Run(r.ctx, id)
	r.must(err)
	return shown
}

// Statuses lists a run's stacks as "app:applied network:unchanged".
func (r *Rig) Statuses(id string) string {
	r.t.Helper()
	var parts []string
	for _, s := range r.Show(id).Stacks {
		parts = append(parts, s.Path+":"+string(s.Status))
	}
	return strings.Join(parts, " ")
}

// Await waits until a run has the status, and fails as soon as it ends in another.
func (r *Rig) Await(id string, status run.Status) (shown api.Run) {
	r.t.Helper()
	r.Until(fmt.Sprintf("run %s is %s", id, status), func() bool {
		shown = r.Show(id)
		return shown.Status == status || shown.Status.Ended()
	})
	if shown.Status != status {
		r.t.Fatalf("run %s ended as %s, not %s\n%s", id, shown.Status, status, r.Describe())
	}
	return shown
}

// AwaitStack is Await for one stack, and returns its record.
func (r *Rig) AwaitStack(id, name string, status run.StackStatus) (s run.Stack) {
	r.t.Helper()
	r.Until(fmt.Sprintf("%s of run %s is %s", name, id, status), func() bool {
		record, err := r.DB.Run(r.ctx, id)
		r.must(err)
		var found bool
		s, found = r.find(id, name)
		return record.Status.Ended() || found && (s.Status == status || s.Status.Ended())
	})
	if s.Status != status {
		r.t.Fatalf("%s of run %s ended as %q, not %s\n%s", name, id, s.Status, status, r.Describe())
	}
	return s
}

func (r *Rig) find(id, name string) (run.Stack, bool) {
	_, stacks, err := r.Control.Open(r.ctx, access.Actor{Name: Local, Admin: true, Local: true}, id, []string{name})
	if err != nil {
		return run.Stack{}, false
	}
	return stacks[0], true
}

func (r *Rig) ring() {
	r.with(func() {
		close(r.changed)
		r.changed = make(chan struct{})
	})
}

func nextChange(r *Rig) (changed chan struct{}) {
	r.with(func() { changed = r.changed })
	return changed
}

func rung(changed chan struct{}) bool {
	select {
	case <-changed:
		return true
	default:
		return false
	}
}

// Until waits for a condition.
func (r *Rig) Until(what string, holds func() bool) {
	r.t.Helper()
	for start, moved := time.Now(), time.Now(); ; {
		changed, began := nextChange(r), time.Now()
		if holds() {
			return
		}
		// Looking must not take the processor from what is looked at.
		time.Sleep(pause + 2*min(time.Since(began), time.Second))
		if rung(changed) {
			moved = time.Now()
		}
		if time.Since(moved) > patience || time.Since(start) > 4*patience {
			r.t.Fatalf("gave up waiting until %s\n%s", what, r.Describe())
		}
	}
}

func (r *Rig) runs() []run.Run {
	runs, err := r.Control.Runs(r.ctx, control.Filter{})
	r.must(err)
	return runs
}

// Quiet waits until nothing more will happen without the test: every execution
// has ended, or waits for a token or a held job.
func (r *Rig) Quiet() {
	r.t.Helper()
	r.Until("the deployment is quiet", r.IsQuiet)
}

// IsQuiet reports whether Quiet would return now.
func (r *Rig) IsQuiet() bool {
	changed, busy := nextChange(r), 0
	r.with(func() { busy -= len(r.held) })
	for _, record := range r.runs() {
		activity, err := r.Engine.Activity(r.ctx, record.ID)
		if !errors.Is(err, asl.ErrNoExecution) {
			r.must(err)
		}
		busy += activity.Local + activity.Runnable + activity.Recovering
	}
	return busy == 0 && !rung(changed)
}

// CheckIdle waits for Quiet, and fails if a run, an execution, a slot or a place in a queue is left.
func (r *Rig) CheckIdle() {
	r.t.Helper()
	r.Quiet()
	open, err := r.DB.OpenRuns(r.ctx)
	r.must(err)
	for _, record := range r.runs() {
		if running, _ := r.Steps.Machine.Running(r.ctx, record.ID); running || !record.Status.Ended() {
			open = append(open, record.ID)
		}
	}
	if leases, queue := r.Slots(); len(open)+len(leases)+len(queue) > 0 {
		r.t.Fatalf("the deployment is not idle: runs %v, leases %v, queue %v\n%s", open, leases, queue, r.Describe())
	}
}

// Slots returns the leases of every pool, and the deployment's queue.
func (r *Rig) Slots() (leases, queue []run.Ref) {
	r.t.Helper()
	pools, err := store.List[run.Slots](r.ctx, r.DB.Records, store.Query{Partition: "slots"})
	r.must(err)
	for _, pool := range pools {
		leases = append(leases, pool.Leases...)
	}
	queue, err = store.List[run.Ref](r.ctx, r.DB.Records, store.Query{Partition: "queue/deployment"})
	r.must(err)
	return leases, queue
}

// Describe words every run, and the end of the log, for a failure's message.
func (r *Rig) Describe() string {
	var text strings.Builder
	for _, record := range r.runs() {
		fmt.Fprintf(&text, "%s %s of %.7s: %s %q, jobs %q\n", record.ID, record.Request.Kind, record.Commit, record.Status, record.Error, r.Jobs(record.ID))
		stacks, _ := r.DB.Stacks(r.ctx, record)
		for _, s := range stacks[:min(len(stacks), 20)] {
			fmt.Fprintf(&text, "  %s at %s: %s %q, token %t in %q\n", s.Name(), s.Source.Spec.Fingerprint, s.Status, s.Detail, s.Token != "", s.WaitingIn)
		}
	}
	log := r.Log()
	return text.String() + log[max(0, len(log)-3000):]
}
