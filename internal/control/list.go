package control

import (
	"context"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Filter narrows a list of runs.
type Filter struct {
	Repository string
	Open       bool
	Kind       run.Kind
	// Status is Running for every run that has not ended. Waiting includes the Frozen ones.
	Status run.Status
	// For keeps the runs that concern this actor, as they may read them.
	For    *access.Actor
	Before string
	// Limit is the most runs to return. Zero means all.
	Limit int
}

func (f Filter) waits() bool { return f.Status == run.Waiting || f.Status == run.Frozen }

// mostScanned bounds a page's cost when its filter keeps few runs.
// For a role on some paths, each run takes a read of its stacks.
const mostScanned, mostScannedInPart = 1000, 200

// Runs lists runs, newest first.
func (c *Control) Runs(ctx context.Context, f Filter) ([]run.Run, error) {
	runs, _, err := c.scan(ctx, f, 0)
	return runs, err
}

// RunsPage is Runs for a person who is waiting. When it gives up looking before
// it has Limit runs, rest is the value of Before from which to go on.
func (c *Control) RunsPage(ctx context.Context, f Filter) (runs []run.Run, rest string, err error) {
	most := mostScanned
	if f.For != nil && !c.Access.SeesAll(*f.For) {
		most = mostScannedInPart
	}
	runs, rest, err = c.scan(ctx, f, most)
	// A misspelled name must not pass for a repository without runs. A working copy is known only after its first.
	if err == nil && len(runs) == 0 && rest == "" && f.For != nil && f.Repository != "" && !strings.Contains(f.Repository, access.LocalMark) {
		_, err = c.findRepository(ctx, *f.For, f.Repository)
	}
	return runs, rest, err
}

func (c *Control) scan(ctx context.Context, f Filter, most int) ([]run.Run, string, error) {
	statuses := []run.Status{"", run.Running, run.Waiting, run.Frozen, run.Succeeded, run.RunFailed, run.RunCanceled, run.RunRejected, run.RunExpired, run.RunSuperseded}
	if !slices.Contains(statuses, f.Status) {
		return nil, "", access.Refuse(access.Invalid, "unknown status %q: use one of %s", f.Status, statuses[1:])
	}
	if f.Kind != "" && !slices.Contains(run.Kinds, f.Kind) {
		return nil, "", access.Refuse(access.Invalid, "unknown kind %q: use one of %s", f.Kind, run.Kinds)
	}
	const page = 100
	query := store.Query{After: f.Before, Descending: true, Limit: page}
	var runs []run.Run
	for scanned := page; ; scanned += page {
		found, last, err := c.pageOfRuns(ctx, query, f.Open || f.Status == run.Running || f.waits())
		if err != nil {
			return nil, "", err
		}
		for _, r := range found {
			r, keep, err := c.passes(ctx, r, f)
			if err != nil {
				return nil, "", err
			} else if !keep {
				continue
			}
			if runs = append(runs, r); len(runs) == f.Limit {
				return runs, "", nil
			}
		}
		if query.After = last; last == "" || scanned == most {
			return runs, last, nil
		}
	}
}

// passes returns a run that the filter keeps, as the filter's actor may read it.
func (c *Control) passes(ctx context.Context, r run.Run, f Filter) (_ run.Run, keep bool, err error) {
	switch {
	case f.Repository != "" && f.Repository != r.Request.Repository, f.Kind != "" && f.Kind != r.Request.Kind,
		f.Open && r.Status.Ended(), f.For != nil && !c.Access.Sees(*f.For, r.Request.Repository, ""),
		!f.waits() && f.Status != "" && f.Status != r.Status:
		return r, false, nil
	}
	scope := access.Scope{Whole: true}
	if f.For != nil {
		scope, err = As(c, *f.For).Scope(ctx, r.Request.Repository)
	}
	if err != nil || scope.Whole && !f.waits() {
		return r, true, err
	}
	stacks, err := c.DB.Stacks(ctx, r)
	if err != nil || !scope.Lists(r, stacks) {
		return r, false, err
	}
	shown, _ := scope.Run(r, stacks)
	if !f.waits() {
		return shown, true, nil
	}
	progress, err := c.Progress(ctx, r, stacks)
	return shown, progress.Status == f.Status || progress.Frozen, err
}

// pageOfRuns also returns the id at which the next page starts, if there may be one.
func (c *Control) pageOfRuns(ctx context.Context, query store.Query, open bool) ([]run.Run, string, error) {
	if open {
		runs, err := c.DB.Unended(ctx, "", "")
		slices.Reverse(runs)
		return slices.DeleteFunc(runs, func(r run.Run) bool { return query.After != "" && r.ID >= query.After }), "", err
	}
	runs, err := c.DB.ListRuns(ctx, query)
	if len(runs) < query.Limit {
		return runs, "", err
	}
	return runs, runs[len(runs)-1].ID, err
}
