package control

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

const maxFreezes = 100

// Freezes lists those that the actor may see, oldest first.
func (c *Control) Freezes(ctx context.Context, actor access.Actor) (seen []run.Freeze, _ error) {
	freezes, err := c.DB.Freezes(ctx)
	for repository, some := range lo.GroupBy(freezes, func(f run.Freeze) string { return f.Repository }) {
		if !c.Access.Sees(actor, repository, "") {
			continue
		}
		scope, err := As(c, actor).Scope(ctx, repository)
		if err != nil {
			return nil, err
		}
		seen = append(seen, scope.Freezes(some)...)
	}
	slices.SortStableFunc(seen, func(a, b run.Freeze) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Repository, b.Repository))
	})
	return seen, err
}

// announceFreeze brings the comments and messages of a repository's open deploys up to date.
// It returns no error, which would say that the freeze or its lifting had failed.
func announceFreeze(ctx context.Context, c *Control, repository string) {
	open, err := c.DB.Unended(ctx, repository, run.Deploy)
	err = cmp.Or(err, store.Each(open, func(r run.Run) error {
		return c.DB.Transact(ctx, func(tx records.Tx) error { c.Steps.Announce(tx, r); return nil })
	}))
	if err != nil {
		c.DB.Logger().Warn("comments and messages are behind on a freeze", "repository", repository, "error", err)
	}
}

func (c *Control) freezeOf(ctx context.Context, actor access.Actor, repository, pattern string) (run.Freeze, error) {
	repository, err := c.ResolveRepository(ctx, actor, repository)
	if err != nil {
		return run.Freeze{}, err
	}
	if pattern = strings.TrimSpace(pattern); pattern == "" {
		pattern = "**"
	}
	if pattern = stack.CleanName(pattern); !doublestar.ValidatePattern(pattern) || len(pattern) > 1000 {
		return run.Freeze{}, access.Refuse(access.Invalid, "%q is not a pattern such as envs/*/prod", pattern)
	}
	return run.Freeze{Repository: repository, Pattern: pattern, Actor: actor.Name, Since: c.DB.Now()}, c.Access.Require(actor, deployment.Approver, repository, "")
}

// Freeze holds the applies that match and have not begun. Stopping is the safe
// side in an incident, so any of the repository's approvers may freeze any path.
func (c *Control) Freeze(ctx context.Context, actor access.Actor, repository, pattern, reason string) error {
	freeze, err := c.freezeOf(ctx, actor, repository, pattern)
	if err != nil {
		return err
	}
	if freeze.Reason = strings.TrimSpace(reason); freeze.Reason == "" || len(reason) > maxComment {
		return access.Refuse(access.Invalid, "a freeze needs a reason, of at most %d bytes", maxComment)
	}
	err = c.DB.Transact(ctx, func(tx records.Tx) error {
		freezes, err := tx.FreezesOf(ctx, freeze.Repository)
		own, renews := lo.Find(freezes, func(f run.Freeze) bool { return f.Pattern == freeze.Pattern && f.Actor == actor.Name })
		if renews && own.Reason == freeze.Reason {
			return err
		}
		if len(freezes) >= maxFreezes && !renews {
			return access.Refuse(access.Conflict, "there are already %d freezes: lift some", maxFreezes)
		}
		tx.Audit(actor, audit.Event{Action: "freeze", Repository: freeze.Repository, Stack: freeze.Pattern, Detail: freeze.Reason})
		return cmp.Or(err, tx.SetFreeze(ctx, freeze, true))
	})
	if err == nil {
		announceFreeze(ctx, c, freeze.Repository)
	}
	return err
}

// Unfreeze lifts one freeze with that very pattern: the one that by made, or else
// the actor's own, or else the only one. Only an admin lifts someone else's.
func (c *Control) Unfreeze(ctx context.Context, actor access.Actor, repository, pattern, by, reason string) error {
	asked, err := c.freezeOf(ctx, actor, repository, pattern)
	if err != nil {
		return err
	}
	scope, err := As(c, actor).Scope(ctx, asked.Repository)
	if err != nil {
		return err
	}
	err = c.DB.Transact(ctx, func(tx records.Tx) error {
		freezes, err := tx.FreezesOf(ctx, asked.Repository)
		if err != nil {
			return err
		}
		lifted, err := chooseFreeze(scope.Freezes(freezes), actor, asked.Pattern, by)
		if err != nil {
			return err
		}
		event := audit.Event{Action: "unfreeze", Repository: lifted.Repository, Stack: lifted.Pattern, Detail: text.Cut(reason, maxComment)}
		if lifted.Actor != actor.Name {
			event.Detail = strings.TrimSuffix("the freeze by "+lifted.Actor+": "+event.Detail, ": ")
		}
		tx.Audit(actor, event)
		return tx.SetFreeze(ctx, lifted, false)
	})
	if err != nil {
		return err
	}
	open, err := c.DB.OpenStacks(ctx, asked.Repository)
	err = cmp.Or(err, c.reconcile(ctx, open))
	announceFreeze(ctx, c, asked.Repository)
	return err
}

func chooseFreeze(freezes []run.Freeze, actor access.Actor, pattern, by string) (none run.Freeze, _ error) {
	var same []run.Freeze
	var owners, patterns []string
	for _, f := range freezes {
		if patterns = append(patterns, f.Pattern); f.Pattern == pattern {
			same, owners = append(same, f), append(owners, f.Actor)
		}
	}
	i := slices.IndexFunc(owners, func(owner string) bool { return strings.EqualFold(owner, cmp.Or(by, actor.Name)) })
	if i < 0 && by == "" && len(same) == 1 {
		i = 0
	}
	switch {
	case len(freezes) == 0:
		return none, access.Refuse(access.NotFound, "nothing is frozen")
	case len(same) == 0:
		return none, access.Refuse(access.NotFound, "no freeze has the pattern %s: there is %s", pattern, strings.Join(lo.Uniq(patterns), ", "))
	case i < 0 && by != "":
		return none, access.Refuse(access.NotFound, "%s is frozen by %s, and not by %s", pattern, strings.Join(owners, " and "), by)
	case i < 0 && actor.Admin:
		return none, access.Refuse(access.Conflict, "%s is frozen by %s: say whose freeze to lift with --by", pattern, strings.Join(owners, " and "))
	case i < 0:
		return none, access.Refuse(access.Forbidden, "only %s, who froze %s, or an admin may lift it", strings.Join(owners, " or "), pattern)
	case owners[i] != actor.Name && !actor.Admin:
		return none, access.Refuse(access.Forbidden, "only %s, who froze %s, or an admin may lift it", owners[i], pattern)
	}
	return same[i], nil
}
