// Package runner does one job: it claims the job from the broker, checks out,
// plans or applies, and reports. The same code runs in CodeBuild, Fargate and
// Lambda, and as the embedded engine's child process.
//
// A job has two contexts. Its work stops when the job is canceled, the process
// is told to end, time runs out or the broker is gone. Whatever keeps state and
// tells the outcome goes on after that.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/text/mask"
)

// Options says which job to run, and on what kind of machine.
type Options struct {
	// Job is the job's id, and Broker the broker's base URL.
	Job, Broker string
	// Client makes the calls to the broker, and signs them on AWS. Nil means a plain client.
	Client *http.Client
	// WorkDir holds the job's directory. CacheDir holds engines and providers,
	// and is within WorkDir when empty.
	WorkDir, CacheDir string
	// Shared says that other runners use WorkDir too, so that each stack needs a directory of its own.
	Shared bool
	// Environ is the environment from which the engine's is picked.
	Environ []string
	// Inherit lets a rule without roles use the credentials and tool configuration in Environ.
	Inherit bool
	// Install allows an engine to be downloaded.
	Install bool
	// NoPreviews fails a preview before it runs anything, for a sandbox that later jobs reuse.
	NoPreviews bool
	// Deadline is when the platform kills the runner. Zero means never.
	Deadline time.Time
	// Heartbeat is the longest time between heartbeats. Zero means 5 seconds.
	Heartbeat time.Duration
	// Stderr gets what the broker could not be told, and none of the engine's output. It may be nil.
	Stderr io.Writer

	// lease and lockWait stand in for job.Lease and stateLockWait in tests.
	lease, lockWait time.Duration
}

// claimedJob is what every part of a job's work knows.
type claimedJob struct {
	Options
	job.Description
	broker  *brokerClient
	secrets *mask.Set
	log     *jobLog
	// lasting never ends with the work. It is for state, uploads and the report.
	lasting context.Context
	// grace is how long an interrupted apply has to save its state.
	grace time.Duration
	clone clone
	// former is true while a migration works with the stack's former code.
	former bool
}

// runner takes a claimed job from its empty directory to its result.
type runner struct{ *claimedJob }

// Run claims a job, does it and reports. It returns nil when the result was
// delivered, whatever that was, and when the job is no longer wanted. When ctx
// ends, the engine is interrupted and Run returns once it has saved its state.
func Run(ctx context.Context, opts Options) error {
	if err := opts.complete(); err != nil {
		return err
	}
	r := runner{&claimedJob{
		Options: opts, secrets: new(mask.Set), lasting: context.WithoutCancel(ctx),
		broker: &brokerClient{URL: opts.Broker, Job: opts.Job, HTTP: opts.Client, Patience: opts.lease / 10},
	}}
	defer context.AfterFunc(ctx, r.broker.Hurry)()
	claim, err := r.broker.Claim(r.lasting)
	if refused, ok := errors.AsType[*job.Refused](err); ok && refused.Status == http.StatusGone {
		return nil
	} else if err != nil {
		return fmt.Errorf("claiming the job: %w", err)
	}
	r.Description, r.broker.Patience = claim.Description, opts.lease/2
	r.secrets.Add(opts.Job, claim.Secret)
	r.log = newJobLog(r.secrets)

	work, stop := context.WithCancelCause(r.lasting)
	defer stop(nil)
	defer r.watch(ctx, stop)()
	endHeartbeats := r.startHeartbeats(stop)
	result := r.conclude(work, r.do)
	endHeartbeats()

	if err := r.broker.Call(r.lasting, job.RouteFinish, result, nil); err != nil {
		fmt.Fprintf(r.Stderr, "The job's outcome was %q. %s\n", result.Outcome, result.Error)
		return fmt.Errorf("reporting the job's result: %w", err)
	}
	return nil
}

