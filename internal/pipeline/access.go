package pipeline

import (
	"context"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
)

// Actor is someone whose identity has been established.
type Actor struct {
	Name  string
	Teams []string
	// Admin may read and change kept state, and read the audit trail.
	Admin bool
	// Local is someone who has opened the data directory itself. Only they
	// see local runs, which read their files and use their credentials.
	Local bool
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

// LocalRepository is a working copy that has had local runs.
type LocalRepository struct {
	Name   string   `json:"name"`
	Dirs   []string `json:"dirs"`
	Origin string   `json:"origin,omitempty"`
	// Commits are some that it has had, by which it is known after a move.
	Commits []string `json:"commits,omitempty"`
}

// LocalRepositories is the record that lists them.
var LocalRepositories = store.Key{Partition: "local", Sort: "repositories"}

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
			names = append(names, repository.Name)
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
	case len(names) == 0:
		return "", Refuse(NotFound, "the deployment has no repository: add one to deployment.yaml")
	case name != "":
		return "", Refuse(NotFound, "unknown repository %q: there is %s", name, strings.Join(names, ", "))
	case len(names) > 1:
		return "", Refuse(Invalid, "say which repository: there is %s", strings.Join(names, ", "))
	}
	return names[0], nil
}

// Open returns a run that the actor may see, with the named stacks or all of them.
func (p *Pipeline) Open(ctx context.Context, actor Actor, id string, names []string) (run.Run, []run.Stack, error) {
	r, err := p.Run(ctx, id)
	if err != nil {
		return r, nil, err
	}
	if r.Local() && !actor.Local {
		return run.Run{}, nil, Refuse(NotFound, "there is no run %q: `stepform runs` lists them", id)
	}
	if len(names) == 0 {
		stacks, err := p.Stacks(ctx, r)
		return r, stacks, err
	}
	stacks, err := p.named(ctx, r, names)
	return r, stacks, err
}

func (p *Pipeline) named(ctx context.Context, r run.Run, names []string) ([]run.Stack, error) {
	all, err := p.Stacks(ctx, r)
	if err != nil {
		return nil, err
	}
	var stacks []run.Stack
	for _, name := range names {
		name = stack.CleanName(name)
		// A run's stacks are in the order of their names.
		i, found := slices.BinarySearchFunc(all, name, func(s run.Stack, name string) int { return strings.Compare(s.Name(), name) })
		if !found {
			return nil, Refuse(NotFound, "run %s has no stack %q: `stepform show %s` lists them", r.ID, name, r.ID)
		}
		stacks = append(stacks, all[i])
	}
	return stacks, nil
}

// Filter narrows a list of runs.
type Filter struct {
	Repository string
	Open       bool
	HideLocal  bool
	Before     string
	// Limit is the most runs to return. Zero means all.
	Limit int
}

// Runs lists runs, newest first.
func (p *Pipeline) Runs(ctx context.Context, f Filter) ([]run.Run, error) {
	const page = 100
	query := store.Query{Partition: allRuns, After: f.Before, Descending: true, Limit: page}
	var runs []run.Run
	for {
		found, last, err := p.pageOfRuns(ctx, query, f.Open)
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			if f.Repository != "" && f.Repository != r.Request.Repository || f.HideLocal && r.Local() || f.Open && r.Status.Ended() {
				continue
			}
			if runs = append(runs, r); len(runs) == f.Limit {
				return runs, nil
			}
		}
		if query.After = last; last == "" {
			return runs, nil
		}
	}
}

// pageOfRuns also returns the id at which the next page starts, if there may be one.
func (p *Pipeline) pageOfRuns(ctx context.Context, query store.Query, open bool) ([]run.Run, string, error) {
	if !open {
		runs, err := store.List[run.Run](ctx, p.Records, query)
		if len(runs) < query.Limit {
			return runs, "", err
		}
		return runs, runs[len(runs)-1].ID, err
	}
	query.Partition, query.Limit = openRuns, 0
	ids, err := store.List[string](ctx, p.Records, query)
	var runs []run.Run
	for _, id := range ids {
		r, err := store.GetOrZero[run.Run](ctx, p.Records, runKey(id))
		if err != nil {
			return nil, "", err
		}
		if r.ID != "" {
			runs = append(runs, r)
		}
	}
	return runs, "", err
}
