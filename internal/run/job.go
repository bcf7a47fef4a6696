package run

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// CheckoutIndex stands in for a stack's index in the Ref of a checkout job.
const CheckoutIndex = -1

// MaxLosses is how many jobs may vanish before a stack or a checkout gives up.
const MaxLosses = 3

// Job is the record of one runner process.
type Job struct {
	JobRef
	Ref     Ref `json:"ref"`
	Attempt int `json:"attempt"`

	// Proof is the hash of the claimant's secret, and Session its caller on AWS.
	Proof   string `json:"proof,omitempty"`
	Session string `json:"session,omitempty"`
	// Contested is true once a second claimant has come.
	Contested bool      `json:"contested,omitempty"`
	Beat      time.Time `json:"beat,omitzero"`
	// Chunks counts the pieces of the log.
	Chunks int         `json:"chunks,omitempty"`
	Result *job.Result `json:"result,omitempty"`
	// Sources is what the broker saw as it started a checkout.
	Sources SourceHashes `json:"sight,omitzero"`
	// Values is what a job that plans was handed, if that is not its stack's Values.
	Values Values `json:"given,omitzero"`
	// Trees has the digests of the stored trees that a checkout holds for its run.
	Trees []string `json:"trees,omitempty"`
}

// CurrentJob returns a new record for the stack's latest job.
func (s Stack) CurrentJob() Job {
	return Job{JobRef: s.Job(), Ref: s.Ref, Attempt: len(s.Jobs)}
}

// CurrentCheckout returns a new record for the run's latest checkout.
func (r Run) CurrentCheckout() Job {
	n := len(r.Checkouts)
	return Job{JobRef: JobRef{ID: r.Checkouts[n-1], Kind: job.Checkout}, Ref: Ref{Run: r.ID, Index: CheckoutIndex}, Attempt: n}
}

// Claimed reports whether a runner has taken the job. An apply has then begun.
func (j Job) Claimed() bool { return j.Proof != "" }

// Alive reports whether a runner holds the job and has been heard from lately.
func (j Job) Alive(now time.Time) bool {
	return j.Claimed() && j.Result == nil && now.Sub(j.Beat) < job.Lease
}

// ObjectKey locates one of a job's objects.
func ObjectKey(ref Ref, attempt int, name job.Object) string {
	if name == job.ObjectErroredState {
		// It is state, and so lies where nothing expires.
		return fmt.Sprintf("errored/%s/%d/%s", ref, attempt, name)
	}
	if ref.Index == CheckoutIndex {
		return fmt.Sprintf("runs/%s/checkout/%d/%s", ref.Run, attempt, name)
	}
	return fmt.Sprintf("runs/%s/%d/%s", ref, attempt, name)
}

// Key locates one of the job's objects.
func (j Job) Key(name job.Object) string { return ObjectKey(j.Ref, j.Attempt, name) }

// ChunkKey locates a piece of the job's log.
func (j Job) ChunkKey(n int) string { return j.Key(job.Object(fmt.Sprintf("log/%06d", n))) }

// SourceKey locates a source that a checkout makes. A deploy's outlives its
// run, because a removed stack is destroyed from the code last applied.
func (j Job) SourceKey(kind Kind, name job.Object) string {
	if kind.LeavesSource() {
		return fmt.Sprintf("source/%s/%d/%s", j.Ref.Run, j.Attempt, name)
	}
	return j.Key(name)
}

// SourceRun returns the run in a deploy's SourceKey.
func SourceRun(key string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(key, "source/"), "/")
	return id
}

// ExportsKey locates the outputs that the job hands to other stacks. They outlive their run.
func (j Job) ExportsKey() string {
	return fmt.Sprintf("exports/%s/%d/%s", j.Ref, j.Attempt, job.ObjectExports)
}

// Contest is the error of a job that two runners claimed.
const Contest = "a second runner claimed this job, so neither is trusted: find out who else can read the job's id"

