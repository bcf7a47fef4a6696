package github

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/chore"
	"github.com/stepform/stepform/internal/forge"
)

// answer returns the response behind an error, if there was one.
func answer(err error) *http.Response {
	if e, ok := errors.AsType[*rest.ErrorResponse](err); ok {
		return e.Response
	}
	if e, ok := errors.AsType[*rest.RateLimitError](err); ok {
		return e.Response
	}
	if e, ok := errors.AsType[*rest.AbuseRateLimitError](err); ok {
		return e.Response
	}
	return nil
}

func status(err error) int {
	if response := answer(err); response != nil {
		return response.StatusCode
	}
	return 0
}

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

// later turns a rate limit, or any answer with Retry-After, into a *chore.Later.
func later(err error) error {
	if pause, ok := pauseFor(err); ok {
		return &chore.Later{After: min(max(pause, time.Second), time.Hour), Err: err}
	}
	return err
}

// pauseFor follows the order in GitHub's advice: Retry-After, then the time
// when a spent quota resets, then a minute.
func pauseFor(err error) (time.Duration, bool) {
	response := answer(err)
	if response == nil {
		return 0, false
	}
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
	case code == http.StatusForbidden && (says(err, "is locked") || says(err, "archived")),
		(code == http.StatusUnprocessableEntity || code == http.StatusGone) && answer(err).Request.Method != http.MethodGet:
		return fmt.Errorf("%w: %w", forge.ErrRefused, err)
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		// The next try reads the secret again.
		c.session.forget()
	}
	return err
}
