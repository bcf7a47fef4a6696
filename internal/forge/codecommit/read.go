package codecommit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/codecommit"
	"github.com/aws/aws-sdk-go-v2/service/codecommit/types"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/forge"
)

// parallelReads is small, because CodeCommit throttles at a rate that it does not publish.
const parallelReads = 4

func (c *Client) Head(ctx context.Context) (forge.Branch, error) {
	return call(ctx, c, "reading the branch", func(ctx context.Context, s *session) (forge.Branch, error) {
		name := s.Branch
		if name == "" {
			out, err := s.api.GetRepository(ctx, &sdk.GetRepositoryInput{RepositoryName: &s.Name})
			if err != nil {
				return forge.Branch{}, err
			}
			if name = aws.ToString(lo.FromPtr(out.RepositoryMetadata).DefaultBranch); name == "" {
				return forge.Branch{}, fmt.Errorf("a default branch: %w", forge.ErrNotFound)
			}
		}
		out, err := s.api.GetBranch(ctx, &sdk.GetBranchInput{RepositoryName: &s.Name, BranchName: &name})
		if err != nil {
			return forge.Branch{}, err
		}
		return forge.Branch{Name: name, Commit: aws.ToString(lo.FromPtr(out.Branch).CommitId)}, nil
	})
}

// ID implements forge.Identified.
func (c *Client) ID(ctx context.Context) (string, error) {
	return call(ctx, c, "reading the repository", func(ctx context.Context, s *session) (string, error) {
		out, err := s.api.GetRepository(ctx, &sdk.GetRepositoryInput{RepositoryName: &s.Name})
		if err != nil {
			return "", err
		}
		return aws.ToString(lo.FromPtr(out.RepositoryMetadata).RepositoryId), nil
	})
}

// pullRequest is a forge.Pull and what only this package needs.
type pullRequest struct {
	forge.Pull
	revision, mergeBase string
	// mergedAs is the commit that the merge left the branch at, and method how CodeCommit made it.
	mergedAs string
	method   types.MergeOptionTypeEnum
}

// Pull implements forge.Forge. Updated is zero: nothing promises that a pull
// request's last activity counts comments.
func (c *Client) Pull(ctx context.Context, number string) (forge.Pull, error) {
	return call(ctx, c, "reading pull request "+number, func(ctx context.Context, s *session) (forge.Pull, error) {
		p, err := s.pull(ctx, number)
		return lo.FromPtr(p).Pull, err
	})
}

func (s *session) pull(ctx context.Context, number string) (*pullRequest, error) {
	out, err := s.api.GetPullRequest(ctx, &sdk.GetPullRequestInput{PullRequestId: &number})
	if err != nil {
		return nil, err
	}
	found := lo.FromPtr(out.PullRequest)
	// An account's repositories share one series of numbers.
	i := slices.IndexFunc(found.PullRequestTargets, func(t types.PullRequestTarget) bool { return aws.ToString(t.RepositoryName) == s.Name })
	if i < 0 {
		return nil, fmt.Errorf("%w: it is another repository's", forge.ErrNotFound)
	}
	target := found.PullRequestTargets[i]
	p := &pullRequest{revision: aws.ToString(found.RevisionId), mergeBase: aws.ToString(target.MergeBase), Pull: forge.Pull{
		Number: number, Title: aws.ToString(found.Title), URL: s.pullURL(number), Author: aws.ToString(found.AuthorArn), State: forge.Closed,
		Head: aws.ToString(target.SourceCommit), Ref: forge.BranchPrefix + branchOf(target.SourceReference),
		Base: aws.ToString(target.DestinationCommit), Branch: branchOf(target.DestinationReference),
	}}
	if merge := lo.FromPtr(target.MergeMetadata); merge.IsMerged {
		p.State, p.method, p.mergedAs = forge.Merged, merge.MergeOption, cmp.Or(aws.ToString(merge.MergeCommitId), p.Head)
	} else if found.PullRequestStatus == types.PullRequestStatusEnumOpen {
		p.State = forge.Open
	}
	return p, nil
}

