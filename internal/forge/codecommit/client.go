// Package codecommit is the forge for AWS CodeCommit: its API, the signed
// passwords that Git takes, and its events on EventBridge.
package codecommit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	sdk "github.com/aws/aws-sdk-go-v2/service/codecommit"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
)

// RoleVariable names the environment variable with the role for repositories
// that name none. It is required on Lambda, where each function has an identity
// of its own, and one would take another's approval for a person's.
const RoleVariable = "STEPFORM_CODECOMMIT_ROLE"

func roleOf(r deployment.Repository) string { return cmp.Or(r.Role, os.Getenv(RoleVariable)) }

// Client is a forge.Forge. Keep it: it holds on to its role's sessions.
type Client struct {
	repository deployment.Repository

	mu      sync.Mutex
	session *session
}

var _ forge.Forge = (*Client)(nil)

// New returns a repository's client. It reads nothing until it is used.
func New(repository deployment.Repository) *Client { return &Client{repository: repository} }

// session is a repository, with its region, address and role filled in.
type session struct {
	deployment.Repository
	api *sdk.Client
	sts *sts.Client
	// checkout and modules sign for Git. Without a role there is none for modules.
	checkout, modules aws.CredentialsProvider
	// closed has *pullRequest by number. A closed pull request cannot be reopened or pushed to.
	closed sync.Map
}

func (c *Client) open(ctx context.Context) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil {
		return c.session, nil
	}
	config, err := awsutil.LoadConfig(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{Repository: c.repository, checkout: config.Credentials}
	if s.Region = cmp.Or(s.Region, config.Region); s.Region == "" {
		return nil, errors.New("its region is not known: add region to the repository, or set AWS_REGION")
	}
	s.URL = cmp.Or(s.URL, deployment.CodeCommitURL(s.Region, s.Name))
	s.Role = roleOf(c.repository)
	config.Region = cmp.Or(config.Region, s.Region)
	config.Retryer = newRetryer
	s.sts = sts.NewFromConfig(config)
	if s.Role != "" {
		if config.Credentials, err = s.assumeRole(); err != nil {
			return nil, err
		}
	} else if os.Getenv("AWS_LAMBDA_FUNCTION_NAME") != "" {
		return nil, fmt.Errorf("it has no role, and %s is not set", RoleVariable)
	}
	s.api = sdk.NewFromConfig(config, func(o *sdk.Options) {
		if o.Region = s.Region; s.APIURL != "" {
			o.BaseEndpoint = &s.APIURL
		}
	})
	c.session = s
	return s, nil
}

// callTimeout keeps a call that hangs from holding an outbox task for ever.
const callTimeout = 2 * time.Minute

// call runs one of the port's methods, and puts its error in the port's terms.
func call[T any](ctx context.Context, c *Client, action string, do func(context.Context, *session) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var result T
	s, err := c.open(ctx)
	if err == nil {
		result, err = do(ctx, s)
	}
	if err != nil {
		return lo.Empty[T](), classify(fmt.Errorf("%s in the CodeCommit repository %s: %w", action, c.repository.Name, err))
	}
	return result, nil
}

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
