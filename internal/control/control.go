// Package control has what people ask of runs: submit, decide, cancel, retry,
// freeze and signal. Each checks the actor, commits with its audit entry, and then wakes.
package control

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/variables"
)

// Control serves one deployment.
type Control struct {
	DB     *records.DB
	Access *access.Authorizer
	Steps  *steps.Steps
	// Rehash has a repository's secrets hashed again by whoever can read them. It may be nil.
	Rehash func(ctx context.Context, repository string) error

	// form is set by Forms.Once.
	form *sending
	// paths has the knownPaths of each repository.
	paths *sync.Map
}

// New gives a deployment its control and its steps.
func New(db *records.DB, rules *access.Authorizer, machine steps.Machine) *Control {
	return &Control{DB: db, Access: rules, Steps: &steps.Steps{DB: db, Access: rules, Machine: machine}, paths: &sync.Map{}}
}

// ResolveRepository checks a repository's name, and that it is not held. An empty one means the only one with stacks.
func (c *Control) ResolveRepository(ctx context.Context, actor access.Actor, name string) (string, error) {
	name, err := c.findRepository(ctx, actor, name)
	if err != nil {
		return "", err
	}
	return name, c.DB.Held(ctx, name)
}

func (c *Control) findRepository(ctx context.Context, actor access.Actor, name string) (string, error) {
	names := c.Access.Repositories(actor)
	if actor.Local {
		locals, err := c.DB.Locals(ctx)
		if err != nil {
			return "", err
		}
		for _, local := range locals {
			names = append(names, local.Name)
		}
	}
	modulesOnly := func(name string) bool { return c.Access.RequireStacks(name) != nil }
	if withStacks := slices.DeleteFunc(slices.Clone(names), modulesOnly); name == "" && len(withStacks) > 0 {
		names = withStacks
	}
	switch {
	case slices.Contains(names, name):
		return name, nil
	case len(names) == 0 && actor.Local:
		return "", access.Refuse(access.NotFound, "no repository has had a run yet: run this inside one, or give --repo")
	case len(names) == 0 && c.Access.Config != nil && len(c.Access.Config.Repositories) > 0:
		return "", access.Refuse(access.Forbidden, "%s has no role in any repository", actor.Name)
	case len(names) == 0:
		return "", access.Refuse(access.NotFound, "the deployment has no repository: add one to deployment.yaml")
	case name != "":
		return "", access.Refuse(access.NotFound, "unknown repository %q: there is %s", name, strings.Join(names, ", "))
	case len(names) > 1:
		return "", access.Refuse(access.Invalid, "say which repository: there is %s", strings.Join(names, ", "))
	}
	return names[0], nil
}

// ResolveRepositories returns the named repository or, with no name, all that the actor sees.
func (c *Control) ResolveRepositories(ctx context.Context, actor access.Actor, name string) ([]string, error) {
	if names := c.Access.Repositories(actor); name == "" && len(names) > 0 {
		return names, nil
	}
	name, err := c.ResolveRepository(ctx, actor, name)
	return []string{name}, err
}

// Standings is for a person, who may just have rotated a secret.
func (c *Control) Standings(ctx context.Context, repository string, ledgers []run.Ledger) (map[string]run.Standing, error) {
	if c.Rehash != nil {
		if err := c.Rehash(ctx, repository); err != nil {
			c.DB.Logger().Warn("the stacks' variables are as they were last seen", "repository", repository, "error", err)
		}
	}
	return variables.Hasher{DB: c.DB, Access: c.Access}.Standings(ctx, repository, ledgers)
}

// Drift returns the deployment's drift, with the power to start its runs.
func (c *Control) Drift() drift.Starter {
	return drift.Starter{Tracker: drift.Tracker{DB: c.DB, Access: c.Access}, Runs: c}
}

func (c *Control) reconcile(ctx context.Context, stacks []run.Stack) error {
	return store.Each(stacks, func(s run.Stack) error { return c.Steps.Reconcile(ctx, s.Ref) })
}
