package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
)

// maxLocalJobs keeps a pool's leases within one record.
const maxLocalJobs = 1000

// Submit starts a run.
func (p *Pipeline) Submit(ctx context.Context, actor Actor, request run.Request) (run.Run, error) {
	if err := p.checkRequest(ctx, actor, &request); err != nil {
		return run.Run{}, err
	}
	now := p.Now()
	r := run.Run{Format: run.Format, ID: run.NewID(now), Request: request, Actor: actor.Name, Created: now, Status: run.Running}
	if request.Dir != "" {
		r.Commit = request.Commit
	}
	raw, err := json.Marshal(r)
	if err != nil {
		return r, err
	}
	if len(raw) > store.MaxRecord/2 {
		return r, Refuse(Invalid, "the request names too many stacks: select them with --base or --all")
	}
	event := run.Event{Actor: actor.Name, Action: "run", Repository: request.Repository, Run: r.ID, Detail: string(request.Kind)}
	if request.Destroy {
		event.Detail += ", destroy"
	}
	if err := p.audit(ctx, event); err != nil {
		return r, err
	}
	// The sweep must be able to find every run, so this comes first.
	if err := store.Ensure(ctx, p.Records, openKey(r.ID), r.ID); err != nil {
		return r, err
	}
	if err := p.Records.Put(ctx, runKey(r.ID), 0, raw); err != nil {
		return r, err
	}
	if err := p.execute(ctx, r.ID); err != nil {
		// The run exists and will start, so an error would invite a second one.
		p.Logger().Error("the run is left for the sweep to start", "run", r.ID, "error", err)
	}
	return r, nil
}

func (p *Pipeline) execute(ctx context.Context, id string) error {
	input, err := json.Marshal(step.Input{Format: step.Format, Run: id})
	if err != nil {
		return err
	}
	return p.Machine.Start(ctx, id, input)
}

// checkRequest also fills in what the request leaves out.
func (p *Pipeline) checkRequest(ctx context.Context, actor Actor, r *run.Request) (err error) {
	if r.Repository, err = p.ResolveRepository(ctx, actor, r.Repository); err != nil {
		return err
	}
	r.Kind = cmp.Or(r.Kind, run.Deploy)
	switch {
	case r.Select != "":
	case len(r.Stacks) > 0:
		r.Select = run.Named
	case r.Base != "":
		r.Select = run.SinceBase
	case r.Kind == run.Drift:
		r.Select = run.All
	default:
		r.Select = run.Unapplied
	}
	r.Stacks = slices.Clone(r.Stacks)
	for i, name := range r.Stacks {
		if strings.TrimSpace(name) == "" {
			return Refuse(Invalid, "a stack's name is empty: the repository's root is \".\"")
		}
		r.Stacks[i] = stack.CleanName(name)
	}
	switch local := !p.deploys(r.Repository); {
	case !slices.Contains([]run.Kind{run.Deploy, run.Preview, run.Drift}, r.Kind):
		return Refuse(Invalid, "unknown kind %q: use deploy, preview or drift", r.Kind)
	case !slices.Contains([]run.Mode{run.Unapplied, run.Changed, run.All, run.Named, run.SinceBase}, r.Select):
		return Refuse(Invalid, "unknown selection %q: use unapplied, changed, all, stacks or base", r.Select)
	case (r.Select == run.Named) != (len(r.Stacks) > 0) || (r.Select == run.SinceBase) != (r.Base != ""):
		return Refuse(Invalid, "select stacks in one way: by name, by a base, or all")
	case r.Destroy && (r.Kind == run.Drift || r.Select != run.Named && r.Select != run.All):
		return Refuse(Invalid, "a destroy needs its stacks named with --stack, or --all")
	case r.Jobs < 0 || r.Jobs > maxLocalJobs:
		return Refuse(Invalid, "jobs must be from 1 to %d", maxLocalJobs)
	case local != (r.Dir != ""):
		return Refuse(Invalid, "dir is for local runs, which must have it")
	case !local:
		r.Yes, r.Jobs = false, 0
	}
	return nil
}

// Retry starts a new run that plans afresh the named stacks of an earlier one,
// or all of its stacks that did not end well.
func (p *Pipeline) Retry(ctx context.Context, actor Actor, id string, names []string, yes bool) (run.Run, error) {
	r, stacks, err := p.Open(ctx, actor, id, names)
	if err != nil {
		return r, err
	}
	request := r.Request
	request.Yes = yes
	if r.Local() || request.Kind == run.Preview {
		request.Commit = cmp.Or(r.Commit, request.Commit)
	} else {
		request.Commit = ""
	}
	if !r.Selected {
		if !r.Status.Ended() {
			return r, Refuse(Conflict, "run %s has not ended", id)
		}
		return p.Submit(ctx, actor, request)
	}
	request.Select, request.Base, request.Stacks, request.Dependants = run.Named, "", nil, r.Request.Select != run.Named || r.Request.Dependants
	refusal := Refuse(Conflict, "run %s has no stack to retry", id)
	for _, s := range stacks {
		why, err := p.whyNotRetry(ctx, r, s)
		switch {
		case err != nil:
			return r, err
		case why == "":
			request.Stacks = append(request.Stacks, s.Name())
		case len(names) > 0:
			return r, Refuse(Conflict, "%s", why)
		case s.Status.Ended() && !settled(s.Status):
			refusal = Refuse(Conflict, "%s", why)
		}
	}
	if len(request.Stacks) == 0 {
		return r, refusal
	}
	return p.Submit(ctx, actor, request)
}

func settled(status run.StackStatus) bool {
	return status.Clean() || status == run.Planned || status == run.Drifted
}

func (p *Pipeline) whyNotRetry(ctx context.Context, r run.Run, s run.Stack) (string, error) {
	if !s.Status.Ended() && !s.Overdue(p.Now()) || settled(s.Status) {
		return s.Name() + " needs no retry: it is " + string(s.Status), nil
	}
	if s.Kind != run.Deploy || !r.Local() {
		return "", nil
	}
	// A local retry repeats its commit, which must not undo a newer one.
	ledger, err := p.ledger(ctx, s.Repository, s.Name())
	if ledger.Owner != s.Ref && ledger.Wanted != s.Source.Spec.Fingerprint && (!s.Removed || ledger.Wanted != run.Gone) {
		return s.Name() + " has had a run of another commit since: use `stepform run`", err
	}
	return "", err
}
