package broker

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// stateCall is a call about kept state.
type stateCall struct{ *call }

func stateRoute[In, Out any](serve func(stateCall, context.Context, In) (Out, error)) handler {
	return route(func(c *call, ctx context.Context, in In) (Out, error) { return serve(stateCall{c}, ctx, in) })
}

// state returns the job's stack and the id of its kept state.
func (c stateCall) state(ctx context.Context) (run.Stack, state.ID, error) {
	s, err := c.stack(ctx)
	if err == nil && !s.Source.Spec.State.Kept {
		err = refuse(http.StatusForbidden, "%s has a backend of its own", s.Name())
	}
	return s, state.IDOf(s), err
}

func (c stateCall) readState(ctx context.Context, _ empty) (job.Link, error) {
	_, id, err := c.state(ctx)
	if err != nil {
		return job.Link{}, err
	}
	head, err := c.states().Head(ctx, id)
	if err != nil {
		return job.Link{}, err
	}
	if err := c.open(); err != nil && c.locks(head) != nil {
		return job.Link{}, err
	}
	if head.Current.Number == 0 {
		return job.Link{}, nil
	}
	return c.link(ctx, http.MethodGet, head.Current.Object)
}

// locks is the right to write. It outlasts the job, so that a runner which was
// given up for lost can still save what it did.
func (c stateCall) locks(head state.Head) error {
	if !head.LockedBy(c.job.ID) {
		return refuse(http.StatusConflict, "the job does not hold the state's lock")
	}
	return nil
}

func (c stateCall) uploadState(ctx context.Context, _ empty) (job.StateUpload, error) {
	_, id, err := c.state(ctx)
	if err != nil {
		return job.StateUpload{}, err
	}
	head, err := c.states().Head(ctx, id)
	if err == nil {
		err = c.locks(head)
	}
	if err != nil {
		return job.StateUpload{}, err
	}
	upload := state.NewUpload()
	link, err := c.link(ctx, http.MethodPut, c.states().Key(id, upload))
	return job.StateUpload{Upload: upload, Link: link}, err
}

func (c stateCall) commitState(ctx context.Context, in job.StateCommit) (empty, error) {
	s, id, err := c.state(ctx)
	if err != nil {
		return empty{}, err
	}
	if !state.IsUpload(in.Upload) || in.Lineage == "" || len(in.Lineage) > 200 {
		return empty{}, refuse(http.StatusBadRequest, "the commit needs an upload and a lineage")
	}
	body, err := c.DB.Objects.Open(ctx, c.states().Key(id, in.Upload))
	if errors.Is(err, store.ErrNotFound) {
		return empty{}, refuse(http.StatusBadRequest, "nothing was uploaded as %s", in.Upload)
	} else if err != nil {
		return empty{}, err
	}
	body.Close()
	version := state.Version{Serial: in.Serial, Lineage: in.Lineage, Object: c.states().Key(id, in.Upload), Run: s.Run}
	_, err = c.states().Commit(ctx, id, version, func(_ records.Tx, head state.Head) error {
		if current := head.Current; !version.Follows(current) && c.job.Kind != job.Migrate {
			return refuse(http.StatusConflict, "serial %d of lineage %s does not follow serial %d of %s", in.Serial, in.Lineage, current.Serial, current.Lineage)
		}
		return c.locks(head)
	})
	return empty{}, err
}

func (c stateCall) lockState(ctx context.Context, in job.Lock) (job.LockAnswer, error) {
	s, id, err := c.state(ctx)
	if err == nil {
		err = c.open()
	}
	if err == nil {
		err = c.applying(s)
	}
	if err != nil {
		return job.LockAnswer{}, err
	}
	lock := state.Lock{LockHolder: job.LockHolder{ID: text.Cut(in.ID, 100), Run: s.Run, Since: c.DB.Now()}, Job: c.job.ID}
	holder, err := c.states().Lock(ctx, id, lock)
	return job.LockAnswer{Holder: holder}, err
}

func (c stateCall) unlockState(ctx context.Context, _ job.Lock) (empty, error) {
	_, id, err := c.state(ctx)
	if err != nil {
		return empty{}, err
	}
	return empty{}, c.states().Unlock(ctx, id, c.job.ID)
}

// outputs serves terraform_remote_state on a kept state, without its resources.
func (c stateCall) outputs(ctx context.Context, in job.OutputsRequest) (job.Outputs, error) {
	s, err := c.openStack(ctx)
	if err != nil {
		return job.Outputs{}, err
	}
	stateID, reads := s.ReadIDs[in.Stack]
	if !reads {
		return job.Outputs{}, refuse(http.StatusForbidden, "%s does not read the state of %s", s.Name(), in.Stack)
	}
	// A script may have given the upstream a backend, and left its kept state behind.
	upstream, err := c.DB.Ledger(ctx, s.Repository, in.Stack)
	if err != nil || upstream.Last != nil && upstream.Last.Spec.State.Kept && !upstream.KeepsState() {
		return job.Outputs{}, err
	}
	head, err := c.states().Head(ctx, state.ID{Repository: s.Repository, State: stateID})
	if err != nil || head.Current.Number == 0 {
		return job.Outputs{}, err
	}
	entitled := s.Kind != run.Preview || !c.Access.Deploys(s.Repository)
	var unmarked []string
	if !entitled {
		if entitled, unmarked, err = c.states().AlreadyReads(ctx, s, stateID); err != nil {
			return job.Outputs{}, err
		}
	}
	raw, err := store.Read(ctx, c.DB.Objects, head.Current.Object)
	if err != nil {
		return job.Outputs{}, err
	}
	var outputs job.Outputs
	outputs.State, err = plan.OutputsOnly(raw, func(name string, sensitive bool) bool {
		kept := entitled || !sensitive && !slices.Contains(unmarked, name)
		outputs.Withheld = outputs.Withheld || !kept
		return kept
	})
	switch {
	case errors.Is(err, plan.ErrEncrypted) && !entitled:
		return job.Outputs{Withheld: true}, nil
	case errors.Is(err, plan.ErrEncrypted):
		link, err := c.link(ctx, http.MethodGet, head.Current.Object)
		return job.Outputs{Encrypted: link}, err
	case err != nil:
		return job.Outputs{}, refuse(http.StatusUnprocessableEntity, "reading the outputs of %s: %v", in.Stack, err)
	}
	return outputs, nil
}
