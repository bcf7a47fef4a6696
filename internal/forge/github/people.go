package github

import (
	"cmp"
	"context"
	"slices"
	"strings"

	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/forge"
)

const (
	// listedCommits is where GitHub cuts off a pull request's commits.
	listedCommits = 250
	maxActivity   = 1000
)

// landingOf names the people of a merged pull request, and counts its commits.
func (s *session) landingOf(ctx context.Context, pull *rest.PullRequest) (forge.Landing, int, error) {
	commits, whole, err := s.commitsOf(ctx, pull)
	if err != nil {
		return forge.Landing{}, 0, err
	}
	pushers, err := s.pushersOf(ctx, pull, commits)
	if err != nil {
		return forge.Landing{}, 0, err
	}
	landing := forge.Landing{Pull: new(pullOf(pull)), Authors: withAccounts(nil, append(pushers, pull.GetUser().GetLogin())...)}
	involved := slices.Clone(landing.Authors)
	for _, commit := range commits {
		involved = withAccounts(involved, writersOf(commit)...)
	}
	// With writers unknown, no reviewer is known to be someone else.
	if whole {
		landing.Approvers, err = s.approversOf(ctx, pull, involved)
	}
	return landing, len(commits), err
}

func (s *session) commitsOf(ctx context.Context, pull *rest.PullRequest) (commits []*rest.RepositoryCommit, whole bool, err error) {
	commits, err = collect(s.PullRequests.ListCommitsIter(ctx, s.owner, s.name, pull.GetNumber(), new(fullPages())),
		func(c *rest.RepositoryCommit) *rest.RepositoryCommit { return c })
	if err != nil || len(commits) < listedCommits {
		return commits, true, err
	}
	all, whole, err := s.compare(ctx, pull.GetBase().GetSHA(), pull.GetHead().GetSHA())
	if !whole || len(all) < len(commits) {
		return commits, false, err
	}
	return all, true, nil
}

// writersOf gives the accounts that GitHub shows on a commit. They come from its
// emails, which anyone can choose, so they make nobody an author. They only keep
// a review from counting, which at worst has a person asked.
func writersOf(commit *rest.RepositoryCommit) []string {
	logins := []string{commit.GetAuthor().GetLogin()}
	// web-flow is GitHub itself, which commits what is done in a browser.
	if committer := commit.GetCommitter().GetLogin(); committer != "web-flow" {
		logins = append(logins, committer)
	}
	return logins
}

// pushersOf names who pushed to a pull request's branch. A fork's log is out of reach.
func (s *session) pushersOf(ctx context.Context, pull *rest.PullRequest, commits []*rest.RepositoryCommit) (logins []string, err error) {
	if fromFork(pull) {
		return nil, nil
	}
	err = s.activity(ctx, pull.GetHead().GetRef(), func(a *rest.RepositoryActivity) bool {
		at := a.GetTimestamp().Time
		if a.ActivityType == "branch_deletion" || at.After(pull.GetMergedAt().Time) {
			return true
		}
		// A branch can be much older than its pull request.
		if at.Before(pull.GetCreatedAt().Time) && !slices.ContainsFunc(commits, func(c *rest.RepositoryCommit) bool { return c.GetSHA() == a.After }) {
			return false
		}
		logins = append(logins, actorOf(a))
		return a.ActivityType != "branch_creation"
	})
	return logins, err
}

// activity visits the log of who moved a branch, newest first, while visit
// returns true. Older Enterprise Servers keep no such log.
func (s *session) activity(ctx context.Context, branch string, visit func(*rest.RepositoryActivity) bool) error {
	seen := 0
	for a, err := range s.Repositories.ListRepositoryActivitiesIter(ctx, s.owner, s.name, &rest.ListRepositoryActivityOptions{Ref: branchPrefix + branch, PerPage: pageSize}) {
		if err != nil && !missing(err) {
			return err
		}
		if seen++; err != nil || !visit(a) || seen == maxActivity {
			break
		}
	}
	return nil
}

func actorOf(a *rest.RepositoryActivity) string { return cmp.Or(a.GetActor().GetLogin(), "ghost") }

// approversOf leaves out the authors, and whoever approved only after the merge.
func (s *session) approversOf(ctx context.Context, pull *rest.PullRequest, authors []string) ([]string, error) {
	standing := map[string]bool{}
	for review, err := range s.PullRequests.ListReviewsIter(ctx, s.owner, s.name, pull.GetNumber(), new(fullPages())) {
		if err != nil {
			return nil, err
		}
		// A review that only comments leaves its writer's verdict as it was.
		state := review.GetState()
		if state == "COMMENTED" || state == "PENDING" || state == "APPROVED" && review.GetSubmittedAt().After(pull.GetMergedAt().Time) {
			continue
		}
		standing[review.GetUser().GetLogin()] = state == "APPROVED" && review.GetCommitID() == pull.GetHead().GetSHA()
	}
	var approvers []string
	for login, approves := range standing {
		if !approves || login == "" || login == s.appLogin || holds(authors, login) {
			continue
		}
		writes, err := s.canWrite(ctx, login)
		if err != nil {
			return nil, err
		}
		if writes {
			approvers = withAccounts(approvers, login)
		}
	}
	return approvers, nil
}

// withAccounts adds logins to a sorted set of accounts.
func withAccounts(accounts []string, logins ...string) []string {
	for _, login := range logins {
		if login != "" && !holds(accounts, login) {
			accounts = append(accounts, account(login))
		}
	}
	slices.Sort(accounts)
	return accounts
}

func holds(accounts []string, login string) bool {
	return slices.ContainsFunc(accounts, func(a string) bool { return strings.EqualFold(a, account(login)) })
}
