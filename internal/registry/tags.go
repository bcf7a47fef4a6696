package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// Problem is why a tag did not become a version.
type Problem struct {
	Module  string `json:"module"`
	Tag     string `json:"tag"`
	Commit  string `json:"commit"`
	Problem string `json:"problem"`
}

// tagProblem lasts as long as the tag with that mark does.
type tagProblem struct {
	Problem
	Mark string `json:"mark"`
}

// mark changes when a tag moves or its module's directory does, and so has it looked at again.
func mark(tags ...job.Tag) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", tags)))
}

// wanted reads a repository's tags by the deployment's declarations, highest version first.
func (r Registry) wanted(repository string, commits map[string]string) (tags []job.Tag) {
	config, names := r.Access.Config, slices.Sorted(maps.Keys(commits))
	for i, entry := range config.Registry {
		if entry.Repository != repository {
			continue
		}
		for _, name := range names {
			if m, version, ok := entry.Tagged(name); ok && (m.Name == entry.Name || config.ModuleEntry(m.Name) == i) {
				tags = append(tags, job.Tag{Name: name, Commit: commits[name], Version: version, Module: m.Name, Directory: m.Directory})
			}
		}
	}
	slices.SortStableFunc(tags, func(a, b job.Tag) int { return compare(b.Version, a.Version) })
	return tags
}

// Pending returns those of a repository's tags, given with their commits, that
// have not been settled. It forgets the ones that are gone.
func (r Registry) Pending(ctx context.Context, repository string, commits map[string]string) ([]job.Tag, error) {
	table, wanted := r.DB.Records, r.wanted(repository, commits)
	// While nothing moves, a poll reads one record, however many tags there are.
	calmKey, all := records.SettledTagsKey(repository), mark(wanted...)
	calm, err := store.GetOrZero[string](ctx, table, calmKey)
	if err != nil || calm == all {
		return nil, err
	}
	if err := store.Remove(ctx, table, calmKey); err != nil {
		return nil, err
	}
	settled, err := store.List[string](ctx, table, records.All(records.SettledTagKey(repository, "")))
	if err != nil {
		return nil, err
	}
	problems, err := r.problems(ctx, repository)
	if err != nil {
		return nil, err
	}
	var pending []job.Tag
	current := map[string]bool{}
	for _, tag := range wanted {
		current[mark(tag)] = true
		if _, done := slices.BinarySearch(settled, mark(tag)); !done {
			pending = append(pending, tag)
		}
	}
	for _, mark := range settled {
		if !current[mark] {
			err = errors.Join(err, store.Remove(ctx, table, records.SettledTagKey(repository, mark)))
		}
	}
	for _, p := range problems {
		if !current[p.Mark] {
			err = errors.Join(err, store.Remove(ctx, table, records.TagProblemKey(repository, p.Module, p.Mark)))
		}
	}
	if err == nil && len(pending) == 0 {
		err = store.Ensure(ctx, table, calmKey, all)
	}
	return pending, err
}

// Settle records that each of the tags has its versions, or its problems.
func (r Registry) Settle(ctx context.Context, repository string, tags []job.Tag) error {
	return store.Each(tags, func(tag job.Tag) error {
		return store.Ensure(ctx, r.DB.Records, records.SettledTagKey(repository, mark(tag)), mark(tag))
	})
}

func (r Registry) problems(ctx context.Context, repository string) ([]tagProblem, error) {
	return store.List[tagProblem](ctx, r.DB.Records, records.All(records.TagProblemKey(repository, "", "")))
}

// PublishTag makes a version of the archive at key, unless the checkout had a
// problem. It returns why there is no such version, which Show then gives too.
func (r Registry) PublishTag(ctx context.Context, repository string, tag job.Tag, found job.TaggedModule, key string) (string, error) {
	name, problem := found.Module, found.Problem
	i := r.Access.Config.ModuleEntry(name)
	if i < 0 {
		return cmp.Or(problem, "deployment.yaml declares no module of that name"), nil
	}
	// The declarations may have changed since the run began, or an earlier one may rule this name.
	m, version, tagged := r.Access.Config.Registry[i].Tagged(tag.Name)
	if _, fits := deployment.Starred(m.Name, name); !tagged || !fits || m.Repository != repository || m.Directory != tag.Directory || version != tag.Version {
		return "deployment.yaml does not publish that module from this tag", nil
	}
	if problem == "" {
		_, err := r.publish(ctx, access.Itself, name, Version{Version: version, Tag: tag.Name, Commit: tag.Commit}, key)
		refusal, refused := errors.AsType[*access.Refusal](err)
		if !refused {
			return "", err
		}
		problem = refusal.Message
	}
	problem = text.Cut(strings.TrimSpace(problem), 1000)
	// A module whose only tag is bad must be listed, or nobody would learn why.
	return problem, errors.Join(
		store.Ensure(ctx, r.DB.Records, records.ModuleKey(name), Summary{Name: name}),
		store.Ensure(ctx, r.DB.Records, records.TagProblemKey(repository, name, mark(tag)), tagProblem{Problem{name, tag.Name, tag.Commit, problem}, mark(tag)}))
}
