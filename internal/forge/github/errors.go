package github

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/forge"
)

// answer is the response behind an error. It is zero if there was none.
type answer struct {
	status int
	method string
	header http.Header
}

func answerOf(err error) answer {
	var response *http.Response
	if e, ok := errors.AsType[*rest.ErrorResponse](err); ok {
		response = e.Response
	} else if e, ok := errors.AsType[*rest.RateLimitError](err); ok {
		response = e.Response
	} else if e, ok := errors.AsType[*rest.AbuseRateLimitError](err); ok {
		response = e.Response
	}
	if response == nil {
		return answer{}
	}
	return answer{status: response.StatusCode, method: response.Request.Method, header: response.Header}
}

func status(err error) int { return answerOf(err).status }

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
	now, undated := http.ParseTime(response.header.Get("Date"))
	if undated != nil {
		now = time.Now()
	}
	retry := response.header.Get("Retry-After")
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
	return time.Minute, spent || secondary || response.status == http.StatusTooManyRequests ||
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
		(code == http.StatusUnprocessableEntity || code == http.StatusGone) && answerOf(err).method != http.MethodGet:
		return fmt.Errorf("%w: %w", forge.ErrRefused, err)
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		// The next try reads the secret again.
		c.session.forget()
	}
	return err
}
