package codecommit

import (
	"context"
	"unicode/utf16"

	"github.com/samber/lo"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/codecommit"
	"github.com/aws/aws-sdk-go-v2/service/codecommit/types"

	"github.com/stepform/stepform/internal/forge"
)

// commentLimit is in characters. AWS does not say which kind, so one that takes
// two UTF-16 units is counted twice.
const commentLimit = 10240

// Style leaves room below the limit for characters that count twice.
func (*Client) Style() forge.Style { return forge.Style{Limit: 10000} }

// Post implements forge.Forge. A body that is too long loses its end.
func (c *Client) Post(ctx context.Context, pull forge.Pull, id, body string) (string, error) {
	body = fit(body)
	return call(ctx, c, "commenting on pull request "+pull.Number, func(ctx context.Context, s *session) (string, error) {
		if id != "" {
			_, err := s.api.UpdateComment(ctx, &sdk.UpdateCommentInput{CommentId: &id, Content: &body})
			return id, err
		}
		// A comment is on two different commits, and a fast-forward can leave only one.
		if pull.Base == pull.Head || pull.Base == "" {
			parents, err := s.parents(ctx, pull.Head)
			if err != nil {
				return "", err
			}
			pull.Base = lo.FirstOr(parents, pull.Head)
		}
		out, err := s.api.PostCommentForPullRequest(ctx, &sdk.PostCommentForPullRequestInput{
			RepositoryName: &s.Name, PullRequestId: &pull.Number, BeforeCommitId: &pull.Base, AfterCommitId: &pull.Head, Content: &body,
		})
		if err != nil {
			return "", err
		}
		return aws.ToString(lo.FromPtr(out.Comment).CommentId), nil
	})
}

func fit(body string) string {
	const notice = "\n\n(cut short)"
	size, end := 0, 0
	for i, r := range body {
		if size <= commentLimit-len(notice) {
			end = i
		}
		if size += utf16.RuneLen(r); size > commentLimit {
			return body[:end] + notice
		}
	}
	return body
}

// Label does nothing: CodeCommit has no labels.
func (*Client) Label(context.Context, string, []string, []string) error { return nil }

// Check approves the commit's revision if it passed, and revokes that otherwise.
func (c *Client) Check(ctx context.Context, check forge.Check) error {
	if check.Number == "" {
		return nil
	}
	_, err := call(ctx, c, "setting the approval of pull request "+check.Number, func(ctx context.Context, s *session) (struct{}, error) {
		return struct{}{}, s.check(ctx, check)
	})
	return err
}

func (s *session) check(ctx context.Context, check forge.Check) error {
	p, err := s.pull(ctx, check.Number)
	if err != nil || p.State != forge.Open || p.Head != check.Commit {
		return err
	}
	state := types.ApprovalStateRevoke
	if check.Verdict == forge.Passed {
		state = types.ApprovalStateApprove
	}
	// The revision was read together with the head, so a push since then makes this fail.
	_, err = s.api.UpdatePullRequestApprovalState(ctx, &sdk.UpdatePullRequestApprovalStateInput{
		PullRequestId: &check.Number, RevisionId: &p.revision, ApprovalState: state,
	})
	if code := codeOf(err); code == "PullRequestAlreadyClosedException" ||
		code == "PullRequestCannotBeApprovedByAuthorException" && state == types.ApprovalStateRevoke {
		return nil
	}
	return err
}
