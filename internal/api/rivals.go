package api

import (
	"context"

	"github.com/stepform/stepform/internal/text"
)

// StateMove gives the stack To the state of another.
type StateMove struct {
	StateRef
	To string `json:"to"`
	// Swap gives the other stack the state that To has, where one would otherwise be in the way.
	Swap bool `json:"swap,omitempty"`
}

// StateMoved answers a move.
type StateMoved struct {
	// Migrate is true when the state is not yet in the backend that its new stack uses.
	Migrate bool `json:"migrate"`
}

// StateDismissal names a stack that another state has blocked, and the run in which it did.
type StateDismissal struct {
	Run   string `json:"run"`
	Stack string `json:"stack"`
}

// StateDismissed answers a dismissal.
type StateDismissed struct {
	// Dismissed is the reason for which the stack is no longer blocked.
	Dismissed string `json:"dismissed"`
}

func (c *call) moveState(ctx context.Context, in StateMove) (StateMoved, error) {
	migrate, err := c.Control.MoveState(ctx, c.actor, in.Repository, in.Stack, in.To, in.Swap)
	return StateMoved{Migrate: migrate}, err
}

func (c *call) dismissState(ctx context.Context, in StateDismissal) (StateDismissed, error) {
	blocked, err := c.Control.DismissState(ctx, c.actor, in.Run, in.Stack)
	return StateDismissed{Dismissed: text.FirstLine(blocked.Detail)}, err
}

// MoveState gives one stack's state to another.
func (c *Client) MoveState(ctx context.Context, move StateMove) (StateMoved, error) {
	return post[StateMoved](ctx, c, "/state/move", move)
}

// DismissState says that the other state which blocked a stack is not its own.
func (c *Client) DismissState(ctx context.Context, dismissal StateDismissal) (StateDismissed, error) {
	return post[StateDismissed](ctx, c, "/state/dismiss", dismissal)
}