// ApplyResult reads a closed job back into its stack. A deploy's plan with changes
// leaves the stack Planning, for the caller to open its gate. lock is the
// holder of the kept state's lock, if any.
func (s *Stack) ApplyResult(j Job, f Facts, lock *job.LockHolder) {
	s.Jobs = slices.Clone(s.Jobs)
	s.Jobs[len(s.Jobs)-1].Ended = f.Now
	result := *j.Result
	if result.Outcome != job.Unready && (len(result.Notes) > 0 || len(s.Notes) > 0) {
		s.note(result.Notes)
	}
	stop, why := f.Stop(*s)
	switch {
	case j.Kind == job.Apply && j.Claimed():
		s.readApply(j, stop, why, lock)
	case j.Contested:
		s.End(Failed, Contest)
	case j.Kind == job.Unlock && result.Outcome == job.Succeeded:
		s.End(Unchanged, "the lock is removed")
	case j.Kind == job.Migrate && result.Outcome == job.Succeeded:
		s.End(Unchanged, "its state now has "+text.Plural(result.State.Count, "resource"))
	case stop != "":
		s.End(stop, why)
	case result.Outcome == job.Succeeded && s.Checking():
		s.standAt(s.Gate.Checked(f.Now))
	case result.Outcome == job.Unready && s.Gate == nil:
		s.readUnready(result, f.Now)
	case result.Outcome == job.Succeeded && j.Kind != job.Apply:
		s.readPlan(j, f)
	case result.Outcome == job.Canceled && j.Kind == job.Apply:
		// A freeze, a migration or an unapplied upstream turned it away before it began.
		s.Status = Queued
	case result.Outcome == job.Failed || result.Outcome == job.Unready:
		s.End(Failed, result.Error)
		s.Errors = result.Errors
	default:
		// Nothing lasting has happened, so another job is safe.
		if s.Losses++; s.Losses >= MaxLosses || s.Kind.TendsState() && j.Claimed() {
			s.End(Failed, fmt.Sprintf("the %s job did not finish: %s", j.Kind, cmp.Or(result.Error, string(result.Outcome))))
			return
		}
		s.Status, s.Detail = Queued, ""
	}
}

func (s *Stack) readPlan(j Job, f Facts) {
	result := j.Result
	s.Plan = &Plan{Attempt: j.Attempt, Made: f.Now, Facts: result.Facts, Engine: result.Engine, Bindings: result.Bindings, State: result.State, Warnings: result.Warnings}
	s.Plan.SecretPaths, s.Wait, s.Values = result.SecretPaths, nil, cmp.Or(j.Values, s.Values)
	switch {
	case s.Kind == Preview && s.more():
		s.End(Planned, fmt.Sprintf("this is the first of the %d plans of the flow %s", len(s.Rounds), s.Flow))
	case !result.Facts.Changes && !s.RerunScripts:
		s.End(Unchanged, "")
	case s.Kind == Preview:
		s.End(Planned, "")
	case s.Kind == Drift && f.Ledger.Applied != s.Source.Spec.Fingerprint:
		s.End(Planned, "this is no drift: the stack's code has not been applied")
	case s.Kind == Drift && f.Ledger.Values.Differs(s.Values):
		s.End(Planned, "this is no drift: the stack has not been applied since its variables or its rule changed")
	case s.Kind == Drift:
		s.End(Drifted, "")
	case s.round().Apply == nil:
		s.End(Planned, "the flow "+s.Flow+" has no apply")
	case result.Digest == "":
		s.End(Failed, "the plan job saved no plan")
	default:
		s.Plan.Digest = result.Digest
	}
}

// readApply never starts another apply: only a stale one, which changed
// nothing, leads to a new plan.
func (s *Stack) readApply(j Job, stop StackStatus, why string, lock *job.LockHolder) {
	const partial = "; some changes may have been made"
	switch result := j.Result; {
	case j.Contested:
		s.End(Failed, Contest+partial)
	case result.Outcome == job.Succeeded:
		s.End(Applied, "")
		return
	case result.Outcome == job.Stale:
		s.Replan(cmp.Or(result.Outdated, stateMoved))
		return
	case result.Outcome == job.Failed || result.ErroredState:
		s.End(Failed, result.Error)
		s.Errors = result.Errors
	case result.Outcome == job.Lost:
		s.End(Failed, "the runner was lost during the apply ("+result.Error+")"+partial+", and the state may lack the last of them")
		if !s.Source.Spec.State.Kept {
			s.Detail += "\nits backend may still be locked: the next apply shows the lock's id"
		}
	case stop != "":
		s.End(stop, why+" during the apply"+partial)
	default:
		s.End(Failed, "the apply was interrupted"+partial)
	}
	if s.round().Verifies() {
		s.Detail += fmt.Sprintf("\nthe scripts after its apply have yet to pass: `stepform retry %s` runs them again, unless someone %s", s.Run, s.waiveAdvice())
	}
	if lock != nil && !strings.Contains(s.Detail, lock.ID) {
		s.Detail += "\n" + LockAdvice(s.Name(), *lock)
	}
}

func (s Stack) waiveAdvice() string {
	return fmt.Sprintf("waives them with `stepform waive %s %s --reason TEXT`", s.Run, text.ShellQuote(s.Name()))
}
