package api

import (
	"context"
	"net/url"

	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

// Lift is what lifting a freeze would do.
type Lift struct {
	Freeze RunFreeze `json:"freeze"`
	// Releases has the approved plans that no other freeze holds, those that destroy most first.
	Releases []Release `json:"releases"`
	// Hidden counts further such plans, of stacks on which the caller has no role.
	Hidden int `json:"hidden,omitempty"`
	// Key names all of those plans.
	Key string `json:"key"`
}

// Release is an approved plan that is applied once a freeze is lifted.
type Release struct {
	Run       string      `json:"run"`
	Path      string      `json:"path"`
	Digest    string      `json:"digest"`
	Counts    plan.Counts `json:"counts"`
	Approvers []string    `json:"approvers,omitempty"`
}

// Lift says what Unfreeze would release, and changes nothing.
func (c *Client) Lift(ctx context.Context, request Freeze) (Lift, error) {
	return get[Lift](ctx, c, "/freezes/lift", url.Values{"repository": {request.Repository}, "pattern": {request.Pattern}, "by": {request.By}})
}

func overview(c *call) control.Overview { return control.As(c.Control, c.actor) }

func listFreezes(c *call, ctx context.Context, _ none) (Freezes, error) {
	freezes, err := c.Control.Freezes(ctx, c.actor)
	return Freezes{Freezes: each(freezes, func(f run.Freeze) RunFreeze { return RunFreeze(f) })}, err
}

func freeze(c *call, ctx context.Context, in Freeze) (Freezes, error) {
	if err := c.Control.Freeze(ctx, c.actor, in.Repository, in.Pattern, in.Reason); err != nil {
		return Freezes{}, err
	}
	return listFreezes(c, ctx, none{})
}

func showLift(c *call, ctx context.Context, _ none) (Lift, error) {
	lift, err := overview(c).Lift(ctx, c.query.Get("repository"), c.query.Get("pattern"), c.query.Get("by"))
	return Lift{Freeze: RunFreeze(lift.Freeze), Releases: each(lift.Releases, release), Hidden: lift.Hidden, Key: lift.Key}, err
}

func release(s run.Stack) Release {
	return Release{Run: s.Run, Path: s.Name(), Digest: s.Plan.Digest, Counts: s.Plan.Facts.Counts, Approvers: s.Gate.Approvers()}
}

func unfreeze(c *call, ctx context.Context, in Freeze) (Freezes, error) {
	lift, err := overview(c).Lift(ctx, in.Repository, in.Pattern, in.By)
	if err == nil && in.Key != "" {
		err = lift.Confirm(in.Key)
	}
	if err == nil {
		err = c.Control.Unfreeze(ctx, c.actor, in.Repository, in.Pattern, in.By, in.Reason)
	}
	if err != nil {
		return Freezes{}, err
	}
	out, err := listFreezes(c, ctx, none{})
	out.Released = each(lift.Releases, release)
	return out, err
}
