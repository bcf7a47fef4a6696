package codecommit

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/stepform/stepform/internal/forge"
)

// pause follows throttling, for which CodeCommit names no time.
const pause = 5 * time.Second

// newRetryer tries once more at once, for a connection that died while idle. The outbox does any waiting.
func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.MaxBackoff = 2, 100*time.Millisecond
		o.Retryables = append([]retry.IsErrorRetryable{retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
			if _, wait := errors.AsType[*forge.Throttled](classify(err)); wait {
				return aws.FalseTernary
			}
			return aws.UnknownTernary
		})}, o.Retryables...)
	})
}

// classify puts an error in the port's terms.
func classify(err error) error {
	switch codeOf(err) {
	// A missing repository is left out: like a bad credential, it can be put right.
	case "BranchDoesNotExistException", "PullRequestDoesNotExistException", "InvalidPullRequestIdException",
		"CommitIdDoesNotExistException", "CommitDoesNotExistException", "InvalidCommitIdException",
		"CommentDoesNotExistException", "CommentDeletedException", "InvalidCommentIdException",
		// The identity has changed, and needs a comment of its own.
		"CommentNotCreatedByCallerException":
		return fmt.Errorf("%w (%w)", err, forge.ErrNotFound)
	case "PullRequestCannotBeApprovedByAuthorException", "MaximumNumberOfApprovalsExceededException",
		"CommentContentSizeLimitExceededException", "CommentContentRequiredException",
		"BeforeCommitIdAndAfterCommitIdAreSameException":
		return fmt.Errorf("%w (%w)", err, forge.ErrRefused)
	case "RevisionNotCurrentException":
		// The next try sees whether the commit is still the head.
		return &forge.Throttled{After: time.Second, Err: err}
	}
	limited := retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err) == aws.TrueTernary
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && answer.Response != nil && answer.Response.Response != nil {
		if seconds, bad := strconv.Atoi(answer.Response.Header.Get("Retry-After")); bad == nil && seconds > 0 {
			return &forge.Throttled{After: time.Duration(min(seconds, 3600)) * time.Second, Err: err}
		}
		limited = limited || answer.HTTPStatusCode() == http.StatusTooManyRequests
	}
	if limited {
		return &forge.Throttled{After: pause, Err: err}
	}
	return err
}

func codeOf(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal.ErrorCode()
	}
	return ""
}
