package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/kept"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/tfstate"
)

var errNotNext = errors.New("not the next version")

// Salvage ends an apply whose runner was killed, with the state that its engine
// could not write. Kept state takes it under the lock that the job still has.
// Any other becomes the run's errored state.
func (p *Pipeline) Salvage(ctx context.Context, j run.Job, s run.Stack, state []byte) error {
	const killed = "the runner was lost during the apply; some changes may have been made, "
	result := job.Result{Outcome: job.Failed, Error: killed + "and the state has all that the engine finished"}
	// A repeat must arrive at the same lineage.
	state = tfstate.WithLineage(state, uuid.NewSHA1(uuid.Nil, []byte(j.ID)).String())
	err := p.restore(ctx, j, s, state)
	if errors.Is(err, errNotNext) {
		result.ErroredState = true
		result.Error = fmt.Sprintf(killed+"and the state could not be saved. Applying again would fork it: first push the output of `stepform state pull %s --errored %s`",
			text.ShellQuote(s.Name()), s.Run)
		err = p.Objects.Put(ctx, run.ObjectKey(s.Ref, len(s.Jobs), job.ObjectErroredState), state)
	}
	if err != nil {
		return err
	}
	_, err = p.UpdateJob(ctx, j.ID, func(j *run.Job) error {
		if j.Result != nil {
			return store.ErrKeep
		}
		j.Result = &result
		return nil
	})
	return err
}

func (p *Pipeline) restore(ctx context.Context, j run.Job, s run.Stack, state []byte) error {
	header, err := tfstate.Parse(state)
	if err != nil || !s.Source.Spec.State.Kept {
		return errNotNext
	}
	id := kept.ID{Repository: s.Repository, State: s.StateID}
	version := kept.Version{Serial: header.Serial, Lineage: header.Lineage, Object: id.Key(kept.NewUpload()), Run: s.Run}
	if err := p.Objects.Put(ctx, version.Object, state); err != nil {
		return err
	}
	_, err = p.Kept().Commit(ctx, id, version, func(head kept.Head) error {
		if !head.LockedBy(j.ID) || !version.Follows(head.Current) {
			return errNotNext
		}
		return nil
	})
	return err
}
