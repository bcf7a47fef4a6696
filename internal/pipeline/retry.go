package pipeline

import (
	"cmp"
	"context"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// Retry starts a new run that plans afresh the named stacks of an earlier one,
// or all of its stacks that did not end well.
func (p *Pipeline) Retry(ctx context.Context, actor Actor, id string, names []string, yes bool) (run.Run, error) {
	r, stacks, err := p.Open(ctx, actor, id, names)
	if err != nil {
		return r, err
	}
	request := r.Request
	request.Yes = yes
	if request.Upload != "" {
		// The run's commit was made from the upload, and exists nowhere else.
		request.Commit = r.Request.Commit
	} else if r.Local() || request.Kind == run.Preview {
		request.Commit = cmp.Or(r.Commit, request.Commit)
	} else {
		request.Commit = ""
	}
	if r.Origin.Pull != nil {
		// The same revision is merged afresh, and the plans that did succeed are kept.
		if !r.Status.Ended() {
			return r, Refuse(Conflict, "run %s has not ended", id)
		}
		return p.SubmitAs(ctx, run.NewID(p.Now()), actor, r.Request, run.Origin{Pull: r.Origin.Pull, Previous: r.ID, Replan: cleanNames(names)})
	}
	if !r.Selected {
		if !r.Status.Ended() {
			return r, Refuse(Conflict, "run %s has not ended", id)
		}
		if r.CanceledBy != "" && r.Origin.Pushed != "" {
			covered, err := p.Covered(ctx, request.Repository)
			if err != nil {
				return r, err
			} else if covered == r.Origin.Pushed {
				// A later try has recorded the push, so nothing counts as changed any more.
				request.Select = run.Unapplied
			}
		}
		return p.SubmitAs(ctx, run.NewID(p.Now()), actor, request, run.Origin{Askers: r.Askers()})
	}
	request.Select, request.Base, request.Stacks, request.Dependants = run.Named, "", nil, r.Request.Select != run.Named || r.Request.Dependants
	refusal := Refuse(Conflict, "run %s has no stack to retry", id)
	for _, s := range stacks {
		if len(names) == 0 && p.require(actor, deployment.Planner, s.Repository, s.Name()) != nil {
			continue
		}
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
	return p.SubmitAs(ctx, run.NewID(p.Now()), actor, request, run.Origin{Askers: r.Askers()})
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

func cleanNames(names []string) (clean []string) {
	for _, name := range names {
		clean = append(clean, stack.CleanName(name))
	}
	return clean
}
