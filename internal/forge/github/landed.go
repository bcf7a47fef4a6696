package github

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/git"
)

// How far back Landed looks. What lies beyond is a Landing without a pull request.
const (
	// maxTraced counts the branch's own commits, each of which costs a call.
	maxTraced   = 100
	maxCompared = 2000
)

// Landed says what reached the branch after from, up to and including to.
//
// It follows first parents back from to. A commit belongs to a pull request only
// on GitHub's word, never by its message: it is the commit that the merge left
// on the branch, or one of the rebased commits just before that.
func (c *Client) Landed(ctx context.Context, branch, from, to string) ([]forge.Landing, error) {
	if from == to {
		return nil, nil
	}
	return call(ctx, c, "tracing commits to pull requests", func(s *session) ([]forge.Landing, error) {
		if !forge.IsCommit(to) {
			return nil, fmt.Errorf("%w: %q is not a full commit id", forge.ErrNotFound, to)
		}
		t := tracer{session: s, branch: branch}
		if err := t.readRange(ctx, from, to); err != nil {
			return nil, err
		}
		if err := t.readPushers(ctx); err != nil {
			return nil, err
		}
		return t.trace(ctx)
	})
}

type tracer struct {
	*session
	branch string
	// line has the range's first parents, newest first.
	line []*rest.RepositoryCommit
	// whole is true when line reaches back to from.
	whole bool
	// pushers has the login that pushed a commit of line, unless GitHub merged it.
	pushers map[string]string
	closed  expiring[[]*rest.PullRequest]
}

func (t *tracer) readRange(ctx context.Context, from, to string) error {
	var commits []*rest.RepositoryCommit
	var err error
	if forge.IsCommit(from) {
		if commits, _, err = t.compare(ctx, from, to); err != nil && !missing(err) {
			return err
		}
	}
	if !slices.ContainsFunc(commits, func(c *rest.RepositoryCommit) bool { return c.GetSHA() == to }) {
		// The range is unknown, but the newest merge can still be told of its deploy.
		commits, _, err = t.Repositories.ListCommits(ctx, t.owner, t.name, &rest.CommitsListOptions{SHA: to, ListOptions: rest.ListOptions{PerPage: 1}})
		if err != nil {
			return err
		}
	}
	byID := lo.KeyBy(commits, (*rest.RepositoryCommit).GetSHA)
	for next := to; byID[next] != nil && len(t.line) < maxTraced; {
		commit := byID[next]
		delete(byID, next)
		if t.line = append(t.line, commit); len(commit.Parents) > 0 {
			next = commit.Parents[0].GetSHA()
			t.whole = next == from
		}
	}
	return nil
}

// compare lists the commits that head has and base lacks, unless they are too much for GitHub.
func (s *session) compare(ctx context.Context, base, head string) (commits []*rest.RepositoryCommit, whole bool, err error) {
	// Without paging GitHub stops at 250.
	for page := 1; page != 0; {
		comparison, response, err := s.Repositories.CompareCommits(ctx, s.owner, s.name, base, head, &rest.ListOptions{Page: page, PerPage: pageSize})
		if says(err, "taking too long") {
			// GitHub gives up on this diff every time, and no deploy could ever start.
			return nil, false, nil
		} else if err != nil || comparison.GetTotalCommits() > maxCompared {
			return nil, false, err
		}
		commits, page = append(commits, comparison.Commits...), response.NextPage
		whole = len(commits) >= comparison.GetTotalCommits()
	}
	return commits, whole, nil
}

func (t *tracer) readPushers(ctx context.Context) error {
	t.pushers = map[string]string{}
	return t.activity(ctx, t.branch, func(a *rest.RepositoryActivity) bool {
		i := slices.IndexFunc(t.line, func(c *rest.RepositoryCommit) bool { return c.GetSHA() == a.After })
		if i < 0 {
			return len(t.pushers) == 0
		}
		for ; i < len(t.line) && t.line[i].GetSHA() != a.Before; i++ {
			if a.ActivityType != "pr_merge" && a.ActivityType != "merge_queue_merge" {
				t.pushers[t.line[i].GetSHA()] = actorOf(a)
			}
		}
		return i < len(t.line) && !slices.ContainsFunc(t.line[len(t.line)-1].Parents, func(c *rest.Commit) bool { return c.GetSHA() == a.Before })
	})
}

