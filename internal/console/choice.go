package console

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
)

// choice is a drop-down list. Any is the text of its empty option, if it has one.
type choice struct {
	Name, Any, Chosen string
	Options           []string
}

func choose[T ~string](v *visit, name, anyText string, options ...T) choice {
	c := choice{Name: name, Any: anyText, Chosen: v.param(name)}
	c.Options = lo.Map(options, func(option T, _ int) string { return string(option) })
	return c
}

// check refuses what is no option, since the browser would show the first in its place.
func (c choice) check() error {
	if c.Chosen == "" || slices.Contains(c.Options, c.Chosen) {
		return nil
	}
	return access.Refuse(access.Invalid, "unknown %s %q: use one of %s", c.Name, c.Chosen, c.Options)
}

// withStacks lists the repositories that can have stacks, and in which the actor has the role.
func withStacks(v *visit, role deployment.Role) []string {
	return slices.DeleteFunc(v.repositories(role), func(name string) bool { return v.Access.RequireStacks(name) != nil })
}

// chooseRepository takes the address's repository, or else the first that is offered, if any is.
// It never puts another in the place of the one that was asked for.
func chooseRepository(v *visit, role deployment.Role) (choice, error) {
	c := choose(v, "repository", "", withStacks(v, role)...)
	if c.Chosen = cmp.Or(c.Chosen, lo.FirstOrEmpty(c.Options)); c.Chosen == "" {
		return c, nil
	}
	_, err := v.Control.ResolveRepository(v.ctx, v.actor, c.Chosen)
	return c, cmp.Or(err, v.Access.RequireStacks(c.Chosen), v.Access.Require(v.actor, role, c.Chosen, ""))
}

// mayRun says whether to offer a run in the repository or, without one, in any.
func mayRun(v *visit, repository string) bool {
	return slices.ContainsFunc(withStacks(v, deployment.Planner), func(name string) bool { return repository == "" || name == repository })
}
