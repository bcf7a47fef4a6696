package control

import (
	"context"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// knownPaths has a repository's stacks, past and present. Whatever adds one takes the repository's next order.
type knownPaths struct {
	order int64
	stack.Paths
}

// As returns what reads for one person.
func As(c *Control, actor access.Actor) Overview { return Overview{Control: c, Actor: actor} }

// Scope returns what the actor may read of a repository. It reads nothing for one who may read it all.
func (o Overview) Scope(ctx context.Context, repository string) (access.Scope, error) {
	c, actor := o.Control, o.Actor
	scope := c.Access.Scope(actor, repository)
	if scope.Whole {
		return scope, nil
	}
	now, err := c.DB.Repository(ctx, repository)
	if err != nil {
		return scope, err
	}
	if known, ok := c.paths.Load(repository); ok && known.(knownPaths).order == now.Order {
		return scope.Knowing(known.(knownPaths).Paths), nil
	}
	ledgers, err := c.DB.Ledgers(ctx, repository)
	if err != nil {
		return scope, err
	}
	catalog, err := c.DB.Catalog(ctx, repository)
	if err != nil {
		return scope, err
	}
	paths := stack.Paths{}.With(lo.Union(lo.Map(ledgers, func(l run.Ledger, _ int) string { return l.Name }), lo.Keys(catalog))...)
	if now.Pending == "" {
		c.paths.Store(repository, knownPaths{now.Order, paths})
	}
	return scope.Knowing(paths), nil
}

// find returns the record of a run in a repository that the actor sees.
func find(ctx context.Context, c *Control, actor access.Actor, id string) (run.Run, error) {
	r, err := c.DB.Run(ctx, id)
	if err == nil && !c.Access.Sees(actor, r.Request.Repository, "") {
		return run.Run{}, records.NoRun(id)
	}
	return r, err
}

// load is Open for an operation, which needs the records as they are. With no names it returns every stack.
func load(ctx context.Context, c *Control, actor access.Actor, id string, names []string) (run.Run, []run.Stack, error) {
	r, err := find(ctx, c, actor, id)
	if err != nil {
		return r, nil, err
	}
	if len(names) == 0 {
		stacks, err := c.DB.Stacks(ctx, r)
		return r, stacks, err
	}
	for _, name := range names {
		if err := c.Access.Require(actor, deployment.Viewer, r.Request.Repository, stack.CleanName(name)); err != nil {
			return r, nil, err
		}
	}
	stacks, err := c.DB.NamedStacks(ctx, r, names)
	return r, stacks, err
}

// Open returns a run as the actor may read it, with the named stacks or else with all that they see.
func (c *Control) Open(ctx context.Context, actor access.Actor, id string, names []string) (run.Run, []run.Stack, error) {
	r, stacks, err := load(ctx, c, actor, id, names)
	if err != nil {
		return run.Run{}, nil, err
	}
	scope, err := As(c, actor).Scope(ctx, r.Request.Repository)
	r, stacks = scope.Run(r, stacks)
	return r, stacks, err
}

// Shown is a run as one person may read it, and where it stands.
type Shown struct {
	Run    run.Run
	Stacks []run.Stack
	Progress
	// Hidden counts the stacks on which they have no role, and HiddenOpen is true while one of those has not ended.
	Hidden     int
	HiddenOpen bool
}

// Read is Show for a run's id.
func (o Overview) Read(ctx context.Context, id string) (Shown, error) {
	r, err := find(ctx, o.Control, o.Actor, id)
	if err != nil {
		return Shown{}, err
	}
	return o.Show(ctx, r)
}

// Show reads the stacks of a run that was listed for the actor, or that they started.
func (o Overview) Show(ctx context.Context, r run.Run) (shown Shown, err error) {
	c := o.Control
	all, err := c.DB.Stacks(ctx, r)
	if err != nil {
		return shown, err
	}
	scope, err := o.Scope(ctx, r.Request.Repository)
	if err != nil {
		return shown, err
	}
	shown.Progress, err = c.Progress(ctx, r, all)
	shown.Run, shown.Stacks = scope.Run(r, all)
	for _, s := range all {
		if !scope.Sees(s.Name()) {
			shown.Hidden, shown.HiddenOpen = shown.Hidden+1, shown.HiddenOpen || !s.Status.Ended()
			delete(shown.Behind, s.Index)
		} else if behind := shown.Behind[s.Index]; behind != "" {
			shown.Behind[s.Index] = scope.Text(behind)
		}
	}
	return shown, err
}

// Log reads a page of the log of one of the stacks that Open has returned or, without one, of the checkout.
// It reports whether no more will be written.
func (o Overview) Log(ctx context.Context, r run.Run, s *run.Stack, cursor string) (page records.LogPage, done bool, err error) {
	c, actor := o.Control, o.Actor
	jobs, done := r.Checkouts, r.Selected() || r.Status.Ended()
	if s != nil {
		jobs, done = lo.Map(s.Jobs, func(j run.JobRef, _ int) string { return j.ID }), s.Status.Ended()
	} else if !c.Access.Scope(actor, r.Request.Repository).Whole {
		return records.LogPage{Text: access.Withheld + "\n"}, true, nil
	}
	page, err = c.DB.ReadLog(ctx, jobs, cursor)
	return page, done, err
}

// Drift returns what is known of the drift of the stacks that the actor sees.
func (o Overview) Drift(ctx context.Context, repository string) ([]drift.Record, error) {
	all, err := o.Control.Drift().Records(ctx, repository)
	if err != nil {
		return nil, err
	}
	scope, err := o.Scope(ctx, repository)
	return drift.Within(scope, all), err
}
