package awsutil

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// A token proves a caller's IAM identity to a server. The caller signs an
// sts:GetCallerIdentity request and does not send it; the server sends it, and
// STS says who signed. The server's host is a signed header, so a token is of no
// use at any other server, and it carries no secret key.

// TokenPrefix begins every token.
const TokenPrefix = "iam."

const (
	audienceHeader = "x-stepform-audience"
	lifetime       = 10 * time.Minute
	// reuse is how long a client keeps a token, and a server its answer.
	reuse = time.Minute
)

// Token returns a bearer token for the server whose host, with its port if
// the URL has one, is audience.
func Token(ctx context.Context, audience string) (string, error) {
	return TokenSource(audience)(ctx)
}

// TokenSource returns a function that gives a valid token for each request of a
// long command, and looks for credentials only once.
func TokenSource(audience string) func(context.Context) (string, error) {
	var (
		config LazyConfig
		mu     sync.Mutex
		token  string
		until  time.Time
	)
	return func(ctx context.Context) (string, error) {
		mu.Lock()
		defer mu.Unlock()
		// Round(0) compares wall time, which goes on while a laptop sleeps.
		if now := time.Now().Round(0); now.After(until) {
			cfg, err := config.ForSTS(ctx)
			if err != nil {
				return "", err
			}
			if token, err = sign(ctx, cfg, audience); err != nil {
				return "", fmt.Errorf("signing in with your AWS credentials: %w", err)
			}
			until = now.Add(reuse)
		}
		return token, nil
	}
}

func sign(ctx context.Context, cfg aws.Config, audience string) (string, error) {
	client := sts.NewFromConfig(cfg, func(o *sts.Options) {
		// The signature covers the host, and the server uses the region's plain one.
		o.EndpointOptions.UseFIPSEndpoint = aws.FIPSEndpointStateDisabled
		o.EndpointOptions.UseDualStackEndpoint = aws.DualStackEndpointStateDisabled
		o.APIOptions = append(o.APIOptions,
			smithyhttp.SetHeaderValue(audienceHeader, strings.ToLower(audience)),
			smithyhttp.SetHeaderValue("X-Amz-Expires", strconv.Itoa(int(lifetime.Seconds()))))
	})
	request, err := sts.NewPresignClient(client).PresignGetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return "", err
	}
	signed, err := url.Parse(request.URL)
	if err != nil {
		return "", err
	}
	// Only the query travels, so a token cannot name a host.
	return TokenPrefix + base64.RawURLEncoding.EncodeToString([]byte(signed.RawQuery)), nil
}
