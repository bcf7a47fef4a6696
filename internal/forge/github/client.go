// Package github is the forge port for github.com and GitHub Enterprise Server:
// a client of the REST API, and the handler of its webhooks.
//
// As a GitHub App it never holds a token for more than the task needs: one for
// its own calls on one repository, and a new read-only one for each job.
package github

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
)

const (
	requestTimeout = 20 * time.Second
	pageSize       = 100
	accountPrefix  = "github:"
)

// Secrets reads a secret that deployment.yaml names.
type Secrets = func(context.Context, deployment.Secret) (string, error)

// Client is one repository on GitHub.
type Client struct {
	repository  deployment.Repository
	owner, name string
	secrets     Secrets
	session     expiring[*session]
	// limit is the last rate limit. It holds for every caller, not only the one that met it.
	limit atomic.Pointer[rateLimit]
}

type rateLimit struct {
	until time.Time
	cause error
}

var _ forge.Forge = (*Client)(nil)

// New returns the client of a repository, without calling anything.
func New(repository deployment.Repository, secrets Secrets) *Client {
	owner, name, _ := strings.Cut(repository.Name, "/")
	return &Client{repository: repository, owner: owner, name: name, secrets: secrets}
}

// call runs one operation of the port, and puts its error in the port's terms.
func call[T any](ctx context.Context, c *Client, action string, operation func(*session) (T, error)) (T, error) {
	var result, zero T
	if limit := c.limit.Load(); limit != nil {
		if left := time.Until(limit.until); left > 0 {
			return zero, fmt.Errorf("%s in %s: %w", action, c.repository.Name, &forge.Throttled{After: left, Err: limit.cause})
		}
	}
	s, err := c.connect(ctx)
	if err == nil {
		if result, err = operation(s); err == nil {
			return result, nil
		}
		err = c.classify(ctx, s, err)
	}
	err = throttled(err)
	if pause, limited := errors.AsType[*forge.Throttled](err); limited {
		// Round drops the monotonic reading, which stands still while a machine sleeps.
		c.limit.Store(&rateLimit{until: time.Now().Round(0).Add(pause.After), cause: pause.Err})
	}
	return zero, fmt.Errorf("%s in %s: %w", action, c.repository.Name, err)
}

// do is call for an operation with no result.
func do(ctx context.Context, c *Client, action string, operation func(*session) error) error {
	_, err := call(ctx, c, action, func(s *session) (struct{}, error) { return struct{}{}, operation(s) })
	return err
}

// newAPI leaves rate limits to call, whose memory of one outlasts a session.
func newAPI(apiURL string, transport http.RoundTripper, options ...rest.ClientOptionsFunc) (*rest.Client, error) {
	base := strings.TrimRight(apiURL, "/") + "/"
	client := &http.Client{Transport: bounded.Transport{Base: transport}, Timeout: requestTimeout, CheckRedirect: checkRedirect}
	return rest.NewClient(append(options, rest.WithHTTPClient(client), rest.WithURLs(&base, &base),
		rest.WithUserAgent("stepform"), rest.WithDisableRateLimitCheck())...)
}

// checkRedirect follows a renamed repository. The transport would give the token
// to any host, and net/http would turn a write into a read that succeeds.
func checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0]
	if len(via) > 3 || next.URL.Scheme != first.URL.Scheme || next.URL.Host != first.URL.Host || next.Method != first.Method {
		return errors.New("the redirect was not followed: check api_url and the repository's name")
	}
	return nil
}

func fullPages() rest.ListOptions { return rest.ListOptions{PerPage: pageSize} }

// collect reads every page of a list.
func collect[T, U any](items iter.Seq2[T, error], convert func(T) U) ([]U, error) {
	var all []U
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, convert(item))
	}
	return all, nil
}

// account is empty for a user who has been deleted.
func account(login string) string {
	if login == "" {
		return ""
	}
	return accountPrefix + login
}

// optional leaves an empty text out of a request.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
