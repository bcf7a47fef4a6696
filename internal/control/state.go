package control

import (
	"cmp"
	"context"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/state"
)

// State opens a stack's kept state for an admin.
func (c *Control) State(ctx context.Context, actor access.Actor, repository, name string) (*state.Handle, error) {
	repository, err := c.ResolveRepository(ctx, actor, repository)
	if err != nil {
		return nil, err
	}
	return state.Store{DB: c.DB}.Open(ctx, c.Access, actor, repository, name)
}

// MoveState is for an admin of both stacks. It reports whether the state has yet to be migrated.
func (c *Control) MoveState(ctx context.Context, actor access.Actor, repository, from, to string, swap bool) (migrate bool, err error) {
	if repository, err = c.ResolveRepository(ctx, actor, repository); err != nil {
		return false, err
	}
	old, oldErr := c.State(ctx, actor, repository, from)
	heir, heirErr := c.State(ctx, actor, repository, to)
	ledgers, err := c.DB.NamedLedgers(ctx, repository, stack.CleanNames([]string{from, to}))
	if err := cmp.Or(oldErr, heirErr, err); err != nil {
		return false, err
	}
	migrate, err = old.Move(ctx, heir, swap)
	for _, ledger := range ledgers {
		if err == nil && ledger.Owner != (run.Ref{}) {
			err = c.Steps.Reconcile(ctx, ledger.Owner)
		}
	}
	return migrate, err
}

// DismissState says that the other states which blocked a stack in that run are not its own.
func (c *Control) DismissState(ctx context.Context, actor access.Actor, id, name string) (run.Stack, error) {
	_, stacks, err := c.Open(ctx, actor, id, []string{name})
	if err != nil {
		return run.Stack{}, err
	}
	kept, err := c.State(ctx, actor, stacks[0].Repository, stacks[0].Name())
	if err != nil {
		return run.Stack{}, err
	}
	return stacks[0], kept.Dismiss(ctx, stacks[0])
}
