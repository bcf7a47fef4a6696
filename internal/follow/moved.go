package follow

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// moved passes a run's progress on to the pull requests that it concerns.
func (f *Follower) moved(ctx context.Context, id string, _ []json.RawMessage) error {
	r, err := f.DB.FindRun(ctx, id)
	if err == nil {
		err = PutOff(ctx, f, r.Request.Repository)
	}
	if _, _, ok := f.Forge(r.Request.Repository); err != nil || !ok {
		return err
	}
	if r.Origin.Pull == nil {
		return f.deployMoved(ctx, id)
	}
	subject := subjectOf(r)
	switch record, err := f.Record(ctx, subject); {
	case err != nil:
		return err
	case record.Run != id && r.Actor != access.Itself.Name:
		return f.hint(ctx, subject, hint{Retry: id})
	case record.Run != id:
		return nil
	case r.Selected() && !subject.Queued() && (record.Wanted == nil || r.Status.Ended()):
		// The branch may have moved while it ran.
		if err := f.hint(ctx, subject, hint{}); err != nil {
			return err
		}
	}
	return f.add(ctx, outbox.Show, subject.String())
}

func (f *Follower) deployMoved(ctx context.Context, id string) error {
	d, err := f.readDeploy(ctx, id)
	if err != nil {
		return err
	}
	repository, changes := d.Request.Repository, d.Changes
	if d.Selected() {
		err = f.refreshAfter(ctx, d)
	} else if d.Error != "" {
		changes, err = f.stranded(ctx, d.Run)
	}
	if err != nil {
		return err
	}
	// The value says whether there is anything to tell a pull request that was never seen.
	numbers := map[string]bool{}
	for _, change := range changes {
		numbers[change.Number] = !d.Selected()
	}
	for _, s := range d.stacks {
		for _, change := range s.Changes {
			numbers[change.Number] = true
		}
	}
	delete(numbers, "")
	for _, number := range slices.Sorted(maps.Keys(numbers)) {
		news := numbers[number]
		subject := Subject{repository, number}
		record, err := f.Record(ctx, subject)
		switch {
		case err != nil:
		case slices.Contains(record.Deploys, id):
			err = f.add(ctx, outbox.Show, subject.String())
		case news || record.Pull.State != "":
			err = f.hint(ctx, subject, hint{Deploy: id})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// refreshAfter has previews looked at when a deploy has selected its stacks, and whenever it rests.
func (f *Follower) refreshAfter(ctx context.Context, d deploy) error {
	key := records.RefreshedKey(d.Request.Repository)
	last, err := store.GetOrZero[string](ctx, f.DB.Records, key)
	if err != nil || last == d.ID && !d.resting {
		return err
	}
	return f.DB.Transact(ctx, func(tx records.Tx) error {
		tx.Enqueue(outbox.Refresh, d.Request.Repository, nil)
		return store.Replace(ctx, tx.Tx, key, d.ID)
	})
}

// stranded lists what a push's deploy was to bring, had it not failed before selecting anything.
func (f *Follower) stranded(ctx context.Context, r run.Run) ([]run.Change, error) {
	branch, err := store.GetOrZero[branchRecord](ctx, f.DB.Records, records.BranchKey(r.Request.Repository))
	if err != nil || branch.Run != r.ID || branch.From == "" {
		return nil, err
	}
	changes, err := f.landed(ctx, r.Request.Repository, branch.From, branch.Commit)
	return run.JoinChanges(changes), err
}
