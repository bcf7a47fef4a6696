package lambda

import (
	"math/rand/v2"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
)

// retryer suits a run whose stacks share a partition, which DynamoDB throttles
// a second at a time. The SDK's own gives up after three tries, stops trying at
// all after a hundred failures, and can spend most of Slack's three seconds on
// its first pause. Every call that a function makes with it is safe to repeat.
func retryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = 8, ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
			return rand.N(min(25*time.Millisecond<<attempt, 2*time.Second)), nil
		})
	})
}
