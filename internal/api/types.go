// Package api is the HTTP API under /api/v1: its documents, its server and its
// client. The command line speaks nothing else, in process or with --server.
package api

import (
	"time"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

// Prefix starts the path of every route.
const Prefix = "/api/v1"

// Error is the body of a failed call.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Identity is the caller, as the deployment knows them.
type Identity struct {
	Name  string   `json:"name"`
	Teams []string `json:"teams"`
	Admin bool     `json:"admin"`
}

// Repository is one that a deployment runs.
type Repository struct {
	Name   string `json:"name"`
	URL    string `json:"url"`
	Branch string `json:"branch,omitempty"`
}

// Repositories lists a deployment's repositories.
type Repositories struct {
	Repositories []Repository `json:"repositories"`
}

// Run is one execution of the state machine.
type Run struct {
	ID   string   `json:"id"`
	Kind run.Kind `json:"kind"`
	// Status is awaiting_approval only when nothing can move without a person.
	Status run.Status `json:"status"`
	// Frozen is true when all that it awaits is the lifting of a freeze.
	Frozen     bool   `json:"frozen,omitempty"`
	Commit     string `json:"commit"`
	Subject    string `json:"subject,omitempty"`
	Repository string `json:"repository"`
	Actor      string `json:"actor"`
	// Local is true for a run of the caller's own, outside any deployment.
	Local bool `json:"local,omitempty"`
	// Uploaded is true for a preview of somebody's working tree, whose commit is on no forge.
	Uploaded bool      `json:"uploaded,omitempty"`
	Error    string    `json:"error,omitempty"`
	Warnings []string  `json:"warnings,omitempty"`
	Created  time.Time `json:"created"`
	Ended    time.Time `json:"ended,omitzero"`
	// Retries is the run that this one tries again.
	Retries string `json:"retries,omitempty"`
	// Pull is the pull request of a preview, and Changes is what a deploy brings.
	Pull    *RunPull    `json:"pull,omitempty"`
	Changes []RunChange `json:"changes,omitempty"`
	// Stacks is empty until the checkout has been read.
	Stacks []Stack `json:"stacks"`
}

// Runs is a page of runs, newest first.
type Runs struct {
	Runs []Run `json:"runs"`
	// Next is the value of before for the next page.
	Next string `json:"next,omitempty"`
}

// RunFilter narrows a list of runs.
type RunFilter struct {
	Repository string
	// Open keeps the runs that have not ended.
	Open   bool
	Before string
	Limit  int
}

// Stack is one stack's part in a run.
type Stack struct {
	Path   string          `json:"path"`
	Status run.StackStatus `json:"status"`
	Error  string          `json:"error"`
	Counts plan.Counts     `json:"counts"`
	// Frozen is true for a queued stack whose plan is approved, and whose apply a freeze holds.
	Frozen bool `json:"frozen,omitempty"`
	// Note explains a status that is no error, such as what a stack waits for.
	Note    string `json:"note,omitempty"`
	Destroy bool   `json:"destroy,omitempty"`
	// Because has some of the changed files that selected the stack.
	Because []string `json:"because,omitempty"`
	// Planned is true when there is a plan to read.
	Planned  bool      `json:"planned,omitempty"`
	Digest   string    `json:"digest,omitempty"`
	Engine   string    `json:"engine,omitempty"`
	Approval *Approval `json:"approval,omitempty"`
	// Warnings are the engine's first, failed check blocks included. The plan has more of them.
	Warnings plan.Diagnostics `json:"warnings,omitzero"`
	// Policy is what the policies said of the plan.
	Policy *RunPolicy `json:"policy,omitempty"`
	// Flow names the stack's flow, and Notes are what its scripts added.
	Flow  string    `json:"flow,omitempty"`
	Notes []JobNote `json:"notes,omitempty"`
	// Wait is set while the stack waits for a condition, which Note names.
	Wait *RunWait `json:"wait,omitempty"`
}

// Approval is the gate before the apply of a stack's current plan.
type Approval struct {
	// Team names the teams that decide now, and Gate counts from 1 to Gates.
	Team    string    `json:"team,omitempty"`
	Gate    int       `json:"gate"`
	Gates   int       `json:"gates"`
	Needed  int       `json:"needed"`
	Expires time.Time `json:"expires"`
	// Name is what the flow calls this gate. Waiver is true when it needs a waiver, not an approval.
	Name   string `json:"name,omitempty"`
	Waiver bool   `json:"waiver,omitempty"`
	// MayApprove and MayWaive say what the caller can do now.
	MayApprove bool `json:"may_approve,omitempty"`
	MayWaive   bool `json:"may_waive,omitempty"`
	// Cautions say why this plan needs a closer look.
	Cautions  []string      `json:"cautions,omitempty"`
	Decisions []RunDecision `json:"decisions,omitempty"`
}

// Decide approves or rejects plans. With no plans it takes all that wait.
type Decide struct {
	Plans   []RunPlanRef `json:"plans,omitempty"`
	Comment string       `json:"comment,omitempty"`
}

// Waive lets denied plans go on to their approval. With no plans it takes all that are denied.
type Waive struct {
	Plans  []RunPlanRef `json:"plans,omitempty"`
	Reason string       `json:"reason"`
}

// Cancel stops the named stacks, or the whole run.
type Cancel struct {
	Stacks []string `json:"stacks,omitempty"`
}

// Retry plans the named stacks afresh, or all that were not applied.
type Retry struct {
	Stacks []string `json:"stacks,omitempty"`
	Yes    bool     `json:"yes,omitempty"`
}

// Freeze names the applies to hold, or to let go. An empty pattern matches every stack.
type Freeze struct {
	Repository string `json:"repository,omitempty"`
	Pattern    string `json:"pattern,omitempty"`
	Reason     string `json:"reason,omitempty"`
	// By says whose freeze to lift, where several people have frozen the pattern.
	By string `json:"by,omitempty"`
	// Key, from a Lift, has the freeze lifted only if that releases the plans which were listed.
	Key string `json:"key,omitempty"`
}

// Freezes lists the freezes in force.
type Freezes struct {
	Freezes []RunFreeze `json:"freezes"`
	// Released has the plans that a lift has just let go.
	Released []Release `json:"released,omitempty"`
}

// Log is a page of the log of a stack's jobs, or of the checkout.
type Log struct {
	Text string `json:"text"`
	// Cursor asks for what follows.
	Cursor string `json:"cursor"`
	// More is true when the next page has text already.
	More bool `json:"more"`
	// Done is true when nothing will follow.
	Done bool `json:"done"`
}

// KnownStack is what the pipeline remembers of a stack.
type KnownStack struct {
	Path   string       `json:"path"`
	Status run.Standing `json:"status"`
	// Labels begins with the status, which here is also unapplied when the pending deploy has
	// changes, has failed or is blocked. Any of held, drifted, frozen and locked follow.
	Labels  []string      `json:"labels"`
	Pending *PendingStack `json:"pending,omitempty"`
	// Commit was the last to be applied.
	Commit string   `json:"commit,omitempty"`
	Run    string   `json:"run,omitempty"`
	After  []string `json:"after"`
	Held   string   `json:"held,omitempty"`
}

// KnownStacks lists a repository's stacks.
type KnownStacks struct {
	Stacks []KnownStack `json:"stacks"`
	// Kept has the directories whose state Stepform keeps, and Known those that have had a deploy.
	Kept  []string `json:"kept,omitempty"`
	Known []string `json:"known,omitempty"`
}

// StateRef names a stack whose state Stepform keeps. A deployment with one
// repository needs no name for it.
type StateRef struct {
	Repository string `json:"repository,omitempty"`
	Stack      string `json:"stack"`
}

// StateVersion is one write of a kept state.
type StateVersion struct {
	Version int       `json:"version"`
	Serial  uint64    `json:"serial"`
	Lineage string    `json:"lineage"`
	Created time.Time `json:"created"`
	// Run is set for an apply's write, and Actor for a person's.
	Run   string `json:"run,omitempty"`
	Actor string `json:"actor,omitempty"`
	// Command is the person's: push, mv or rm.
	Command string `json:"command,omitempty"`
	// Purged is true when the version's content has been deleted.
	Purged bool `json:"purged,omitempty"`
}

// StateLock is the lock on a kept state.
type StateLock struct {
	ID    string    `json:"id"`
	Run   string    `json:"run"`
	Since time.Time `json:"since"`
}

// StateHistory lists versions, newest first.
type StateHistory struct {
	Versions []StateVersion `json:"versions"`
	Lock     *StateLock     `json:"lock,omitempty"`
	// LeftInClear is true when OpenTofu has encrypted the current version, and not an earlier one.
	LeftInClear bool `json:"left_in_clear,omitempty"`
}

// StateUpload is a place to PUT a state file. A relative URL is on the API's host.
type StateUpload Upload

// StatePush makes an upload the current state.
type StatePush struct {
	StateRef
	Upload string `json:"upload"`
	// Force allows another lineage, a serial that is not newer, and undoing what was written since the file was pulled.
	Force bool `json:"force,omitempty"`
}

// StateUnlock frees a kept state from an apply that has ended.
type StateUnlock struct {
	StateRef
	// ID, when given, must be the lock's.
	ID string `json:"id,omitempty"`
}

// Unlocked has the lock that was removed, if there was one.
type Unlocked struct {
	Lock *StateLock `json:"lock"`
}

// Audit is a page of the audit trail, newest first.
type Audit struct {
	Events []RunEvent `json:"events"`
	Next   string     `json:"next,omitempty"`
}

// The results of a check.
const (
	CheckOK      = "ok"
	CheckWarning = "warning"
	CheckFailed  = "failed"
)

// Check is one of doctor's findings.
type Check struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
}

// Checks is doctor's report.
type Checks struct {
	Checks []Check `json:"checks"`
}
