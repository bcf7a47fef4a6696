package pipeline

import (
	"context"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Filter narrows a list of runs.
type Filter struct {
	Repository string
	Open       bool
	Kind       run.Kind
	// Status is Running for every run that has not ended.
	Status run.Status
	// For keeps the runs that this actor may see.
	For    *Actor
	Before string
	// Limit is the most runs to return. Zero means all.
	Limit int
}

// Runs lists runs, newest first.
func (p *Pipeline) Runs(ctx context.Context, f Filter) ([]run.Run, error) {
	const page = 100
	query := store.Query{Partition: allRuns, After: f.Before, Descending: true, Limit: page}
	var runs []run.Run
	for {
		found, last, err := p.pageOfRuns(ctx, query, f.Open || f.Status == run.Running)
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			if f.Repository != "" && f.Repository != r.Request.Repository || f.Open && r.Status.Ended() ||
				f.Kind != "" && f.Kind != r.Request.Kind || f.Status != "" && f.Status != r.Status || f.For != nil && !p.sees(*f.For, r.Request.Repository) {
				continue
			}
			if runs = append(runs, r); len(runs) == f.Limit {
				return runs, nil
			}
		}
		if query.After = last; last == "" {
			return runs, nil
		}
	}
}

// pageOfRuns also returns the id at which the next page starts, if there may be one.
func (p *Pipeline) pageOfRuns(ctx context.Context, query store.Query, open bool) ([]run.Run, string, error) {
	if !open {
		runs, err := store.List[run.Run](ctx, p.Records, query)
		if len(runs) < query.Limit {
			return runs, "", err
		}
		return runs, runs[len(runs)-1].ID, err
	}
	query.Partition, query.Limit = openRuns, 0
	ids, err := store.List[string](ctx, p.Records, query)
	var runs []run.Run
	for _, id := range ids {
		r, err := store.GetOrZero[run.Run](ctx, p.Records, runKey(id))
		if err != nil {
			return nil, "", err
		}
		if r.ID != "" {
			runs = append(runs, r)
		}
	}
	return runs, "", err
}
