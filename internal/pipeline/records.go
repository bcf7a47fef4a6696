package pipeline

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// The partitions that hold one record for each run.
const (
	allRuns  = "runs"
	openRuns = "open"
)

func runKey(id string) store.Key  { return store.Key{Partition: allRuns, Sort: id} }
func openKey(id string) store.Key { return store.Key{Partition: openRuns, Sort: id} }
func jobKey(id string) store.Key  { return store.Key{Partition: "job/" + id, Sort: "job"} }

func stackKey(ref run.Ref) store.Key {
	return store.Key{Partition: "run/" + ref.Run, Sort: fmt.Sprintf("%05d", ref.Index)}
}

func ledgerKey(repository, name string) store.Key {
	return store.Key{Partition: "ledger/" + repository, Sort: name}
}

// Run returns a run's record.
func (p *Pipeline) Run(ctx context.Context, id string) (run.Run, error) {
	r, err := run.Run{}, store.ErrNotFound
	if run.IsID(id) {
		r, err = store.Get[run.Run](ctx, p.Records, runKey(id))
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return r, Refuse(NotFound, "there is no run %q: `stepform runs` lists them", id)
	case err == nil && r.Format > run.Format:
		return r, fmt.Errorf("run %s has format %d, from a newer Stepform", id, r.Format)
	}
	return r, err
}

// Stack returns a stack's record.
func (p *Pipeline) Stack(ctx context.Context, ref run.Ref) (run.Stack, error) {
	s, err := store.Get[run.Stack](ctx, p.Records, stackKey(ref))
	if err != nil {
		return s, fmt.Errorf("reading stack %s: %w", ref, err)
	}
	return s, nil
}

// Stacks returns a run's stacks by index, or none while they are being written.
func (p *Pipeline) Stacks(ctx context.Context, r run.Run) ([]run.Stack, error) {
	if !r.Selected {
		return nil, nil
	}
	return store.List[run.Stack](ctx, p.Records, store.Query{Partition: stackKey(run.Ref{Run: r.ID}).Partition})
}

// Ledgers returns what is remembered of a repository's stacks, by name.
func (p *Pipeline) Ledgers(ctx context.Context, repository string) ([]run.Ledger, error) {
	return store.List[run.Ledger](ctx, p.Records, store.Query{Partition: ledgerKey(repository, "").Partition})
}

func (p *Pipeline) ledger(ctx context.Context, repository, name string) (run.Ledger, error) {
	return store.GetOrZero[run.Ledger](ctx, p.Records, ledgerKey(repository, name))
}

// Bindings returns the ledger's, for a stack that is about to plan against its own backend.
func (p *Pipeline) Bindings(ctx context.Context, s run.Stack) (string, error) {
	if s.Source.Spec.State.Kept || s.Gate != nil {
		return "", nil
	}
	ledger, err := p.ledger(ctx, s.Repository, s.Name())
	return ledger.Bindings, err
}

func (p *Pipeline) updateRun(ctx context.Context, id string, change func(*run.Run) error) (run.Run, error) {
	return store.Update(ctx, p.Records, runKey(id), change)
}

func (p *Pipeline) updateStack(ctx context.Context, ref run.Ref, change func(*run.Stack) error) (run.Stack, error) {
	return store.Update(ctx, p.Records, stackKey(ref), change)
}

// changeUnmoved changes a stack only if its record is still the one that was
// judged. The caller reads it again either way.
func (p *Pipeline) changeUnmoved(ctx context.Context, judged run.Stack, change func(*run.Stack)) (run.Stack, error) {
	return p.updateStack(ctx, judged.Ref, func(s *run.Stack) error {
		if !reflect.DeepEqual(*s, judged) {
			return store.ErrKeep
		}
		change(s)
		return nil
	})
}

// OpenRuns lists the ids of the runs that have not ended, oldest first.
func (p *Pipeline) OpenRuns(ctx context.Context) ([]string, error) {
	return store.List[string](ctx, p.Records, store.Query{Partition: openRuns})
}
