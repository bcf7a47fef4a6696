package awsutil

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/stepform/stepform/internal/bounded"
)

// A token proves a caller's IAM identity to a server. The caller signs an
// sts:GetCallerIdentity request and does not send it; the server sends it, and
// STS says who signed. The server's host is a signed header, so a token is of no
// use at any other server, and it carries no secret key.

const TokenPrefix = "iam."

const (
	audienceHeader = "x-stepform-audience"
	lifetime       = 10 * time.Minute
	// reuse is how long a client keeps a token, and a server its answer.
	reuse = time.Minute
)

// TokenSource returns a function that gives a valid token for each request of a
// long command, and looks for credentials only once. audience is the server's
// host, with its port if the URL has one.
func TokenSource(audience string) func(context.Context) (string, error) {
	var config LazyConfig
	var tokens bounded.Cache[string, string]
	return func(ctx context.Context) (string, error) {
		return tokens.Get(audience, time.Now(), reuse, func() (string, error) {
			cfg, err := config.ForSTS(ctx)
			if err != nil {
				return "", err
			}
			return sign(ctx, cfg, audience)
		})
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
		return "", fmt.Errorf("signing in with your AWS credentials: %w", err)
	}
	// Only the query travels, so a token cannot name a host.
	_, query, _ := strings.Cut(request.URL, "?")
	return TokenPrefix + base64.RawURLEncoding.EncodeToString([]byte(query)), nil
}

// ErrTokenRefused marks a bad token, as against a failure to reach STS.
var ErrTokenRefused = errors.New("the IAM token is refused")

const (
	maxToken = 16 << 10
	skew     = 5 * time.Minute
)

var (
	// The region's form keeps out hosts such as sts.s3-us-west-1.amazonaws.com, which is a bucket.
	scope      = regexp.MustCompile(`^\w+/\d{8}/([a-z]{2,4}(?:-[a-z]+)+-\d+)/sts/aws4_request$`)
	parameters = []string{
		"Action", "Version", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires",
		"X-Amz-Security-Token", "X-Amz-Signature", "X-Amz-SignedHeaders",
	}
	client = &http.Client{
		Timeout:       10 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
)

// TokenVerifier checks tokens. Its zero value is ready, and safe for concurrent use.
type TokenVerifier struct {
	aws   LazyConfig
	known bounded.Cache[[sha256.Size]byte, string]
}

// Verify returns the ARN of whoever made token for audience. Any AWS account
// can make one: the caller decides whether it knows that ARN.
func (v *TokenVerifier) Verify(ctx context.Context, token, audience string) (string, error) {
	query, region, err := parse(token, time.Now())
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrTokenRefused, err)
	}
	audience = strings.ToLower(audience)
	key := sha256.Sum256([]byte(audience + " " + token))
	return v.known.Get(key, time.Now(), reuse, func() (string, error) {
		endpoint, err := v.endpoint(ctx, region)
		if err != nil {
			return "", fmt.Errorf("finding STS: %w", err)
		}
		endpoint.RawQuery = query.Encode()
		arn, err := ask(ctx, endpoint, audience)
		// An administrator's role may be an apply role too, and code must not approve code.
		if strings.Contains(arn, ":assumed-role/") && strings.Contains(arn, "/"+SessionPrefix) {
			return "", fmt.Errorf("%w: a job's session cannot sign in", ErrTokenRefused)
		}
		return arn, err
	})
}

func parse(token string, now time.Time) (query url.Values, region string, err error) {
	malformed := errors.New("it is not a signed sts:GetCallerIdentity request")
	encoded, ok := strings.CutPrefix(token, TokenPrefix)
	if !ok || len(token) > maxToken {
		return nil, "", malformed
	}
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return nil, "", malformed
	}
	if query, err = url.ParseQuery(string(raw)); err != nil {
		return nil, "", malformed
	}
	for name, values := range query {
		if len(values) != 1 || !slices.Contains(parameters, name) {
			return nil, "", malformed
		}
	}
	credential := scope.FindStringSubmatch(query.Get("X-Amz-Credential"))
	signed, err := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	seconds, _ := strconv.Atoi(query.Get("X-Amz-Expires"))
	switch {
	case query.Get("Action") != "GetCallerIdentity" || query.Get("X-Amz-Signature") == "" || credential == nil || err != nil:
		return nil, "", malformed
	case query.Get("X-Amz-SignedHeaders") != "host;"+audienceHeader:
		return nil, "", errors.New("its signature does not cover the server's name")
	case seconds <= 0 || seconds > int(lifetime.Seconds()):
		return nil, "", fmt.Errorf("it must expire within %s", lifetime)
	case now.After(signed.Add(time.Duration(seconds)*time.Second)) || signed.After(now.Add(skew)):
		return nil, "", errors.New("it has expired, or your clock is wrong")
	}
	return query, credential[1], nil
}

// endpoint is where this process would call STS in the signer's region.
func (v *TokenVerifier) endpoint(ctx context.Context, region string) (url.URL, error) {
	cfg, err := v.aws.ForSTS(ctx)
	if err != nil {
		return url.URL{}, err
	}
	options := sts.NewFromConfig(cfg).Options()
	endpoint, err := options.EndpointResolverV2.ResolveEndpoint(ctx, sts.EndpointParameters{Region: &region, Endpoint: options.BaseEndpoint})
	return endpoint.URI, err
}

func ask(ctx context.Context, endpoint url.URL, audience string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint.String(), nil)
	if err != nil {
		return "", fmt.Errorf("asking STS: %w", err)
	}
	request.Header.Set(audienceHeader, audience)
	response, err := client.Do(request)
	if err != nil {
		// The outer error quotes the URL, which is the token.
		return "", fmt.Errorf("asking STS: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	var body struct {
		ARN  string `xml:"GetCallerIdentityResult>Arn"`
		Code string `xml:"Error>Code"`
	}
	err = xml.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&body)
	switch {
	case response.StatusCode == http.StatusOK && err == nil && body.ARN != "":
		return body.ARN, nil
	case body.Code == "SignatureDoesNotMatch":
		return "", fmt.Errorf("%w: it was not signed for %s", ErrTokenRefused, audience)
	case response.StatusCode == http.StatusForbidden || response.StatusCode == http.StatusBadRequest && body.Code != "Throttling":
		return "", fmt.Errorf("%w: STS answered %q", ErrTokenRefused, body.Code)
	}
	return "", fmt.Errorf("asking STS: it answered %s", response.Status)
}