func (o *Options) complete() (err error) {
	switch {
	case o.Job == "":
		return fmt.Errorf("no job to run: %s is not set", job.EnvID)
	case o.Broker == "":
		return fmt.Errorf("no broker to call: %s is not set", job.EnvBroker)
	case o.WorkDir == "":
		return errors.New("no directory to work in")
	}
	o.Heartbeat = cmp.Or(o.Heartbeat, 5*time.Second)
	o.lease, o.lockWait = cmp.Or(o.lease, job.Lease), cmp.Or(o.lockWait, stateLockWait)
	if o.Stderr == nil {
		o.Stderr = io.Discard
	}
	if o.WorkDir, err = filepath.Abs(o.WorkDir); err != nil {
		return err
	}
	o.CacheDir, err = filepath.Abs(cmp.Or(o.CacheDir, filepath.Join(o.WorkDir, "cache")))
	return err
}

// do does the job in an empty directory. It fills in result as far as it gets.
func (r *runner) do(ctx context.Context, result *job.Result) error {
	var work func(context.Context, string, *job.Result) error
	switch {
	case r.Kind == job.Checkout && r.Source != nil && len(r.Source.Tags) > 0:
		work = checkoutJob{r.claimedJob}.publishTags
	case r.Kind == job.Checkout && r.Source != nil:
		work = checkoutJob{r.claimedJob}.checkout
	case r.Kind == job.Unlock && r.Work != nil:
		work = r.inSession(unlock)
	case r.Kind == job.Migrate && r.Work != nil && r.Work.Former != nil:
		work = r.migrate
	case r.Kind == job.Apply && r.Work != nil:
		work = r.inSession(applyStack)
	case r.Kind == job.Plan && r.Work != nil && r.Work.Check:
		work = r.inSession(checkPlan)
	case (r.Kind == job.Plan || r.Kind == job.Preview || r.Kind == job.Drift) && r.Work != nil:
		work = r.inSession(planStack)
	default:
		return fmt.Errorf("this runner cannot do the %q job that it was given: it may be older than the broker", r.Kind)
	}
	if r.Kind == job.Preview && r.NoPreviews {
		return errors.New("this runner takes no previews, since later jobs reuse its sandbox: run previews on CodeBuild or Fargate")
	}
	dir, release, err := r.takeDirectory(ctx)
	if err != nil {
		return fmt.Errorf("preparing the job's directory: %w", err)
	}
	defer release()
	if err = work(ctx, dir, result); err == nil {
		r.spareClone(dir)
	}
	return err
}

// conclude runs work and turns the way in which it ends into a result.
func (r *runner) conclude(ctx context.Context, work func(context.Context, *job.Result) error) job.Result {
	result := job.Result{Outcome: job.Succeeded}
	err := func() (err error) {
		defer func() {
			if fault := recover(); fault != nil {
				err = fmt.Errorf("the runner crashed: %v\n%s", fault, debug.Stack())
			}
		}()
		return work(ctx, &result)
	}()
	if err == nil {
		return result
	}
	result.Outcome, result.Digest = job.Failed, ""
	if e, ok := errors.AsType[*ending](context.Cause(ctx)); ok {
		result.Outcome, err = e.outcome, e.with(err)
	} else if e, ok := errors.AsType[*ending](err); ok {
		result.Outcome = e.outcome
		if cause, ok := strings.CutSuffix(e.reason, outdatedSuffix); ok {
			result.Outdated = cause
		}
	}
	if result.ErroredState {
		// Somebody has to act, whatever stopped the job.
		result.Outcome = job.Failed
	}
	result.Error = clip(r.secrets.String(printable(err.Error())))
	result.Errors = r.asData(engine.Errors(err), plan.SeverityError).First(plan.MaxRecordedDiagnostics)
	r.log.Say("%s", text.FirstLine(result.Error))
	return result
}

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

const outdatedSuffix = " after the plan, so nothing was applied"

// outdated ends an apply whose plan must be made again, for a cause other than the state.
func outdated(cause string) error { return &ending{job.Stale, cause + outdatedSuffix} }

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
