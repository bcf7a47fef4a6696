package api

import (
	"context"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/view"
)

// stacksInPage ends a page of runs early, so that it fits in a response.
const stacksInPage = 2000

func (c *call) start(ctx context.Context, in RunRequest) (Run, error) {
	r, err := c.Control.Submit(ctx, c.actor, run.Request(in), run.Origin{})
	if err != nil {
		return Run{}, err
	}
	return c.viewRun(ctx, r, nil, textBudget)
}

func (c *call) runs(ctx context.Context, _ none) (Runs, error) {
	out := Runs{Runs: []Run{}}
	limit, err := c.number("limit", 20, 100)
	if err != nil {
		return out, err
	}
	filter := control.Filter{
		Repository: c.query.Get("repository"), Open: c.query.Get("open") == "true",
		For: &c.actor, Kind: run.Kind(c.query.Get("kind")), Status: run.Status(c.query.Get("status")),
		Before: c.query.Get("before"), Limit: limit + 1,
	}
	runs, rest, err := c.Control.RunsPage(ctx, filter)
	if err != nil {
		return out, err
	}
	out.Next = rest
	count := 0
	for i, r := range runs {
		if count += r.Stacks; i == limit || i > 0 && count > stacksInPage {
			out.Next = runs[i-1].ID
			break
		}
		stacks, err := c.DB.Stacks(ctx, r)
		if err != nil {
			return out, err
		}
		shown, err := c.viewRun(ctx, r, stacks, textBudget/len(runs))
		if err != nil {
			return out, err
		}
		out.Runs = append(out.Runs, shown)
	}
	return out, nil
}

func (c *call) show(ctx context.Context, _ none) (Run, error) {
	r, stacks, err := c.Control.Open(ctx, c.actor, c.run, nil)
	if err != nil {
		return Run{}, err
	}
	return c.viewRun(ctx, r, stacks, textBudget)
}

// after shows the run once an operation on it has succeeded.
func (c *call) after(ctx context.Context, err error) (Run, error) {
	if err != nil {
		return Run{}, err
	}
	return c.show(ctx, none{})
}

func planRefs(refs []RunPlanRef) []run.PlanRef {
	return each(refs, func(ref RunPlanRef) run.PlanRef { return run.PlanRef(ref) })
}

func (c *call) approve(ctx context.Context, in Decide) (Run, error) {
	return c.after(ctx, c.Control.Decide(ctx, c.actor, c.run, true, planRefs(in.Plans), in.Comment))
}

func (c *call) reject(ctx context.Context, in Decide) (Run, error) {
	return c.after(ctx, c.Control.Decide(ctx, c.actor, c.run, false, planRefs(in.Plans), in.Comment))
}

func (c *call) waive(ctx context.Context, in Waive) (Run, error) {
	return c.after(ctx, c.Control.Waive(ctx, c.actor, c.run, planRefs(in.Plans), in.Reason))
}

func (c *call) cancel(ctx context.Context, in Cancel) (Run, error) {
	return c.after(ctx, c.Control.Cancel(ctx, c.actor, c.run, in.Stacks))
}

func (c *call) resume(ctx context.Context, _ none) (Run, error) {
	r, _, err := c.Control.Open(ctx, c.actor, c.run, nil)
	if err == nil && !c.Access.Role(c.actor, r.Request.Repository, "").Includes(deployment.Planner) {
		err = access.Refuse(access.Forbidden, "%s does not have the planner role for %s", c.actor.Name, r.Request.Repository)
	}
	if err == nil {
		err = c.Control.Steps.Resume(ctx, c.run)
	}
	return c.after(ctx, err)
}

func (c *call) retry(ctx context.Context, in Retry) (Run, error) {
	r, err := c.Control.Retry(ctx, c.actor, c.run, in.Stacks, in.Yes)
	if err != nil {
		return Run{}, err
	}
	return c.viewRun(ctx, r, nil, textBudget)
}

// stack returns the run's stack that the query names.
func (c *call) stack(ctx context.Context) (run.Stack, error) {
	name := c.query.Get("stack")
	if name == "" {
		return run.Stack{}, access.Refuse(access.Invalid, "say which stack")
	}
	_, stacks, err := c.Control.Open(ctx, c.actor, c.run, []string{name})
	if err != nil {
		return run.Stack{}, err
	}
	return stacks[0], nil
}

// stored refuses a run whose plans and logs are gone.
func (c *call) stored(ctx context.Context) error {
	r, err := c.DB.Run(ctx, c.run)
	if err == nil && r.Pruned {
		return access.Refuse(access.NotFound, records.NoLongerStored)
	}
	return err
}

func (c *call) plan(ctx context.Context, _ none) (object, error) {
	s, err := c.stack(ctx)
	switch digest := c.query.Get("digest"); {
	case err != nil:
		return "", err
	case s.Plan == nil || s.Kind == run.Unlock:
		return "", access.Refuse(access.NotFound, "%s has no plan: it is %s", s.Name(), s.Status)
	case digest != "" && digest != s.Plan.Digest:
		return "", access.Refuse(access.Conflict, "%s has another plan now", s.Name())
	}
	return object(s.PlanKey(job.ObjectSummary)), c.stored(ctx)
}

func (c *call) log(ctx context.Context, _ none) (Log, error) {
	var jobs []string
	var done bool
	if c.query.Get("stack") == "" {
		r, _, err := c.Control.Open(ctx, c.actor, c.run, nil)
		if err != nil {
			return Log{}, err
		}
		jobs, done = view.LogJobs(r, nil)
	} else {
		s, err := c.stack(ctx)
		if err != nil {
			return Log{}, err
		}
		jobs, done = view.LogJobs(run.Run{}, &s)
	}
	if err := c.stored(ctx); err != nil {
		return Log{}, err
	}
	page, err := c.DB.ReadLog(ctx, jobs, c.query.Get("cursor"))
	return Log{Text: page.Text, Cursor: page.Cursor, More: page.More, Done: done && !page.More}, err
}

func (c *call) erroredState(ctx context.Context, _ none) (object, error) {
	s, err := c.stack(ctx)
	if err != nil {
		return "", err
	}
	kept, err := state.Store{DB: c.DB}.Open(ctx, c.Access, c.actor, s.Repository, s.Name())
	if err != nil {
		return "", err
	}
	key, err := kept.Errored(ctx, s)
	return object(key), err
}
