package records

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// Reader reads records by their type.
type Reader struct{ from store.Reader }

// Run returns a run's record, and refuses an id that has none.
func (rd Reader) Run(ctx context.Context, id string) (run.Run, error) {
	r, err := rd.FindRun(ctx, id)
	if err == nil && r.ID == "" {
		err = NoRun(id)
	}
	return r, err
}

// NoRun is the refusal for a run that does not exist, or may not be seen.
func NoRun(id string) error {
	return access.Refuse(access.NotFound, "there is no run %q: `stepform runs` lists them", id)
}

// FindRun gives the zero run for an id that has none.
func (rd Reader) FindRun(ctx context.Context, id string) (run.Run, error) {
	if !run.IsID(id) {
		return run.Run{}, nil
	}
	stored, err := store.GetOrZero[storedRun](ctx, rd.from, RunKey(id))
	return stored.current(), err
}

// ListRuns reads a query of the runs' partition.
func (rd Reader) ListRuns(ctx context.Context, q store.Query) ([]run.Run, error) {
	q.Partition = RunKey("").Partition
	stored, err := store.List[storedRun](ctx, rd.from, q)
	runs := make([]run.Run, len(stored))
	for i, r := range stored {
		runs[i] = r.current()
	}
	return runs, err
}

// OpenRuns lists the ids of the runs that have not ended, oldest first.
func (rd Reader) OpenRuns(ctx context.Context) ([]string, error) {
	return store.List[string](ctx, rd.from, All(OpenKey("")))
}

// PutRun also keeps the list of open runs.
func (tx Tx) PutRun(r run.Run) {
	if tx.Put(RunKey(r.ID), r); r.Phase == run.Closed {
		tx.Delete(OpenKey(r.ID))
	}
}

// UpdateRun changes a run's record alone.
func (db *DB) UpdateRun(ctx context.Context, id string, change func(*run.Run) error) (r run.Run, err error) {
	err = db.Transact(ctx, func(tx Tx) (err error) {
		if r, err = tx.Run(ctx, id); err == nil {
			err = change(&r)
		}
		tx.PutRun(r)
		return err
	})
	return r, err
}

// NoteDelivery shows on a run that a message through the channel is failing,
// or stops showing it when failure is nil.
func (db *DB) NoteDelivery(ctx context.Context, runID, channel string, failure error) error {
	_, err := db.UpdateRun(ctx, runID, func(r *run.Run) error {
		if delete(r.Undelivered, channel); failure == nil {
			return nil
		} else if r.Undelivered == nil {
			r.Undelivered = map[string]string{}
		}
		r.Undelivered[channel] = text.Cut(failure.Error(), 500)
		return nil
	})
	return err
}

// Stack returns a stack's record.
func (rd Reader) Stack(ctx context.Context, ref run.Ref) (run.Stack, error) {
	s, err := store.Get[run.Stack](ctx, rd.from, StackKey(ref))
	if err != nil {
		return s, fmt.Errorf("reading stack %s: %w", ref, err)
	}
	return s, nil
}

// Stacks returns a run's stacks by index, or none while they are being written.
func (rd Reader) Stacks(ctx context.Context, r run.Run) ([]run.Stack, error) {
	if !r.Selected() {
		return nil, nil
	}
	return store.List[run.Stack](ctx, rd.from, All(StackKey(run.Ref{Run: r.ID})))
}

// NamedStacks finds stacks by bisection, since a run's are in the order of their
// names. Reading each stack's plan in turn then never reads all of them each time.
func (rd Reader) NamedStacks(ctx context.Context, r run.Run, names []string) ([]run.Stack, error) {
	read := func(i int) (run.Stack, error) { return rd.Stack(ctx, run.Ref{Run: r.ID, Index: i}) }
	count := 0
	if r.Selected() {
		count = r.Stacks
	}
	if count < 50*len(names) {
		all, err := rd.Stacks(ctx, r)
		if err != nil {
			return nil, err
		}
		read = func(i int) (run.Stack, error) { return all[i], nil }
	}
	var stacks []run.Stack
	for _, name := range names {
		name = stack.CleanName(name)
		var match run.Stack
		var failure error
		_, found := sort.Find(count, func(i int) int {
			s, err := read(i)
			if failure = cmp.Or(failure, err); s.Name() == name {
				match = s
			}
			return strings.Compare(name, s.Name())
		})
		if failure != nil {
			return nil, failure
		} else if !found {
			return nil, access.Refuse(access.NotFound, "run %s has no stack %q: `stepform show %s` lists them", r.ID, name, r.ID)
		}
		stacks = append(stacks, match)
	}
	return stacks, nil
}

// OpenStacks returns the stacks of a repository's deploys that have not ended, oldest run first.
func (rd Reader) OpenStacks(ctx context.Context, repository string) (open []run.Stack, err error) {
	runs, err := rd.Unended(ctx, repository, run.Deploy)
	for _, r := range runs {
		stacks, err := rd.Stacks(ctx, r)
		if err != nil {
			return nil, err
		}
		open = append(open, slices.DeleteFunc(stacks, func(s run.Stack) bool { return s.Status.Ended() })...)
	}
	return open, err
}

// Unended lists the runs that have not ended, oldest first. An empty repository or kind stands for any.
func (rd Reader) Unended(ctx context.Context, repository string, kind run.Kind) (runs []run.Run, err error) {
	ids, err := rd.OpenRuns(ctx)
	for _, id := range ids {
		r, err := rd.Run(ctx, id)
		if err != nil {
			return nil, err
		}
		if !r.Status.Ended() && cmp.Or(repository, r.Request.Repository) == r.Request.Repository && cmp.Or(kind, r.Request.Kind) == r.Request.Kind {
			runs = append(runs, r)
		}
	}
	return runs, err
}

// Job returns a job's record, or store.ErrNotFound.
func (rd Reader) Job(ctx context.Context, id string) (run.Job, error) {
	return store.Get[run.Job](ctx, rd.from, JobKey(id))
}

// UpdateJob changes a job's record alone.
func (db *DB) UpdateJob(ctx context.Context, id string, change func(*run.Job) error) (run.Job, error) {
	return store.Update(ctx, db.Records, JobKey(id), change)
}

// FinishJob gives a job its result, unless it has one.
func (db *DB) FinishJob(ctx context.Context, id string, result job.Result) (run.Job, error) {
	return db.UpdateJob(ctx, id, func(j *run.Job) error { j.Result = cmp.Or(j.Result, &result); return nil })
}
