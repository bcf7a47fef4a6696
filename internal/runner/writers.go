package runner

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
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
	case len(since) == 0 || since[0] == head:
		// Nothing says where this change began.
		all, err := repo.AddressesOf(ctx, head)
		return job.Writers{All: all}, err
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
	byFile, byStack := map[string][]git.Commit{}, map[string][]string{}
	for _, commit := range commits {
		for _, file := range commit.Files {
			byFile[file] = append(byFile[file], commit)
		}
	}
	for _, change := range compared.Changes {
		if len(change.Because) > 0 && lo.EveryBy(change.Because, func(file string) bool { return len(byFile[file]) > 0 }) {
			byStack[change.Name] = addresses(lo.FlatMap(change.Because, func(file string, _ int) []git.Commit { return byFile[file] }))
		}
	}
	return byStack
}

func addresses(commits []git.Commit) []string {
	return lo.Uniq(lo.FlatMap(commits, func(c git.Commit, _ int) []string { return c.Addresses }))
}
