package control

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// Retry starts a new run that plans afresh the named stacks of an earlier one,
// or all of its stacks that did not end well.
func (c *Control) Retry(ctx context.Context, actor access.Actor, id string, names []string, yes bool) (run.Run, error) {
	r, stacks, err := load(ctx, c, actor, id, names)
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
	if !r.Selected() && !lo.EveryBy(request.Stacks, c.Access.Scope(actor, request.Repository).Sees) {
		return run.Run{}, othersStacks(id, actor)
	}
	if r.Origin.Pull != nil {
		plans := func(s run.Stack) bool {
			return c.Access.Require(actor, deployment.Planner, s.Repository, s.Name()) == nil
		}
		if len(stacks) > 0 && !slices.ContainsFunc(stacks, plans) {
			return run.Run{}, access.Refuse(access.Forbidden, "%s may plan none of the stacks of run %s", actor.Name, id)
		}
		// The same revision is merged afresh, and the plans that did succeed are kept.
		if !r.Status.Ended() {
			return r, access.Refuse(access.Conflict, "run %s has not ended", id)
		}
		return c.Submit(ctx, actor, r.Request, run.Origin{Pull: r.Origin.Pull, Retries: r.ID, Previous: r.ID, Replan: stack.CleanNames(names)})
	}
	if !r.Selected() || r.CanceledBy != "" && r.Stacks == 0 {
		if !r.Status.Ended() {
			return r, access.Refuse(access.Conflict, "run %s has not ended", id)
		}
		if r.CanceledBy != "" && r.Origin.Pushed != "" {
			repository, err := c.DB.Repository(ctx, request.Repository)
			if err != nil {
				return r, err
			} else if repository.Covered == r.Origin.Pushed {
				// A later try has recorded the push, so nothing counts as changed any more.
				request.Select = run.Unapplied
			}
		}
		return c.Submit(ctx, actor, request, run.RetryOf(r))
	}
	request.Select, request.Base, request.Stacks, request.Dependants = run.Named, "", nil, r.Request.Select != run.Named || r.Request.Dependants
	refusal := access.Refuse(access.Conflict, "run %s has no stack to retry", id)
	for _, s := range stacks {
		if len(names) == 0 && c.Access.Require(actor, deployment.Planner, s.Repository, s.Name()) != nil {
			continue
		}
		why, err := c.whyNotRetry(ctx, r, s)
		switch {
		case err != nil:
			return r, err
		case why == "":
			request.Stacks = append(request.Stacks, s.Name())
		case len(names) > 0:
			return r, access.Refuse(access.Conflict, "%s", why)
		case s.Status.Ended() && !settled(s.Status):
			refusal = access.Refuse(access.Conflict, "%s", why)
		}
	}
	if len(request.Stacks) == 0 {
		return r, refusal
	}
	return c.Submit(ctx, actor, request, run.RetryOf(r))
}

func settled(status run.StackStatus) bool {
	return status.Clean() || status == run.Planned || status == run.Drifted
}

func (c *Control) whyNotRetry(ctx context.Context, r run.Run, s run.Stack) (string, error) {
	if !s.Status.Ended() && !s.Overdue(c.DB.Now()) || settled(s.Status) {
		return s.Name() + " needs no retry: it is " + string(s.Status), nil
	}
	if s.Kind != run.Deploy || !r.Local() {
		return "", nil
	}
	// A local retry repeats its commit, which must not undo a newer one.
	ledger, err := c.DB.Ledger(ctx, s.Repository, s.Name())
	if ledger.Owner != s.Ref && ledger.Attempted != s.Target() {
		return s.Name() + " has had a run of another commit since: use `stepform run`", err
	}
	return "", err
}
