package pipelinetest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/job"
)

// Partial is what the World has of a stack from the start of an apply until it succeeds.
const Partial = "partial"

type cue struct {
	kind  job.Kind
	stack string
}

// fleet is the runners, and the world that they change.
type fleet struct {
	scripts  map[cue][]Script
	fallback Script
	jobs     []*Job
	// held has the jobs that wait for Release while their executions wait for them.
	held map[string]bool
	// world and applying are by place, before by job, and applied by digest.
	world, applying, before map[string]string
	applied                 map[string]bool
}

func newFleet() fleet {
	return fleet{
		scripts: map[cue][]Script{}, fallback: Succeed, held: map[string]bool{},
		world: map[string]string{}, applying: map[string]string{}, before: map[string]string{}, applied: map[string]bool{},
	}
}

// On gives each script to one of the next jobs of that kind and stack. A checkout's stack is "".
func (r *Rig) On(kind job.Kind, stack string, scripts ...Script) {
	r.with(func() { r.scripts[cue{kind, stack}] = append(r.scripts[cue{kind, stack}], scripts...) })
}

// Otherwise replaces Succeed as the script of the jobs that have none from On.
func (r *Rig) Otherwise(script Script) { r.with(func() { r.fallback = script }) }

// Held is a job that does nothing until the test releases it.
type Held struct {
	rig *Rig
	cue
	job *Job
}

// Hold catches the next job of that kind and stack.
func (r *Rig) Hold(kind job.Kind, stack string) *Held {
	h := &Held{rig: r, cue: cue{kind, stack}}
	r.On(kind, stack, func(j *Job) error {
		r.with(func() { h.job, r.held[j.ID] = j, true })
		r.ring()
		select {
		case script := <-j.resume:
			r.with(func() { delete(r.held, j.ID) })
			return script(j)
		case <-r.ctx.Done():
			return nil
		}
	})
	return h
}

// Started waits for the job's process, which has not claimed yet.
func (h *Held) Started() (j *Job) {
	h.rig.t.Helper()
	h.rig.Until(fmt.Sprintf("the %s job of %q starts", h.kind, h.stack), func() bool {
		h.rig.with(func() { j = h.job })
		return j != nil
	})
	return j
}

// Claimed waits for the job's process, and claims for it.
func (h *Held) Claimed() *Job {
	h.rig.t.Helper()
	j := h.Started()
	h.rig.must(j.Claim())
	return j
}

// build stands in for CodeBuild.
func (r *Rig) build(ctx context.Context, call asl.Call) (json.RawMessage, error) {
	var build struct {
		ProjectName                  job.Kind
		EnvironmentVariablesOverride []struct{ Name, Value string }
	}
	if err := json.Unmarshal(call.Parameters, &build); err != nil {
		return nil, err
	}
	j := &Job{Run: call.Execution, Kind: build.ProjectName, Session: call.ID, Nonce: rand.Text(), rig: r, resume: make(chan Script), done: make(chan struct{})}
	for _, variable := range build.EnvironmentVariablesOverride {
		if variable.Name == job.EnvID {
			j.ID = variable.Value
		}
	}
	record, err := r.DB.Job(r.ctx, j.ID)
	if err == nil && j.Kind != job.Checkout {
		s, readErr := r.DB.Stack(r.ctx, record.Ref)
		j.Stack, j.ref, err = s.Name(), s.Ref, readErr
	}
	if err != nil {
		return nil, err
	}
	var script Script
	r.with(func() {
		r.jobs, script = append(r.jobs, j), r.fallback
		if scripts := r.scripts[cue{j.Kind, j.Stack}]; len(scripts) > 0 {
			script, r.scripts[cue{j.Kind, j.Stack}] = scripts[0], scripts[1:]
		}
	})
	var exit error
	r.runners.Go(func() {
		defer close(j.done)
		defer r.endApply(j)
		exit = script(j)
	})
	select {
	case <-j.done:
		return json.RawMessage(`{}`), exit
	case <-ctx.Done():
		r.with(func() { delete(r.held, j.ID) })
		return nil, errors.New("the execution has ended")
	}
}

// Jobs lists the processes that a run has started, or all runs when id is "",
// as "checkout" or "plan envs/prod", in order.
func (r *Rig) Jobs(id string) (names []string) {
	r.with(func() {
		for _, j := range r.jobs {
			if name := string(j.Kind); id == "" || j.Run == id {
				if j.Stack != "" {
					name += " " + j.Stack
				}
				names = append(names, name)
			}
		}
	})
	return names
}

// World returns the fingerprint that is really applied, Partial, or "" for
// nothing. It goes by the stack's name, or by its state's key without "s3:".
func (r *Rig) World(name string) (version string) {
	r.with(func() { version = r.world["s3:"+name] })
	return version
}

// SetWorld changes a stack's resources behind the pipeline's back.
func (r *Rig) SetWorld(name, version string) { r.with(func() { r.world["s3:"+name] = version }) }

func (j *Job) place() string { return cmp.Or(j.Description.Work.Stack.State.Key, "s3:"+j.Stack) }

func (r *Rig) beginApply(j *Job) {
	digest := j.Description.Work.Digest
	// A test may end just as its last apply begins, and that apply is checked too.
	if s, err := r.DB.Stack(context.WithoutCancel(r.ctx), j.ref); err != nil {
		r.t.Errorf("checking the approval of %s: %v", j.Stack, err)
	} else if s.Gate == nil || s.Plan.Digest != digest || len(s.Gate.Later) > 0 || len(slices.Compact(slices.Sorted(slices.Values(s.Gate.Approvers())))) < s.Gate.Needed {
		r.t.Errorf("run %s applies %s without approval of %s", j.Run, j.Stack, digest)
	}
	r.with(func() {
		if r.applied[digest] {
			r.t.Errorf("run %s applies a plan of %s for the second time", j.Run, j.Stack)
		}
		if r.applying[j.place()] != "" {
			r.t.Errorf("run %s applies %s during another apply", j.Run, j.Stack)
		}
		r.before[j.ID] = r.world[j.place()]
		r.applied[digest], r.applying[j.place()], r.world[j.place()] = true, j.ID, Partial
	})
}

func (r *Rig) endApply(j *Job) {
	r.with(func() {
		if j.Description.Work != nil && r.applying[j.place()] == j.ID {
			delete(r.applying, j.place())
		}
	})
}
