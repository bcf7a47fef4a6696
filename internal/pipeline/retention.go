package pipeline

import (
	"context"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/trees"
)

// PruneEvery is how often retention looks for work.
const PruneEvery = 6 * time.Hour

// NoLongerStored stands in for what retention has removed.
const NoLongerStored = "this run's plans and logs are past retention, and no longer stored"

// reprieved holds the ids of old runs that still had something in use.
const reprieved = "reprieved"

var pruningKey = store.Key{Partition: "retention", Sort: "progress"}

// pruning lets each pass start where the last ended, however many runs there are.
type pruning struct {
	After    string    `json:"after,omitempty"`
	Finished time.Time `json:"finished,omitzero"`
}

// Forgetter is a Machine that keeps executions until it is told not to.
type Forgetter interface {
	Forget(ctx context.Context, name string) error
}

// Prune removes the plans, logs and sources of runs that ended longer ago than
// the retention. It removes no record and no state, and no source that a
// destroy would need. It does nothing if it has finished lately.
func (p *Pipeline) Prune(ctx context.Context) error {
	done, err := store.GetOrZero[pruning](ctx, p.Records, pruningKey)
	if age := p.Now().Sub(done.Finished); err != nil || age >= 0 && age < PruneEvery/2 {
		return err
	}
	pass := pruner{Pipeline: p, cutoff: p.Now().Add(-p.Config.Retention()), inUse: map[string]map[string]bool{}}
	note := func(progress pruning) error {
		_, err := store.Upsert(ctx, p.Records, pruningKey, func(stored *pruning) error { *stored = progress; return nil })
		return err
	}
	for more := true; more; {
		runs, err := store.List[run.Run](ctx, p.Records, store.Query{Partition: allRuns, After: done.After, Limit: 25})
		if err != nil {
			return err
		}
		more = len(runs) > 0
		for _, r := range runs {
			if more = r.Created.Before(pass.cutoff); !more {
				break
			}
			if err := pass.prune(ctx, r); err != nil {
				return err
			}
			done.After = r.ID
		}
		if more {
			if err := note(done); err != nil {
				return err
			}
		}
	}
	if err := pass.revisit(ctx); err != nil {
		return err
	}
	if err := p.Objects.Prune(ctx, UploadPrefix, pass.cutoff); err != nil {
		return err
	}
	return note(pruning{After: done.After, Finished: p.Now()})
}

// pruner is one pass.
type pruner struct {
	*Pipeline
	cutoff time.Time
	// inUse has, for each repository, the runs whose sources a ledger points at. Nil means that any may be.
	inUse map[string]map[string]bool
}

func (p pruner) revisit(ctx context.Context) error {
	ids, err := store.List[string](ctx, p.Records, store.Query{Partition: reprieved})
	if err != nil {
		return err
	}
	for _, id := range ids {
		r, err := p.Run(ctx, id)
		if err != nil {
			return err
		}
		if whole, err := p.remove(ctx, r); err != nil {
			return err
		} else if whole {
			if err := p.Records.Delete(ctx, store.Key{Partition: reprieved, Sort: id}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p pruner) prune(ctx context.Context, r run.Run) error {
	if whole, err := p.remove(ctx, r); err != nil || whole {
		return err
	}
	return store.Ensure(ctx, p.Records, store.Key{Partition: reprieved, Sort: r.ID}, r.ID)
}

// remove reports whether nothing of the run is left to remove.
func (p pruner) remove(ctx context.Context, r run.Run) (bool, error) {
	if !r.Status.Ended() || !r.Ended.Before(p.cutoff) {
		return false, nil
	}
	if !r.Pruned {
		if err := p.Objects.Prune(ctx, "runs/"+r.ID+"/", time.Time{}); err != nil {
			return false, err
		}
		if machine, ok := p.Machine.(Forgetter); ok {
			if err := machine.Forget(ctx, r.ID); err != nil {
				return false, err
			}
		}
		if _, err := p.updateRun(ctx, r.ID, func(r *run.Run) error { r.Pruned = true; return nil }); err != nil {
			return false, err
		}
	}
	if r.Request.Kind == run.Deploy {
		used, err := p.sourcesInUse(ctx, r)
		if err != nil || used == nil || used[r.ID] {
			return false, err
		}
		if err := p.Objects.Prune(ctx, "source/"+r.ID+"/", time.Time{}); err != nil {
			return false, err
		}
	}
	return true, p.releaseTrees(ctx, r)
}

// Trees returns the stored trees.
func (p *Pipeline) Trees() trees.Store { return trees.Store{Records: p.Records, Objects: p.Objects} }

func (p pruner) releaseTrees(ctx context.Context, r run.Run) error {
	for _, id := range r.Checkouts {
		checkout, err := store.GetOrZero[run.Job](ctx, p.Records, jobKey(id))
		if err != nil {
			return err
		}
		for _, digest := range checkout.Trees {
			if err := p.Trees().Release(ctx, digest, r.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p pruner) sourcesInUse(ctx context.Context, r run.Run) (map[string]bool, error) {
	repository := r.Request.Repository
	if used, known := p.inUse[repository]; known {
		return used, nil
	}
	before, err := store.GetOrZero[line](ctx, p.Records, lineKey(r))
	if err != nil {
		return nil, err
	}
	ledgers, err := p.Ledgers(ctx, repository)
	if err != nil {
		return nil, err
	}
	used := map[string]bool{}
	for _, l := range ledgers {
		sources := []*run.Source{l.Last}
		if l.Apply != nil && l.Dirty {
			sources = append(sources, l.Apply.WasLast)
		}
		for _, source := range sources {
			if source != nil {
				id, _, _ := strings.Cut(strings.TrimPrefix(source.Key, "source/"), "/")
				used[id] = true
			}
		}
	}
	// While a deploy moves a stack, neither of its two ledgers may point at its source.
	after, err := store.GetOrZero[line](ctx, p.Records, lineKey(r))
	if err != nil || before.Holder != "" || after != before {
		used = nil
	}
	p.inUse[repository] = used
	return used, err
}
