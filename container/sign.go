package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/stepform/stepform/internal/awsutil"
)

var functionURL = regexp.MustCompile(`^https://[^./]+\.lambda-url\.([a-z0-9-]+)\.on\.aws(/|$)`)

// signer signs requests to a function URL as the runner's role.
type signer struct {
	credentials aws.CredentialsProvider
	region      string
	v4          *v4.Signer
}

// signingClient returns a client for the broker, whose credentials refresh.
func signingClient(ctx context.Context, broker string) (*http.Client, error) {
	cfg, err := awsutil.LoadConfig(ctx)
	if err != nil {
		return nil, err
	}
	if match := functionURL.FindStringSubmatch(broker); match != nil {
		cfg.Region = match[1]
	}
	if cfg.Region == "" && broker != "" {
		return nil, errors.New("the broker's address names no region, and AWS_REGION is not set")
	}
	return &http.Client{
		Transport: signer{cfg.Credentials, cfg.Region, v4.NewSigner()},
		// A redirect would take the job's secret elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

func (s signer) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	if err := errors.Join(err, req.Body.Close()); err != nil {
		return nil, err
	}
	credentials, err := s.credentials.Retrieve(req.Context())
	if err != nil {
		return nil, fmt.Errorf("getting the runner's credentials: %w", err)
	}
	req = req.Clone(req.Context())
	req.Body = io.NopCloser(bytes.NewReader(body))
	if err := s.v4.SignHTTP(req.Context(), credentials, req, fmt.Sprintf("%x", sha256.Sum256(body)), "lambda", s.region, time.Now()); err != nil {
		return nil, fmt.Errorf("signing the call: %w", err)
	}
	return http.DefaultTransport.RoundTrip(req)
}
