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
	// For keeps the runs that this actor may see.
	For    *access.Actor
	Before string
	// Limit is the most runs to return. Zero means all.
	Limit int
}

func (f Filter) waits() bool { return f.Status == run.Waiting || f.Status == run.Frozen }

// mostScanned bounds a page's cost when its filter keeps few runs.
const mostScanned = 1000

// Runs lists runs, newest first.
func (c *Control) Runs(ctx context.Context, f Filter) ([]run.Run, error) {
	runs, _, err := c.scan(ctx, f, 0)
	return runs, err
}

// RunsPage is Runs for a person who is waiting. When it gives up looking before
// it has Limit runs, rest is the value of Before from which to go on.
func (c *Control) RunsPage(ctx context.Context, f Filter) (runs []run.Run, rest string, err error) {
	runs, rest, err = c.scan(ctx, f, mostScanned)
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
			if keep, err := c.passes(ctx, r, f); err != nil {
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

func (c *Control) passes(ctx context.Context, r run.Run, f Filter) (bool, error) {
	switch {
	case f.Repository != "" && f.Repository != r.Request.Repository, f.Kind != "" && f.Kind != r.Request.Kind,
		f.Open && r.Status.Ended(), f.For != nil && !c.Access.Sees(*f.For, r.Request.Repository, ""):
		return false, nil
	case !f.waits():
		return f.Status == "" || f.Status == r.Status, nil
	}
	stacks, err := c.DB.Stacks(ctx, r)
	if err != nil {
		return false, err
	}
	progress, err := c.Progress(ctx, r, stacks)
	return progress.Status == f.Status || progress.Frozen, err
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
