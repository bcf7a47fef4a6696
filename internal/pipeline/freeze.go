package pipeline

import (
	"context"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

var freezesKey = store.Key{Partition: "freezes", Sort: "all"}

const maxFreezes = 100

func (p *Pipeline) freezes(ctx context.Context) ([]run.Freeze, error) {
	return store.GetOrZero[[]run.Freeze](ctx, p.Records, freezesKey)
}

// Freezes lists the freezes of the repositories that the actor may see.
func (p *Pipeline) Freezes(ctx context.Context, actor Actor) ([]run.Freeze, error) {
	freezes, err := p.freezes(ctx)
	return slices.DeleteFunc(freezes, func(f run.Freeze) bool { return !p.sees(actor, f.Repository) }), err
}

func (p *Pipeline) freezeOf(ctx context.Context, actor Actor, repository, pattern string) (run.Freeze, error) {
	repository, err := p.ResolveRepository(ctx, actor, repository)
	if err != nil {
		return run.Freeze{}, err
	}
	if pattern = strings.TrimSpace(pattern); pattern == "" {
		pattern = "**"
	}
	if pattern = stack.CleanName(pattern); !doublestar.ValidatePattern(pattern) || len(pattern) > 1000 {
		return run.Freeze{}, Refuse(Invalid, "%q is not a pattern such as envs/*/prod", pattern)
	}
	return run.Freeze{Repository: repository, Pattern: pattern, Actor: actor.Name, Since: p.Now()}, p.require(actor, deployment.Approver, repository, "")
}

// Freeze holds the applies that match and have not begun. Stopping is the safe
// side in an incident, so any of the repository's approvers may freeze any path.
func (p *Pipeline) Freeze(ctx context.Context, actor Actor, repository, pattern, reason string) error {
	freeze, err := p.freezeOf(ctx, actor, repository, pattern)
	if err != nil {
		return err
	}
	if freeze.Reason = strings.TrimSpace(reason); freeze.Reason == "" || len(reason) > maxComment {
		return Refuse(Invalid, "a freeze needs a reason, of at most %d bytes", maxComment)
	}
	if err := p.Record(ctx, actor, run.Event{Action: "freeze", Repository: freeze.Repository, Stack: freeze.Pattern, Detail: freeze.Reason}); err != nil {
		return err
	}
	_, err = store.Upsert(ctx, p.Records, freezesKey, func(freezes *[]run.Freeze) error {
		*freezes = slices.DeleteFunc(*freezes, func(f run.Freeze) bool { return samePaths(f, freeze) && f.Actor == actor.Name })
		if *freezes = append(*freezes, freeze); len(*freezes) > maxFreezes {
			return Refuse(Conflict, "there are already %d freezes: lift some", maxFreezes)
		}
		return nil
	})
	return err
}

func samePaths(a, b run.Freeze) bool { return a.Repository == b.Repository && a.Pattern == b.Pattern }

// Unfreeze lifts the freezes with that very pattern. Only an admin lifts someone else's.
func (p *Pipeline) Unfreeze(ctx context.Context, actor Actor, repository, pattern, reason string) error {
	lifted, err := p.freezeOf(ctx, actor, repository, pattern)
	if err != nil {
		return err
	}
	check := func(freezes []run.Freeze) error {
		var others []string
		found := false
		for _, f := range freezes {
			switch {
			case samePaths(f, lifted) && f.Actor != actor.Name && !actor.Admin:
				return Refuse(Forbidden, "only %s, who froze %s, or an admin may lift it", f.Actor, f.Pattern)
			case samePaths(f, lifted):
				found = true
			case f.Repository == lifted.Repository:
				others = append(others, f.Pattern)
			}
		}
		if !found && len(others) > 0 {
			return Refuse(NotFound, "no freeze has the pattern %s: there is %s", lifted.Pattern, strings.Join(others, ", "))
		} else if !found {
			return Refuse(NotFound, "nothing is frozen")
		}
		return nil
	}
	freezes, err := p.freezes(ctx)
	if err == nil {
		err = check(freezes)
	}
	if err == nil {
		err = p.Record(ctx, actor, run.Event{Action: "unfreeze", Repository: lifted.Repository, Stack: lifted.Pattern, Detail: text.Cut(reason, maxComment)})
	}
	if err != nil {
		return err
	}
	_, err = store.Update(ctx, p.Records, freezesKey, func(freezes *[]run.Freeze) error {
		if err := check(*freezes); err != nil {
			return err
		}
		*freezes = slices.DeleteFunc(*freezes, func(f run.Freeze) bool { return samePaths(f, lifted) })
		return nil
	})
	if err != nil {
		return err
	}
	runs, err := p.Runs(ctx, Filter{Repository: lifted.Repository, Open: true})
	if err != nil {
		return err
	}
	return each(runs, func(r run.Run) error { return p.pokeAll(ctx, r) })
}
