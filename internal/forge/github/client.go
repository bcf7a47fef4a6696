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
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/samber/lo"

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

type Secrets = func(context.Context, deployment.Secret) (string, error)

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

// answerOf returns the response behind an error, which is zero if there was none.
func answerOf(err error) http.Response {
	if e, ok := errors.AsType[*rest.ErrorResponse](err); ok {
		return lo.FromPtr(e.Response)
	} else if e, ok := errors.AsType[*rest.RateLimitError](err); ok {
		return lo.FromPtr(e.Response)
	} else if e, ok := errors.AsType[*rest.AbuseRateLimitError](err); ok {
		return lo.FromPtr(e.Response)
	}
	return http.Response{}
}

func status(err error) int { return answerOf(err).StatusCode }

// says looks in GitHub's own words alone, since the error's text also holds the
// request's address, with a branch or label in it.
func says(err error, phrase string) bool {
	e, ok := errors.AsType[*rest.ErrorResponse](err)
	return ok && strings.Contains(strings.ToLower(fmt.Sprint(e.Message, e.Errors)), phrase)
}

// missing is true for a 404, and for the 422 that an unknown commit gets.
func missing(err error) bool {
	return status(err) == http.StatusNotFound || says(err, "no commit found")
}

// throttled turns a rate limit, or any answer with Retry-After, into a *forge.Throttled.
func throttled(err error) error {
	if pause, ok := pauseFor(err); ok {
		return &forge.Throttled{After: min(max(pause, time.Second), time.Hour), Err: err}
	}
	return err
}

// passing is throttled for a job's token, whose caller must also tell an outage from a refusal.
func passing(err error) error {
	_, unreachable := errors.AsType[*url.Error](err)
	if _, limited := pauseFor(err); !limited && (unreachable || status(err) >= http.StatusInternalServerError) {
		return &forge.Throttled{After: time.Second, Err: err}
	}
	return throttled(err)
}

// pauseFor follows the order in GitHub's advice: Retry-After, then the time
// when a spent quota resets, then a minute.
func pauseFor(err error) (time.Duration, bool) {
	response := answerOf(err)
	// The times are by GitHub's clock.
	now, undated := http.ParseTime(response.Header.Get("Date"))
	if undated != nil {
		now = time.Now()
	}
	retry := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(retry, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	if at, err := http.ParseTime(retry); err == nil {
		return at.Sub(now), true
	}
	primary, spent := errors.AsType[*rest.RateLimitError](err)
	if spent && !primary.Rate.Reset.IsZero() {
		return primary.Rate.Reset.Sub(now) + time.Second, true
	}
	_, secondary := errors.AsType[*rest.AbuseRateLimitError](err)
	return time.Minute, spent || secondary || response.StatusCode == http.StatusTooManyRequests ||
		says(err, "rate limit") || says(err, "submitted too quickly")
}

// classify marks the errors that trying again will not cure.
func (c *Client) classify(ctx context.Context, s *session, err error) error {
	if _, limited := pauseFor(err); limited {
		return err
	}
	code := status(err)
	switch {
	case missing(err):
		// GitHub also answers 404 to a credential that cannot see the repository.
		_, _, unseen := s.Repositories.Get(ctx, s.owner, s.name)
		if unseen == nil {
			return fmt.Errorf("%w: %w", forge.ErrNotFound, err)
		}
		if missing(unseen) {
			c.session.forget()
			return fmt.Errorf("the repository does not exist, or the credential cannot see it: %w", unseen)
		}
		return unseen
	case code == http.StatusForbidden && (says(err, "is locked") || says(err, "archived") || says(err, "permission to create labels")),
		(code == http.StatusUnprocessableEntity || code == http.StatusGone) && answerOf(err).Request.Method != http.MethodGet:
		return fmt.Errorf("%w: %w", forge.ErrRefused, err)
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		// The next try reads the secret again.
		c.session.forget()
	}
	return err
}

// expiring keeps a value for a while. Callers who find it missing share one load.
type expiring[T any] struct {
	mu     sync.Mutex
	latest *loading[T]
}

type loading[T any] struct {
	done  chan struct{}
	until time.Time
	value T
	err   error
}

func (e *expiring[T]) get(ctx context.Context, lifetime time.Duration, load func(context.Context) (T, error)) (T, error) {
	e.mu.Lock()
	l := e.latest
	// Round drops the monotonic reading, which stands still while a machine sleeps.
	if now := time.Now().Round(0); l == nil || now.After(l.until) {
		l = &loading[T]{done: make(chan struct{}), until: now.Add(lifetime)}
		e.latest = l
		go func() {
			defer close(l.done)
			// One caller's giving up must not fail the others.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*requestTimeout)
			defer cancel()
			if l.value, l.err = load(ctx); l.err != nil {
				e.forget()
			}
		}()
	}
	e.mu.Unlock()
	select {
	case <-l.done:
		return l.value, l.err
	case <-ctx.Done():
		return lo.Empty[T](), ctx.Err()
	}
}

func (e *expiring[T]) forget() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.latest = nil
}
