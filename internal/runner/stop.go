package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stepform/stepform/internal/job"
)

const (
	// longestGrace is how long an interrupted apply may take when no deadline presses.
	longestGrace = 30 * time.Minute
	// longestMargin bounds how long before the deadline the engine is interrupted.
	longestMargin = 10 * time.Minute
)

// ending is an error that decides the job's outcome.
type ending struct {
	outcome job.Outcome
	reason  string
}

func (e *ending) Error() string { return e.reason }

// with adds what the work said as it stopped, unless that is only that it stopped.
func (e *ending) with(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, e) {
		return e
	}
	return fmt.Errorf("%w\n\n%w", e, err)
}

var (
	errCanceled    = &ending{job.Canceled, "the job was canceled"}
	errInterrupted = &ending{job.Interrupted, "the runner was told to end"}
	errStale       = &ending{job.Stale, "the state changed after the plan was made, so nothing was applied"}
)

// watch stops the work when ctx ends or the deadline draws near, until the
// function that it returns is called.
func (r *runner) watch(ctx context.Context, stop context.CancelCauseFunc) func() {
	if ctx.Err() != nil {
		stop(errInterrupted)
	}
	forget := context.AfterFunc(ctx, func() { stop(errInterrupted) })
	r.grace = longestGrace
	if r.Deadline.IsZero() {
		return func() { forget() }
	}
	left := time.Until(r.Deadline)
	margin := min(left/6, longestMargin)
	// The rest of the margin is for uploads and the report.
	r.grace = max(margin*4/5, time.Second)
	timer := time.AfterFunc(left-margin, func() {
		stop(&ending{job.Failed, fmt.Sprintf("the job ran out of time, and was stopped %s before the runner's limit: raise the runner's timeout, or split the stack",
			max(margin, 0).Round(time.Second))})
	})
	return func() {
		forget()
		timer.Stop()
	}
}
