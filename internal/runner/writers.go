package runner

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// writers reads whom the commits behind a deploy or a pull request's preview name.
// base is what the pull request is merged into.
func (c checkoutJob) writers(ctx context.Context, repo *git.Repo, base, head string) (job.Writers, error) {
	switch since := c.Source.Since; {
	case c.Source.Merge != "":
		commits, err := repo.Commits(ctx, base, c.Source.Merge)
		return job.Writers{All: addresses(commits)}, err
	case !c.Source.Deploy:
		return job.Writers{}, nil
	case len(lo.Without(since, head)) == 0:
		return c.firstWriters(ctx, repo, head)
	case since[0] == head:
		commits, err := repo.Latest(ctx, head, 1)
		return job.Writers{All: addresses(commits)}, err
	}
	base, err := lastDeployed(ctx, repo, c.Source.Since)
	if err != nil {
		return job.Writers{}, err
	}
	commits, err := repo.Commits(ctx, base, head)
	if err == nil && len(commits) == 0 && base != "" {
		// The branch was rewound, so the plans undo the commits that it has lost.
		commits, err = repo.Commits(ctx, head, base)
	}
	writers := job.Writers{All: addresses(commits)}
	if err == nil && base != "" && slices.ContainsFunc(commits, func(c git.Commit) bool { return len(c.Addresses) < len(writers.All) }) {
		writers.Stacks = c.writersByStack(ctx, repo, base, head, commits)
	}
	return writers, err
}

// firstCommits is how far back a repository's first deploy looks.
const firstCommits = 200

// firstWriters goes by each stack's history, since nothing says where the change began. A stack with a
// backend of its own may have been applied for years, and all its writers would leave nobody to approve.
func (c checkoutJob) firstWriters(ctx context.Context, repo *git.Repo, head string) (job.Writers, error) {
	commits, err := repo.Latest(ctx, head, firstCommits)
	if err != nil {
		return job.Writers{}, err
	}
	added, err := c.outside().Additions(ctx, repo, head)
	if err != nil {
		return job.Writers{All: addresses(commits)}, nil //nolint:nilerr // The survey says what is wrong.
	}
	specs := lo.KeyBy(added.Head.Stacks, func(s stack.Stack) string { return s.Name })
	configuring := lo.Filter(text.First(commits, 1), func(c git.Commit, _ int) bool { return slices.Contains(c.Files, stack.ConfigFile) })
	writers, history := job.Writers{Stacks: map[string][]string{}}, newHistory(commits)
	for _, change := range added.Changes {
		own := history.of(change.Because)
		if !specs[change.Name].State.Kept {
			own = text.First(own, 1)
		}
		writers.Stacks[change.Name] = addresses(slices.Concat(configuring, own))
	}
	return writers, nil
}

// history finds the commits that change some files.
type history struct {
	commits []git.Commit
	byFile  map[string][]int
}

func newHistory(commits []git.Commit) history {
	h := history{commits, map[string][]int{}}
	for i, commit := range commits {
		for _, file := range commit.Files {
			h.byFile[file] = append(h.byFile[file], i)
		}
	}
	return h
}

// of keeps the commits' order.
func (h history) of(files []string) []git.Commit {
	found := lo.Uniq(lo.FlatMap(files, func(file string, _ int) []int { return h.byFile[file] }))
	slices.Sort(found)
	return lo.Map(found, func(i, _ int) git.Commit { return h.commits[i] })
}

// lastDeployed returns the first of the commits that a rewriting of history has left, if any.
func lastDeployed(ctx context.Context, repo *git.Repo, commits []string) (string, error) {
	if id, err := repo.FetchRev(ctx, commits[0]); !errors.Is(err, git.ErrUnknownRevision) {
		return id, err
	}
	// The search has fetched all of the branch.
	return lo.FindOrElse(commits[1:], "", func(commit string) bool { return repo.Has(ctx, commit) }), nil
}

// writersByStack gives each changed stack the writers of the files that it reads.
// Where that cannot be told it gives none, and so all of them count.
func (c checkoutJob) writersByStack(ctx context.Context, repo *git.Repo, base, head string, commits []git.Commit) map[string][]string {
	compared, err := c.outside().Affected(ctx, repo, base, head)
	if err != nil {
		return nil
	}
	history, byStack := newHistory(commits), map[string][]string{}
	for _, change := range compared.Changes {
		if len(change.Because) > 0 && lo.EveryBy(change.Because, func(file string) bool { return len(history.byFile[file]) > 0 }) {
			byStack[change.Name] = addresses(history.of(change.Because))
		}
	}
	return byStack
}

func addresses(commits []git.Commit) []string {
	return lo.Uniq(lo.FlatMap(commits, func(c git.Commit, _ int) []string { return c.Addresses }))
}
