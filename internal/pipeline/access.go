package pipeline

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
)

// Actor is someone whose identity has been established.
type Actor struct {
	Name  string
	Teams []string
	// Channel is how they came: cli, api, email, slack or console.
	Channel string
	// Admin has every role everywhere, and may read the audit trail.
	Admin bool
	// Local is someone who has opened the data directory itself. Only they
	// see local runs, which read their files and use their credentials.
	Local bool
}

// Itself is the actor of what the pipeline does unasked.
var Itself = Actor{Name: "stepform", Admin: true}

// Operator is the name of whoever holds the link that a server prints when it
// cannot tell who that is. They could be anyone's second vote, so they have none.
const Operator = "operator"

// Role returns what the actor may do with a stack. An empty repository or
// stack stands for whichever gives the highest role.
func (p *Pipeline) Role(actor Actor, repository, stackName string) deployment.Role {
	switch {
	case !actor.Local && strings.Contains(repository, LocalMark):
		return deployment.NoRole
	case actor.Admin:
		return deployment.Admin
	case p.Config == nil:
		return deployment.NoRole
	}
	return p.Config.RoleOf(actor.Name, actor.Teams, repository, stackName)
}

func (p *Pipeline) sees(actor Actor, repository string) bool {
	return p.Role(actor, repository, "").Includes(deployment.Viewer)
}

// Sees reports whether the actor may read a stack's plans and logs.
func (p *Pipeline) Sees(actor Actor, repository, stackName string) bool {
	return p.Role(actor, repository, stackName).Includes(deployment.Viewer)
}

func (p *Pipeline) require(actor Actor, role deployment.Role, repository, stackName string) error {
	if p.Role(actor, repository, stackName).Includes(role) {
		return nil
	}
	return Refuse(Forbidden, "%s does not have the %s role for %s", actor.Name, role, cmp.Or(stackName, repository))
}

// ActorFor returns the person or admin whom a deployment knows by an email or an IAM ARN.
func ActorFor(config *deployment.Config, emailOrARN string) (Actor, bool) {
	if config == nil {
		return Actor{}, false
	}
	find := config.Person
	if strings.HasPrefix(emailOrARN, "arn:") {
		find = config.PersonByARN
	}
	admin := config.IsAdmin(emailOrARN)
	if person, ok := find(emailOrARN); ok {
		return Actor{Name: person.Email, Teams: person.Teams, Admin: admin || config.IsAdmin(person.Email)}, true
	}
	return Actor{Name: emailOrARN, Admin: true}, admin
}

func (p *Pipeline) deploys(repository string) bool {
	if p.Config == nil {
		return false
	}
	_, ok := p.Config.Repository(repository)
	return ok
}

// ResolveRepository checks a repository's name. An empty one means the only one.
func (p *Pipeline) ResolveRepository(ctx context.Context, actor Actor, name string) (string, error) {
	var names []string
	if p.Config != nil {
		for _, repository := range p.Config.Repositories {
			if p.sees(actor, repository.Name) {
				names = append(names, repository.Name)
			}
		}
	}
	if actor.Local {
		locals, err := store.GetOrZero[[]LocalRepository](ctx, p.Records, LocalRepositories)
		if err != nil {
			return "", err
		}
		for _, local := range locals {
			names = append(names, local.Name)
		}
	}
	switch {
	case slices.Contains(names, name):
		return name, nil
	case len(names) == 0 && actor.Local:
		return "", Refuse(NotFound, "no repository has had a run yet: run this inside one, or give --repo")
	case len(names) == 0 && p.Config != nil && len(p.Config.Repositories) > 0:
		return "", Refuse(Forbidden, "%s has no role in any repository", actor.Name)
	case len(names) == 0:
		return "", Refuse(NotFound, "the deployment has no repository: add one to deployment.yaml")
	case name != "":
		return "", Refuse(NotFound, "unknown repository %q: there is %s", name, strings.Join(names, ", "))
	case len(names) > 1:
		return "", Refuse(Invalid, "say which repository: there is %s", strings.Join(names, ", "))
	}
	return names[0], nil
}

// Open returns a run that the actor may see, with the named stacks. With no
// names it returns all, and the caller shows only those that the actor Sees.
func (p *Pipeline) Open(ctx context.Context, actor Actor, id string, names []string) (run.Run, []run.Stack, error) {
	r, err := p.Run(ctx, id)
	if err != nil {
		return r, nil, err
	}
	if !p.sees(actor, r.Request.Repository) {
		return run.Run{}, nil, Refuse(NotFound, "there is no run %q: `stepform runs` lists them", id)
	}
	if len(names) == 0 {
		stacks, err := p.Stacks(ctx, r)
		return r, stacks, err
	}
	for _, name := range names {
		if err := p.require(actor, deployment.Viewer, r.Request.Repository, stack.CleanName(name)); err != nil {
			return r, nil, err
		}
	}
	stacks, err := p.named(ctx, r, names)
	return r, stacks, err
}

// named finds stacks by bisection, since a run's are in the order of their
// names. Reading each stack's plan in turn then never reads all of them each time.
func (p *Pipeline) named(ctx context.Context, r run.Run, names []string) ([]run.Stack, error) {
	read := func(i int) (run.Stack, error) { return p.Stack(ctx, run.Ref{Run: r.ID, Index: i}) }
	count := 0
	if r.Selected {
		count = r.Stacks
	}
	if count < 50*len(names) {
		all, err := p.Stacks(ctx, r)
		if err != nil {
			return nil, err
		}
		read = func(i int) (run.Stack, error) { return all[i], nil }
	}
	var stacks []run.Stack
	for _, name := range cleanNames(names) {
		var match run.Stack
		var failure error
		_, found := sort.Find(count, func(i int) int {
			s, err := read(i)
			if failure = cmp.Or(failure, err); s.Name() == name {
				match = s
			}
			return strings.Compare(name, s.Name())
		})
		if failure != nil {
			return nil, failure
		} else if !found {
			return nil, Refuse(NotFound, "run %s has no stack %q: `stepform show %s` lists them", r.ID, name, r.ID)
		}
		stacks = append(stacks, match)
	}
	return stacks, nil
}