func (t *tracer) trace(ctx context.Context) ([]forge.Landing, error) {
	var landings []forge.Landing
	direct := func(pusher ...string) {
		if len(landings) == 0 || landings[len(landings)-1].Pull != nil {
			landings = append(landings, forge.Landing{})
		}
		last := &landings[len(landings)-1]
		last.Authors = withAccounts(last.Authors, pusher...)
	}
	for line := t.line; len(line) > 0; {
		commit := line[0]
		pusher, pushed := t.pushers[commit.GetSHA()]
		line = line[1:]
		pull, err := t.mergedAs(ctx, commit.GetSHA())
		if err != nil {
			return nil, err
		}
		if pull == nil {
			direct(pusher)
			continue
		}
		landing, size, err := t.landingOf(ctx, pull)
		if err != nil {
			return nil, err
		}
		landings = append(landings, landing)
		// GitHub also calls a pull request merged when someone pushes a merge of
		// their own making, which can hold anything.
		if pushed && commit.GetSHA() != pull.GetHead().GetSHA() {
			direct(pusher)
		} else if len(commit.Parents) == 1 {
			rebased, err := t.countRebased(ctx, pull, line[:min(len(line), max(size-1, 0))], pushed)
			if err != nil {
				return nil, err
			}
			if !pushed && size < listedCommits {
				landings[len(landings)-1].Mergers = onlyCommitters(append([]*rest.RepositoryCommit{commit}, line[:rebased]...))
			}
			line = line[rebased:]
		}
	}
	if !t.whole {
		direct()
	}
	slices.Reverse(landings)
	return landings, nil
}

// mergedAs returns the pull request whose merge left the branch at this commit, or nil.
func (t *tracer) mergedAs(ctx context.Context, commit string) (*rest.PullRequest, error) {
	left := func(p *rest.PullRequest) bool {
		return merged(p) && p.GetBase().GetRef() == t.branch && p.GetMergeCommitSHA() == commit
	}
	if pull, err := t.associated(ctx, commit, left); pull != nil || err != nil {
		return pull, err
	}
	// GitHub links commits to pull requests a moment after the merge.
	closed, err := t.closed.get(ctx, sessionLifetime, func(ctx context.Context) ([]*rest.PullRequest, error) {
		pulls, _, err := t.PullRequests.List(ctx, t.owner, t.name, &rest.PullRequestListOptions{State: "closed", Base: t.branch, Sort: "updated", Direction: "desc"})
		return pulls, err
	})
	return lo.FindOrElse(closed, nil, left), err
}

func (t *tracer) associated(ctx context.Context, commit string, wanted func(*rest.PullRequest) bool) (*rest.PullRequest, error) {
	for pull, err := range t.PullRequests.ListPullRequestsWithCommitIter(ctx, t.owner, t.name, commit, new(fullPages())) {
		if err != nil || wanted(pull) {
			return pull, err
		}
	}
	return nil, nil
}

// countRebased counts how many of the commits before a pull request's last came with it.
func (t *tracer) countRebased(ctx context.Context, pull *rest.PullRequest, before []*rest.RepositoryCommit, fastForward bool) (int, error) {
	for i, commit := range before {
		if _, pushed := t.pushers[commit.GetSHA()]; pushed && !fastForward || len(commit.Parents) != 1 {
			return i, nil
		}
		same, err := t.associated(ctx, commit.GetSHA(), func(p *rest.PullRequest) bool { return p.GetNumber() == pull.GetNumber() })
		if same == nil {
			return i, err
		}
	}
	return len(before), nil
}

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
	requesters, err := s.requestersOf(ctx, pull)
	if err != nil {
		return forge.Landing{}, 0, err
	}
	landing := forge.Landing{Pull: new(pullOf(pull)), Authors: withAccounts(nil, slices.Concat(pushers, requesters, []string{pull.GetUser().GetLogin()})...)}
	landing.Writers = lo.Uniq(lo.FlatMap(commits, func(c *rest.RepositoryCommit, _ int) []string { return writersOf(c) }))
	// With writers unknown, no reviewer is known to be someone else.
	if whole {
		landing.Approvers, err = s.approversOf(ctx, pull, slices.Concat(landing.Authors, landing.Writers))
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

// writersOf gives a commit's addresses, and the accounts that GitHub shows for them.
// Anyone can choose those, so they make nobody an author.
func writersOf(commit *rest.RepositoryCommit) []string {
	said := commit.GetCommit()
	writers := withAccounts(git.Addresses(said.GetAuthor().GetEmail(), said.GetCommitter().GetEmail(), said.GetMessage()), commit.GetAuthor().GetLogin())
	// web-flow is GitHub itself, which commits what is done in a browser.
	if committer := commit.GetCommitter().GetLogin(); committer != "web-flow" {
		writers = withAccounts(writers, committer)
	}
	return writers
}

// onlyCommitters lists the addresses that some commits give for a committer, and for nobody else.
func onlyCommitters(commits []*rest.RepositoryCommit) []string {
	var committers, others []string
	for _, commit := range commits {
		said := commit.GetCommit()
		committers = append(committers, git.Addresses("", said.GetCommitter().GetEmail(), "")...)
		others = append(others, git.Addresses(said.GetAuthor().GetEmail(), "", said.GetMessage())...)
	}
	return lo.Without(lo.Uniq(committers), others...)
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
	for a, err := range s.Repositories.ListRepositoryActivitiesIter(ctx, s.owner, s.name, &rest.ListRepositoryActivityOptions{Ref: forge.BranchPrefix + branch, PerPage: pageSize}) {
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