// branchOf takes a reference in either of the forms that a pull request can be made with.
func branchOf(reference *string) string {
	return strings.TrimPrefix(aws.ToString(reference), forge.BranchPrefix)
}

func (s *session) pullURL(number string) string {
	console := "console.aws.amazon.com"
	if strings.HasPrefix(s.Region, "cn-") {
		console = "console.amazonaws.cn"
	} else if strings.HasPrefix(s.Region, "us-gov-") {
		console = "console.amazonaws-us-gov.com"
	}
	return fmt.Sprintf("https://%s.%s/codesuite/codecommit/repositories/%s/pull-requests/%s?region=%[1]s", s.Region, console, s.Name, number)
}

// OpenPulls implements forge.Forge. Each open pull request costs a call.
func (c *Client) OpenPulls(ctx context.Context, branch string) ([]forge.Pull, error) {
	return call(ctx, c, "listing pull requests", func(ctx context.Context, s *session) ([]forge.Pull, error) {
		numbers, err := s.numbers(ctx, types.PullRequestStatusEnumOpen)
		if err != nil {
			return nil, err
		}
		all, err := readAll(ctx, numbers, s.pull)
		return lo.FilterMap(all, func(p *pullRequest, _ int) (forge.Pull, bool) {
			return p.Pull, p.State == forge.Open && p.Branch == branch
		}), err
	})
}

// numbers lists pull requests, the last to be opened first.
func (s *session) numbers(ctx context.Context, status types.PullRequestStatusEnum) ([]string, error) {
	var numbers []string
	for pages := sdk.NewListPullRequestsPaginator(s.api, &sdk.ListPullRequestsInput{RepositoryName: &s.Name, PullRequestStatus: status}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, page.PullRequestIds...)
	}
	slices.SortFunc(numbers, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(b, a)) })
	return slices.Compact(numbers), nil
}

func readAll(ctx context.Context, numbers []string, read func(context.Context, string) (*pullRequest, error)) ([]*pullRequest, error) {
	pulls := make([]*pullRequest, len(numbers))
	err := bounded.Each(ctx, parallelReads, numbers, func(ctx context.Context, i int, number string) (err error) {
		if pulls[i], err = read(ctx, number); err != nil && errors.Is(classify(err), forge.ErrNotFound) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return lo.Compact(pulls), nil
}

// Groups returns none: CodeCommit has no merge queue.
func (*Client) Groups(context.Context, string) ([]forge.Group, error) { return nil, nil }

// Comments implements forge.Forge. Replies, and comments on files, are among them.
func (c *Client) Comments(ctx context.Context, number string) ([]forge.Comment, error) {
	return call(ctx, c, "reading the comments of pull request "+number, func(ctx context.Context, s *session) ([]forge.Comment, error) {
		self, err := s.self(ctx)
		if err != nil {
			return nil, err
		}
		var comments []forge.Comment
		for pages := sdk.NewGetCommentsForPullRequestPaginator(s.api, &sdk.GetCommentsForPullRequestInput{PullRequestId: &number}); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, thread := range page.CommentsForPullRequestData {
				for _, comment := range thread.Comments {
					if author := aws.ToString(comment.AuthorArn); !comment.Deleted {
						comments = append(comments, forge.Comment{
							ID: aws.ToString(comment.CommentId), Author: author, Body: aws.ToString(comment.Content),
							Created: aws.ToTime(comment.CreationDate), Mine: author == self,
						})
					}
				}
			}
		}
		// They come grouped by commit and place.
		slices.SortStableFunc(comments, func(a, b forge.Comment) int { return a.Created.Compare(b.Created) })
		return comments, nil
	})
}

func (s *session) parents(ctx context.Context, id string) ([]string, error) {
	out, err := s.api.GetCommit(ctx, &sdk.GetCommitInput{RepositoryName: &s.Name, CommitId: &id})
	if err != nil {
		return nil, err
	}
	return lo.FromPtr(out.Commit).Parents, nil
}
