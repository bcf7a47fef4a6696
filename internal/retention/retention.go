// Package retention removes old runs' plans, logs and sources, and keeps each
// stored tree for as long as any run holds it.
package retention

import (
	"context"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Pruner prunes one deployment.
type Pruner struct {
	DB     *records.DB
	Access *access.Authorizer
	// Forget removes an execution, where the state machine does not by itself. It may be nil.
	Forget func(ctx context.Context, name string) error
}

// Every is how often retention looks for work.
const Every = 6 * time.Hour

// progress lets each pass start where the last ended, however many runs there are.
type progress struct {
	After    string    `json:"after,omitempty"`
	Finished time.Time `json:"finished,omitzero"`
}

// Prune removes the plans, logs and sources of runs that ended longer ago than
// the retention. It removes no record and no state, and no source that a
// destroy would need. It does nothing if it has finished lately.
func (p Pruner) Prune(ctx context.Context) error {
	done, err := store.GetOrZero[progress](ctx, p.DB.Records, records.RetentionKey)
	if age := p.DB.Now().Sub(done.Finished); err != nil || age >= 0 && age < Every/2 {
		return err
	}
	this := pass{Pruner: p, cutoff: p.DB.Now().Add(-p.Access.Config.Retention()), inUse: map[string]map[string]bool{}}
	for more := true; more; {
		runs, err := p.DB.ListRuns(ctx, store.Query{After: done.After, Limit: 25})
		if err != nil {
			return err
		}
		more = len(runs) > 0
		for _, r := range runs {
			if more = r.Created.Before(this.cutoff); !more {
				break
			}
			if err := this.prune(ctx, r); err != nil {
				return err
			}
			done.After = r.ID
		}
		if more {
			if err := store.Set(ctx, p.DB.Records, records.RetentionKey, done); err != nil {
				return err
			}
		}
	}
	if err := this.revisit(ctx); err != nil {
		return err
	}
	if err := p.DB.Objects.Prune(ctx, records.UploadPrefix, this.cutoff); err != nil {
		return err
	}
	if err := p.DB.UpgradeHistory(ctx); err != nil {
		return err
	}
	return store.Set(ctx, p.DB.Records, records.RetentionKey, progress{After: done.After, Finished: p.DB.Now()})
}

// pass is one call of Prune.
type pass struct {
	Pruner
	cutoff time.Time
	// inUse has, for each repository, the runs whose sources a ledger points at. Nil means that any may be.
	inUse map[string]map[string]bool
}

func (p pass) revisit(ctx context.Context) error {
	ids, err := store.List[string](ctx, p.DB.Records, records.All(records.RetainedKey("")))
	if err != nil {
		return err
	}
	for _, id := range ids {
		r, err := p.DB.Run(ctx, id)
		if err != nil {
			return err
		}
		if whole, err := p.remove(ctx, r); err != nil {
			return err
		} else if whole {
			if err := store.Remove(ctx, p.DB.Records, records.RetainedKey(id)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p pass) prune(ctx context.Context, r run.Run) error {
	if whole, err := p.remove(ctx, r); err != nil || whole {
		return err
	}
	return store.Ensure(ctx, p.DB.Records, records.RetainedKey(r.ID), r.ID)
}

// remove reports whether nothing of the run is left to remove.
func (p pass) remove(ctx context.Context, r run.Run) (bool, error) {
	if !r.Status.Ended() || !r.Ended.Before(p.cutoff) {
		return false, nil
	}
	if !r.Pruned {
		if err := p.DB.Objects.Prune(ctx, "runs/"+r.ID+"/", time.Time{}); err != nil {
			return false, err
		}
		if p.Forget != nil {
			if err := p.Forget(ctx, r.ID); err != nil {
				return false, err
			}
		}
		if _, err := p.DB.UpdateRun(ctx, r.ID, func(r *run.Run) error { r.Pruned = true; return nil }); err != nil {
			return false, err
		}
	}
	if r.Request.Kind.LeavesSource() {
		used, err := p.sourcesInUse(ctx, r)
		if err != nil || used == nil || used[r.ID] {
			return false, err
		}
		if err := p.DB.Objects.Prune(ctx, "source/"+r.ID+"/", time.Time{}); err != nil {
			return false, err
		}
	}
	return true, p.releaseTrees(ctx, r)
}

func (p pass) releaseTrees(ctx context.Context, r run.Run) error {
	for _, id := range r.Checkouts {
		checkout, err := store.GetOrZero[run.Job](ctx, p.DB.Records, records.JobKey(id))
		if err != nil {
			return err
		}
		for _, digest := range checkout.Trees {
			if err := (Trees{p.DB}).Release(ctx, digest, r.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p pass) sourcesInUse(ctx context.Context, r run.Run) (map[string]bool, error) {
	name := r.Request.Repository
	if used, known := p.inUse[name]; known {
		return used, nil
	}
	before, err := p.DB.Repository(ctx, name)
	if err != nil {
		return nil, err
	}
	ledgers, err := p.DB.Ledgers(ctx, name)
	if err != nil {
		return nil, err
	}
	used := map[string]bool{run.SourceRun(before.Catalog): true}
	for _, l := range ledgers {
		if l.Last != nil {
			used[run.SourceRun(l.Last.Key)] = true
		}
		if l.Apply != nil && l.Dirty && l.Apply.WasLast != nil {
			used[run.SourceRun(l.Apply.WasLast.Key)] = true
		}
	}
	// While a deploy moves a stack, neither of its two ledgers may point at its source.
	after, err := p.DB.Repository(ctx, name)
	if err != nil || before.Pending != "" || after.Order != before.Order {
		used = nil
	}
	p.inUse[name] = used
	return used, err
}
