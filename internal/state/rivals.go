package state

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
)

// Kept returns a repository's states that have been written, by id.
func (k Store) Kept(ctx context.Context, repository string) (map[string]run.KeptState, error) {
	heads, err := k.Heads(ctx, repository)
	states := map[string]run.KeptState{}
	for _, head := range heads {
		if v := head.Current; v.Number > 0 {
			states[head.State] = run.KeptState{StateHeader: v.header(), Version: v.Number, Object: v.Object}
		}
	}
	return states, err
}

// Live is a kept state that its stack still uses.
type Live struct {
	run.Ledger
	run.KeptState
	Home run.Home
}

// Live lists the kept states that have been neither destroyed nor left behind for a backend.
func (k Store) Live(ctx context.Context, repository string) ([]Live, error) {
	ledgers, err := k.DB.Ledgers(ctx, repository)
	if err != nil {
		return nil, err
	}
	return k.liveAmong(ctx, repository, ledgers)
}

func (k Store) liveAmong(ctx context.Context, repository string, ledgers []run.Ledger) ([]Live, error) {
	states, err := k.Kept(ctx, repository)
	if err != nil || len(states) == 0 {
		return nil, err
	}
	homes, err := k.DB.Homes(ctx, repository)
	if err != nil {
		return nil, err
	}
	var live []Live
	for _, l := range ledgers {
		id := l.StateID(l.Name)
		home := homes[id].Or(l)
		if states[id].Version > 0 && !l.Emptied(home) && (home.Place == "" || home.Place == run.PlaceKept) {
			live = append(live, Live{l, states[id], home})
		}
	}
	return live, nil
}

// Stateful lists the directories that have, or may have, a state. ledgers are all of the repository's.
func (k Store) Stateful(ctx context.Context, repository string, ledgers []run.Ledger) (dirs stack.Stateful, _ error) {
	// An @ can be part of a directory's name.
	dirsOf := func(name string) []string {
		dir, _ := stack.SplitName(name)
		return []string{dir, name}
	}
	live, err := k.liveAmong(ctx, repository, ledgers)
	for _, l := range live {
		dirs.Kept = append(dirs.Kept, dirsOf(l.Name)...)
	}
	for _, l := range ledgers {
		if l.Last != nil {
			dirs.Known = append(dirs.Known, dirsOf(l.Name)...)
		}
	}
	return stack.Stateful{Kept: lo.Uniq(dirs.Kept), Known: lo.Uniq(dirs.Known)}, err
}

// Knows reports whether any version of a state had that header.
func (k Store) Knows(ctx context.Context, id ID, header plan.StateHeader) (bool, error) {
	_, versions, err := k.History(ctx, id)
	return slices.ContainsFunc(versions, func(v Version) bool { return v.header() == header }), err
}

// ErroredMark marks the state that a home's unfinished apply could not write, or is nil.
// The job's own word is not asked for: its runner may have died after the upload.
func (k Store) ErroredMark(ctx context.Context, home run.Home) (*plan.StateMark, error) {
	if home.Unfinished.Run == "" {
		return nil, nil
	}
	raw, err := store.Read(ctx, k.DB.Objects, home.Unfinished.ErroredKey())
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return new(plan.MarkOf(raw)), err
}
