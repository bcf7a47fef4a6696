package api

import (
	"cmp"
	"context"
	"math"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/text"
)

// maxVersions bounds a history. Older versions can still be pulled by number.
const maxVersions = 10000

func (c *call) state(ctx context.Context, ref StateRef) (*state.Handle, error) {
	return c.Control.State(ctx, c.actor, ref.Repository, ref.Stack)
}

func (c *call) queriedState(ctx context.Context) (*state.Handle, error) {
	return c.state(ctx, StateRef{Repository: c.query.Get("repository"), Stack: c.query.Get("stack")})
}

func (c *call) pull(ctx context.Context, _ none) (object, error) {
	state, err := c.queriedState(ctx)
	if err != nil {
		return "", err
	}
	version, err := c.number("version", 0, math.MaxInt)
	if err != nil {
		return "", err
	}
	key, err := state.Pull(ctx, version)
	return object(key), err
}

func (c *call) history(ctx context.Context, _ none) (StateHistory, error) {
	state, err := c.queriedState(ctx)
	if err != nil {
		return StateHistory{}, err
	}
	head, versions, err := state.History(ctx)
	out := StateHistory{Versions: each(text.First(versions, maxVersions), viewVersion), Lock: viewLock(head.Holder()), LeftInClear: state.LeftInClear(ctx, head, versions)}
	for i, v := range out.Versions {
		out.Versions[i].Purged = v.Version <= head.Purged
	}
	return out, err
}

func (c *call) upload(ctx context.Context, in StateRef) (StateUpload, error) {
	state, err := c.state(ctx, in)
	if err != nil {
		return StateUpload{}, err
	}
	upload, link, err := state.Upload(ctx)
	return StateUpload{Upload: upload, URL: link}, err
}

func (c *call) push(ctx context.Context, in StatePush) (StateVersion, error) {
	state, err := c.state(ctx, in.StateRef)
	if err != nil {
		return StateVersion{}, err
	}
	version, err := state.Push(ctx, in.Upload, in.Force)
	return viewVersion(version), err
}

func (c *call) unlock(ctx context.Context, in StateUnlock) (Unlocked, error) {
	state, err := c.state(ctx, in.StateRef)
	if err != nil {
		return Unlocked{}, err
	}
	lock, err := state.Unlock(ctx, in.ID)
	return Unlocked{Lock: viewLock(lock)}, err
}

func viewVersion(v state.Version) StateVersion {
	if v.Actor != "" {
		v.Command = cmp.Or(v.Command, "push")
	}
	return StateVersion{Version: v.Number, Serial: v.Serial, Lineage: v.Lineage, Created: v.Created, Run: v.Run, Actor: v.Actor, Command: v.Command}
}

func viewLock(lock *job.LockHolder) *StateLock {
	if lock == nil {
		return nil
	}
	return &StateLock{ID: lock.ID, Run: lock.Run, Since: lock.Since}
}
