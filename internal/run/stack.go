package run

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/step"
)

// StackStatus is where a stack stands in a run.
type StackStatus string

// A stack passes through the first four statuses, and ends in one of the rest.
const (
	Queued           StackStatus = "queued"
	Planning         StackStatus = "planning"
	AwaitingApproval StackStatus = "awaiting_approval"
	Applying         StackStatus = "applying"

	Unchanged  StackStatus = "unchanged"
	Planned    StackStatus = "planned"
	Applied    StackStatus = "applied"
	Drifted    StackStatus = "drifted"
	Blocked    StackStatus = "blocked"
	Rejected   StackStatus = "rejected"
	Expired    StackStatus = "expired"
	Superseded StackStatus = "superseded"
	Skipped    StackStatus = "skipped"
	Canceled   StackStatus = "canceled"
	Failed     StackStatus = "failed"
)

// Ended reports whether the status is final.
func (s StackStatus) Ended() bool { return s != Queued && s != AwaitingApproval && !s.InJob() }

// InJob reports whether a job has been granted and has not yet been read back.
func (s StackStatus) InJob() bool { return s == Planning || s == Applying }

// Clean reports whether the stack ended with the world as its code has it.
func (s StackStatus) Clean() bool { return s == Applied || s == Unchanged }

// Stopped reports whether the stack ended on its own failure or on a person's word, or for want of that.
func (s StackStatus) Stopped() bool {
	return s == Failed || s == Canceled || s == Rejected || s == Expired
}

// Refused reports whether the stack ended on a fault or a rule, and on nobody's word.
func (s StackStatus) Refused() bool { return s == Failed || s == Blocked }

// Ref locates a stack's record.
type Ref struct {
	Run   string `json:"run"`
	Index int    `json:"index"`
}

func (r Ref) String() string { return fmt.Sprintf("%s/%05d", r.Run, r.Index) }

// Upstream is a stack that must end before another may plan.
type Upstream struct {
	Ref
	// Needed is true when it must also end clean.
	Needed bool `json:"needed,omitempty"`
}

// Stack is the record of one stack in one run, with its wait, its jobs and its decisions.
type Stack struct {
	Ref
	Repository string `json:"repository"`
	Kind       Kind   `json:"kind"`
	Source     Source `json:"source"`
	// StateID identifies the stack's kept state, and ReadIDs those that it reads.
	StateID   string            `json:"state_id"`
	ReadIDs   map[string]string `json:"read_ids,omitempty"`
	Destroy   bool              `json:"destroy,omitempty"`
	Removed   bool              `json:"removed,omitempty"`
	MovedFrom string            `json:"moved_from,omitempty"`
	Targets   []string          `json:"targets,omitempty"`
	Replace   []string          `json:"replace,omitempty"`
	// Rivals has the keys of the other states that blocked the stack.
	Rivals     []string    `json:"rivals,omitempty"`
	Suspicions []Suspicion `json:"suspicions,omitempty"`
	// Leftover is what another stack's state has left in this one's backend.
	Leftover *Leftover `json:"leftover,omitempty"`
	// Stray is a state file beside a stack that has a backend of its own.
	Stray     *job.Stray `json:"stray,omitempty"`
	Migration *Migration `json:"migration,omitempty"`
	// Because has the first of the changed files that selected the stack, and MoreBecause counts the rest.
	Because     []string `json:"because,omitempty"`
	MoreBecause int      `json:"more_because,omitempty"`
	// Changes is what a deploy of the stack brings, and Writers whom its commits name.
	Changes []Change `json:"changes,omitempty"`
	Writers []string `json:"writers,omitempty"`
	// Against hashes all that a preview's plan depends on.
	Against string `json:"against,omitempty"`
	// Values is what the latest plan was made with, and until then what the selection saw.
	Values Values `json:"given,omitzero"`
	// Asked is true when a person asked for this very stack, and it is no mere dependant.
	Asked bool `json:"asked,omitempty"`
	// RerunScripts has a plan without changes applied all the same, for the scripts after its apply.
	RerunScripts bool `json:"rerun_scripts,omitempty"`
	// Forced plans the stack even when nothing that it reads has moved.
	Forced bool        `json:"forced,omitempty"`
	Waits  []Upstream  `json:"waits,omitempty"`
	Status StackStatus `json:"status"`
	// Detail says why the stack has its status.
	Detail     string `json:"detail,omitempty"`
	CanceledBy string `json:"canceled_by,omitempty"`
	// Mentions has the other stacks that its messages name, and that had no ledger.
	Mentions []string `json:"mentions,omitempty"`
	// Errors are the engine's, if they failed the stack.
	Errors plan.Diagnostics `json:"errors,omitzero"`

	// Token wakes the stack's execution. It is empty when that is not waiting.
	Token     string    `json:"token,omitempty"`
	WaitingIn step.Next `json:"waiting_in,omitempty"`
	Jobs      []JobRef  `json:"jobs,omitempty"`
	// Losses counts the jobs that vanished without doing anything lasting.
	Losses int `json:"losses,omitempty"`
	// Stales counts the plans that went stale.
	Stales int `json:"stales,omitempty"`
	// Basis is what the latest plan job started from.
	Basis Basis          `json:"basis,omitzero"`
	Plan  *Plan          `json:"plan,omitempty"`
	Gate  *approval.Gate `json:"gate,omitempty"`
	// Policy is nil until a plan has been checked, and where there are no policies.
	Policy *Policy `json:"policy,omitempty"`

	// Flow names the flow that Rounds come from. Round counts those that have
	// ended, and Applies those of them that changed something.
	Flow    string       `json:"flow,omitempty"`
	Rounds  []flow.Round `json:"rounds,omitempty"`
	Round   int          `json:"round,omitempty"`
	Applies int          `json:"applies,omitempty"`
	Notes   []job.Note   `json:"notes,omitempty"`
	Wait    *Wait        `json:"wait,omitempty"`
}

