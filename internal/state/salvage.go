package state

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

var errNotNext = errors.New("not the next version")

// Salvage ends an apply whose runner was killed, with the state that its engine
// could not write. Kept state takes it under the lock that the job still has.
// Any other becomes the run's errored state.
func (k Store) Salvage(ctx context.Context, j run.Job, s run.Stack, unsaved []byte) error {
	const killed = "the runner was lost during the apply; some changes may have been made, "
	result := job.Result{Outcome: job.Failed, Error: killed + "and the state has all that the engine finished"}
	// A repeat must arrive at the same lineage.
	unsaved = plan.WithLineage(unsaved, uuid.NewSHA1(uuid.Nil, []byte(j.ID)).String())
	result.State = job.State{StateMark: plan.MarkOf(unsaved), Own: !s.Source.Spec.State.Kept}
	err := k.restore(ctx, j, s, unsaved)
	if errors.Is(err, errNotNext) {
		result.ErroredState = true
		result.Error = fmt.Sprintf(killed+"and the state could not be saved. Applying again would fork it: first push the output of `stepform state pull %s --errored %s`",
			text.ShellQuote(s.Name()), s.Run)
		err = k.DB.Objects.Put(ctx, run.ObjectKey(s.Ref, len(s.Jobs), job.ObjectErroredState), unsaved)
	}
	if err != nil {
		return err
	}
	_, err = k.DB.FinishJob(ctx, j.ID, result)
	return err
}

func (k Store) restore(ctx context.Context, j run.Job, s run.Stack, unsaved []byte) error {
	header, err := plan.ParseState(unsaved)
	if err != nil || !s.Source.Spec.State.Kept {
		return errNotNext
	}
	id := IDOf(s)
	version := Version{Serial: header.Serial, Lineage: header.Lineage, Object: id.Key(NewUpload()), Run: s.Run}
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
