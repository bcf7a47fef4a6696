package control

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/run"
)

// Lift is what lifting a freeze would do.
type Lift struct {
	Freeze run.Freeze
	// Releases has the approved plans that no other freeze holds, those that destroy most first.
	// Hidden counts the ones left out, since the actor has no role on their stacks.
	Releases []run.Stack
	Hidden   int
	// Key names all of those plans.
	Key string
}

// Lift describes the Unfreeze with the same arguments, and refuses what that would refuse.
func (o Overview) Lift(ctx context.Context, repository, pattern, by string) (lift Lift, _ error) {
	c := o.Control
	asked, err := c.freezeOf(ctx, o.Actor, repository, pattern)
	if err != nil {
		return lift, err
	}
	freezes, err := c.DB.FreezesOf(ctx, asked.Repository)
	if err != nil {
		return lift, err
	}
	scope, err := o.Scope(ctx, asked.Repository)
	if err != nil {
		return lift, err
	}
	if lift.Freeze, err = chooseFreeze(scope.Freezes(freezes), o.Actor, asked.Pattern, by); err != nil {
		return lift, err
	}
	others := slices.DeleteFunc(freezes, func(f run.Freeze) bool { return f.Pattern == lift.Freeze.Pattern && f.Actor == lift.Freeze.Actor })
	open, err := c.DB.OpenStacks(ctx, asked.Repository)
	hash := sha256.New()
	for _, s := range open {
		if !run.AwaitsApply(s) || s.CanceledBy != "" || !lift.Freeze.Holds(s.Name()) || s.Frozen(others) != nil {
			continue
		}
		fmt.Fprintln(hash, s.Ref, s.Plan.Digest)
		if scope.Sees(s.Name()) {
			lift.Releases = append(lift.Releases, scope.Stack(s))
		} else {
			lift.Hidden++
		}
	}
	if len(lift.Releases)+lift.Hidden > 0 {
		lift.Key = fmt.Sprintf("%.12x", hash.Sum(nil))
	} else {
		lift.Key = releasesNothing
	}
	slices.SortStableFunc(lift.Releases, func(a, b run.Stack) int { return b.Plan.Facts.Counts.Destroy - a.Plan.Facts.Counts.Destroy })
	return lift, err
}

const releasesNothing = "nothing"

// Confirm refuses someone who was shown other plans than the lift would now release.
func (l Lift) Confirm(key string) error {
	if key == l.Key || l.Key == releasesNothing {
		return nil
	}
	return access.Refuse(access.Conflict, "nothing was lifted: the freeze now holds other plans than were listed, so look again")
}