// Source is a stack's code at one commit.
type Source struct {
	Spec   stack.Stack `json:"spec"`
	Commit string      `json:"commit"`
	Clone
}

// Clone locates the two parts from which a job checks a commit out.
type Clone struct {
	// Key is that of job.ObjectSource.
	Key string `json:"tree"`
	// Tree is the digest of job.ObjectTree. A source from format 1 has none.
	Tree string `json:"tree_digest,omitempty"`
}

// Basis is what a plan depends on outside Git, as far as Stepform can see it.
type Basis struct {
	// Outputs has a hash for each upstream stack that has any on record.
	Outputs map[string]string `json:"outputs,omitempty"`
	// State is the version of the kept state.
	State int `json:"state,omitempty"`
	// Migrations is that of the state's Home.
	Migrations int `json:"migrations,omitempty"`
}

// Equal reports whether nothing has moved.
func (b Basis) Equal(other Basis) bool {
	return b.State == other.State && b.Migrations == other.Migrations && maps.Equal(b.Outputs, other.Outputs)
}

// JobRef is one of a stack's jobs. Whoever knows the id can claim the job, so
// it never leaves the control plane except to start the runner.
type JobRef struct {
	ID   string   `json:"id"`
	Kind job.Kind `json:"kind"`
	// Queued is when the job got its slot, and Ended when it was read back.
	Queued time.Time `json:"queued,omitzero"`
	Ended  time.Time `json:"ended,omitzero"`
}

// Plan is a stack's current plan.
type Plan struct {
	// Attempt is the number of the job that made it: this stack's, or else From's.
	From    Ref        `json:"from,omitzero"`
	Made    time.Time  `json:"made"`
	Attempt int        `json:"attempt"`
	Facts   plan.Facts `json:"facts"`
	Engine  job.Engine `json:"engine"`
	Digest  string     `json:"digest,omitempty"`
	// Warnings are the first of the engine's, failed check blocks included.
	Warnings plan.Diagnostics `json:"warnings,omitzero"`
	// State is what it was made from.
	State job.State `json:"state,omitzero"`
	// Bindings and SecretPaths are for the ledger, once the plan is applied or has no changes.
	Bindings    string           `json:"bindings,omitempty"`
	SecretPaths plan.SecretPaths `json:"secret_paths,omitempty"`
}

// Name is the stack's name in its repository.
func (s Stack) Name() string { return s.Source.Spec.Name }

// Target is the fingerprint that a deploy takes the stack to, or Gone.
func (s Stack) Target() string {
	if s.Removed {
		return Gone
	}
	return s.Source.Spec.Fingerprint
}

// PlanKey locates one of the objects of the stack's plan.
func (s Stack) PlanKey(name job.Object) string {
	return ObjectKey(cmp.Or(s.Plan.From, s.Ref), s.Plan.Attempt, name)
}

// Job returns the latest job.
func (s Stack) Job() JobRef {
	if len(s.Jobs) == 0 {
		return JobRef{}
	}
	return s.Jobs[len(s.Jobs)-1]
}

// Runs reports whether the stack is in the job with that id.
func (s Stack) Runs(id string) bool { return s.Status.InJob() && s.Job().ID == id }

// NextJob is the kind of job that the stack needs next.
func (s Stack) NextJob() job.Kind {
	switch {
	case s.Kind == Unlock:
		return job.Unlock
	case s.Kind == Migrate:
		return job.Migrate
	case s.Gate != nil && !s.Checking():
		return job.Apply
	case s.Kind == Preview:
		return job.Preview
	case s.Kind == Drift:
		return job.Drift
	}
	return job.Plan
}

// Next is where an execution goes when its stack is between jobs.
func (s Stack) Next() step.Next {
	switch {
	case s.Status.Ended():
		return step.ToEnd
	case s.NextJob().Runner() == job.Apply:
		return step.ToApproval
	}
	return step.ToTurn
}

// InItsWait reports whether the stack's execution waits in the state from which its next job starts.
func (s Stack) InItsWait() bool { return s.Token != "" && s.WaitingIn == s.Next() }

// End gives the stack a final status.
func (s *Stack) End(status StackStatus, detail string) {
	s.Status, s.Detail = status, detail
}

// Start puts a queued stack in a new job.
func (s *Stack) Start(id string, f Facts) {
	kind := s.NextJob()
	s.Jobs = append(s.Jobs, JobRef{ID: id, Kind: kind, Queued: f.Now})
	if kind.Runner() == job.Apply {
		s.Status, s.Detail = Applying, ""
		return
	}
	s.Status, s.Basis = Planning, f.Basis
	s.RerunScripts = s.Kind == Deploy && f.Ledger.FailedScripts.Pending() && s.round().Verifies()
	if s.Wait != nil {
		s.Detail = ""
	}
}

// stateMoved is why a plan is stale.
const stateMoved = "the state moved"

// maxStales keeps a state that never rests from looping a run for ever.
const maxStales = 5

// Replan throws the plan away, and its approvals with it.
func (s *Stack) Replan(why string) {
	s.Plan, s.Gate, s.Policy = nil, nil, nil
	if s.Stales++; s.Stales > maxStales {
		s.End(Failed, fmt.Sprintf("%d plans in a row went stale before their apply: something else keeps writing this state", s.Stales))
		return
	}
	s.Status, s.Detail = Queued, why+" after the plan, so nothing was applied and it is planned again"
}
