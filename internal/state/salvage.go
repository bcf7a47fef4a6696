package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

var errNotNext = errors.New("not the next version")

// Salvage ends an apply whose runner was killed, with the state that its engine
// left behind. Kept state takes it under the lock that the job still has.
// Any other becomes the run's errored state.
func (k Store) Salvage(ctx context.Context, j run.Job, s run.Stack, unsaved []byte) error {
	const killed = "the runner was lost during the apply; some changes may have been made, "
	head, err := k.HeadOf(ctx, s)
	if err != nil {
		return err
	}
	// A repeat must arrive at the same lineage.
	unsaved = plan.WithLineage(unsaved, uuid.NewSHA1(uuid.Nil, []byte(j.ID)).String())
	result := job.Result{
		Outcome: job.Failed, Error: killed + "and the state has all that the engine saved",
		// A job that writes kept state has its lock from before the engine starts.
		State: job.State{StateMark: plan.MarkOf(unsaved), Own: !head.LockedBy(j.ID)},
	}
	if err = errNotNext; !result.State.Own {
		err = k.restore(ctx, j, s, head, unsaved)
	}
	if errors.Is(err, errNotNext) {
		result.ErroredState = true
		result.Error = fmt.Sprintf(killed+"and the state could not be saved. Applying again would fork it: put it back with `stepform state migrate %s`, or read it with `stepform state pull %[1]s --errored %s`",
			text.ShellQuote(s.Name()), s.Run)
		err = k.DB.Objects.Put(ctx, run.ObjectKey(s.Ref, len(s.Jobs), job.ObjectErroredState), unsaved)
	}
	if err != nil {
		return err
	}
	_, err = k.DB.FinishJob(ctx, j.ID, result)
	return err
}

func (k Store) restore(ctx context.Context, j run.Job, s run.Stack, head Head, unsaved []byte) error {
	header, err := plan.ParseState(unsaved)
	if err != nil {
		return errNotNext
	}
	// The runner may have stored just this.
	if head.Current.Number > 0 {
		if stored, err := store.Read(ctx, k.DB.Objects, head.Current.Object); err != nil || bytes.Equal(stored, unsaved) {
			return err
		}
	}
	id := IDOf(s)
	version := Version{Serial: header.Serial, Lineage: header.Lineage, Object: k.Key(id, NewUpload()), Run: s.Run}
	if err := k.DB.Objects.Put(ctx, version.Object, unsaved); err != nil {
		return err
	}
	_, err = k.Commit(ctx, id, version, func(_ records.Tx, head Head) error {
		if !head.LockedBy(j.ID) || !version.Follows(head.Current) {
			return errNotNext
		}
		return nil
	})
	return err
}
