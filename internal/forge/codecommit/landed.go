package codecommit

import (
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/codecommit"
	"github.com/aws/aws-sdk-go-v2/service/codecommit/types"

	"github.com/stepform/stepform/internal/forge"
)

// How far back Landed looks. What lies beyond is a Landing without a pull request.
const (
	// maxTraced counts the branch's steps, and again the commits of one pull request.
	maxTraced = 100
	// maxClosed counts closed pull requests. CodeCommit cannot look one up by its
	// commit, so they are read, the last to be opened first, a batch at a time.
	maxClosed = 300
	batch     = 8
)

// Landed says what reached the branch after from, up to and including to.
//
// A commit belongs to a pull request only on CodeCommit's word, never by its
// message. Nor is its email taken for an author. The API says who pushed only
// to an open pull request, so a direct push has none.
func (c *Client) Landed(ctx context.Context, branch, from, to string) ([]forge.Landing, error) {
	if from == to {
		return nil, nil
	}
	return call(ctx, c, "tracing commits to pull requests", func(ctx context.Context, s *session) ([]forge.Landing, error) {
		self, err := s.self(ctx)
		if err != nil {
			return nil, err
		}
		closed, err := s.numbers(ctx, types.PullRequestStatusEnumClosed)
		if err != nil {
			return nil, err
		}
		t := tracer{session: s, own: self, branch: branch, from: from, unread: lo.Slice(closed, 0, maxClosed), merges: map[string]*pullRequest{}}
		return t.trace(ctx, to)
	})
}

type tracer struct {
	*session
	own, branch, from string
	unread            []string
	// merges has the pull requests read so far, by the commit that they left the branch at.
	merges map[string]*pullRequest
	// landings is newest first.
	landings []forge.Landing
}

func (t *tracer) trace(ctx context.Context, to string) ([]forge.Landing, error) {
	at, err := t.step(ctx, to)
	newest := len(t.landings)
	for steps := 1; err == nil && t.from != "" && at != "" && at != t.from && steps < maxTraced; steps++ {
		at, err = t.step(ctx, at)
	}
	if err != nil {
		return nil, err
	}
	if at != t.from || t.from == "" {
		// Short of from, older merges may have been deployed long ago. The newest can still be told.
		t.landings = t.landings[:newest]
		t.direct()
	}
	slices.Reverse(t.landings)
	return t.landings, nil
}

func (t *tracer) direct() {
	if n := len(t.landings); n == 0 || t.landings[n-1].Pull != nil {
		t.landings = append(t.landings, forge.Landing{})
	}
}

// step accounts for the move that left the branch at a commit, and returns where it was before.
func (t *tracer) step(ctx context.Context, id string) (before string, err error) {
	c, err := t.parents(ctx, id)
	if err != nil {
		return "", err
	}
	p, err := t.mergedAs(ctx, id)
	if p == nil {
		if t.direct(); slices.Contains(c, t.from) {
			return t.from, err
		}
		return lo.FirstOrEmpty(c), err
	}
	landing, bases, err := t.landingOf(ctx, p)
	if err != nil {
		return "", err
	}
	if t.landings = append(t.landings, landing); id == p.Head {
		return t.descend(ctx, id, bases)
	}
	if p.method != types.MergeOptionTypeEnumSquashMerge && p.method != types.MergeOptionTypeEnumThreeWayMerge {
		// Someone pushed a merge of their own making, which can hold anything.
		t.direct()
	}
	return lo.FirstOrEmpty(c), nil
}

// descend goes down the commits of a fast-forward, and returns the first that
// the branch already had, or "" if that is too far down.
func (t *tracer) descend(ctx context.Context, id string, bases []string) (string, error) {
	for steps := 0; id != "" && steps < maxTraced; steps++ {
		c, err := t.parents(ctx, id)
		if err != nil {
			return "", err
		}
		// Where the branch was merged into the pull request, it is the later parent.
		for _, parent := range slices.Backward(c) {
			if parent == t.from || slices.Contains(bases, parent) || len(bases) == 0 {
				return parent, nil
			}
			// One that was stacked on another pull request has a base from before that was merged.
			if below, err := t.mergedAs(ctx, parent); below != nil || err != nil {
				return parent, err
			}
		}
		id = lo.FirstOrEmpty(c)
	}
	return "", nil
}

// mergedAs returns the pull request whose merge left the branch at this commit, or nil.
func (t *tracer) mergedAs(ctx context.Context, id string) (*pullRequest, error) {
	for t.merges[id] == nil && len(t.unread) > 0 {
		n := min(len(t.unread), batch)
		pulls, err := readAll(ctx, t.unread[:n], t.closedPull)
		if err != nil {
			return nil, err
		}
		t.unread = t.unread[n:]
		for _, p := range pulls {
			if p.State == forge.Merged && p.Branch == t.branch && t.merges[p.mergedAs] == nil {
				t.merges[p.mergedAs] = p
			}
		}
	}
	return t.merges[id], nil
}

// closedPull remembers what it reads, so a search that was throttled goes on where it stopped.
func (s *session) closedPull(ctx context.Context, number string) (*pullRequest, error) {
	if p, ok := s.closed.Load(number); ok {
		return p.(*pullRequest), nil
	}
	p, err := s.pull(ctx, number)
	if err == nil && p.State != forge.Open {
		s.closed.Store(number, p)
	}
	return p, err
}

// landingOf also returns commits that the branch is known to have had before the merge.
func (t *tracer) landingOf(ctx context.Context, p *pullRequest) (landing forge.Landing, bases []string, err error) {
	landing = forge.Landing{Pull: new(p.Pull), Authors: with(nil, p.Author)}
	// After a fast-forward these two can be the head itself, so the history is asked too.
	bases = with(nil, p.Base, p.mergeBase)
	for pages := sdk.NewDescribePullRequestEventsPaginator(t.api, &sdk.DescribePullRequestEventsInput{PullRequestId: &p.Number}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return landing, nil, err
		}
		for _, event := range page.PullRequestEvents {
			if event.PullRequestEventType == types.PullRequestEventTypePullRequestSourceReferenceUpdated {
				landing.Authors = with(landing.Authors, aws.ToString(event.ActorArn))
			}
			bases = with(bases, aws.ToString(lo.FromPtr(event.PullRequestCreatedEventMetadata).MergeBase),
				aws.ToString(lo.FromPtr(event.PullRequestSourceReferenceUpdatedEventMetadata).MergeBase))
		}
	}
	states, err := t.api.GetPullRequestApprovalStates(ctx, &sdk.GetPullRequestApprovalStatesInput{PullRequestId: &p.Number, RevisionId: &p.revision})
	if err != nil {
		return landing, nil, err
	}
	for _, approval := range states.Approvals {
		account := aws.ToString(approval.UserArn)
		if approval.ApprovalState == types.ApprovalStateApprove && !isStepform(account, t.own) && !slices.Contains(landing.Authors, account) {
			landing.Approvers = with(landing.Approvers, account)
		}
	}
	return landing, slices.DeleteFunc(bases, func(base string) bool { return base == p.Head }), nil
}

// with adds the values that are neither empty nor there already.
func with(list []string, values ...string) []string {
	return lo.Uniq(append(list, lo.Compact(values)...))
}
