// Package run holds the pipeline's records and the rules that change them.
// Nothing here does I/O: a handler reads the records, asks, and commits the answer.
package run

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Kind says what a run is for.
type Kind string

// The kinds of run. Only a deploy can apply.
const (
	Deploy  Kind = "deploy"
	Preview Kind = "preview"
	Drift   Kind = "drift"
	// Unlock removes a lock from one stack's own backend, which takes its apply role.
	Unlock Kind = "unlock"
	// Migrate brings one stack's state to where the stack now keeps it, with the same role.
	Migrate Kind = "migrate"
)

// Kinds lists every kind of run.
var Kinds = []Kind{Deploy, Preview, Drift, Unlock, Migrate}

// TendsState reports whether a run of this kind plans nothing, and is an admin's work on one state.
func (k Kind) TendsState() bool { return k == Unlock || k == Migrate }

// LeavesSource reports whether a ledger can come to point at the source of such a run.
func (k Kind) LeavesSource() bool { return k == Deploy || k == Migrate }

// Status is where a run stands.
type Status string

// The statuses of a run.
const (
	Running       Status = "running"
	Waiting       Status = "awaiting_approval"
	Succeeded     Status = "succeeded"
	RunFailed     Status = "failed"
	RunCanceled   Status = "canceled"
	RunRejected   Status = "rejected"
	RunExpired    Status = "expired"
	RunSuperseded Status = "superseded"
)

// Ended reports whether the status is final.
func (s Status) Ended() bool { return s != Running && s != Waiting }

// Mode says which stacks a run takes.
type Mode string

// The ways to select stacks.
const (
	// Unapplied takes every stack whose fingerprint is not yet applied.
	Unapplied Mode = "unapplied"
	// Changed takes those whose fingerprint is not the one last attempted, as a push does.
	Changed Mode = "changed"
	All     Mode = "all"
	// Named takes Request.Stacks.
	Named Mode = "stacks"
	// SinceBase takes what changed since the merge base with Request.Base.
	SinceBase Mode = "base"
)

// Request asks for a run.
type Request struct {
	// Repository may be left out when a deployment has only one.
	Repository string `json:"repository,omitempty"`
	// Kind is a deploy when empty.
	Kind Kind `json:"kind,omitempty"`
	// Commit is the head of the repository's branch when empty. A deployment
	// applies no other.
	Commit string `json:"commit,omitempty"`
	// Upload is the id of a working tree that the actor has uploaded. A preview plans it in place of a commit.
	Upload string `json:"upload,omitempty"`
	// Select follows from Stacks or Base when empty, and is otherwise Unapplied.
	Select Mode     `json:"select,omitempty"`
	Stacks []string `json:"stacks,omitempty"`
	// Dependants adds the stacks that come after the named ones.
	Dependants bool   `json:"dependants,omitempty"`
	Base       string `json:"base,omitempty"`
	Destroy    bool   `json:"destroy,omitempty"`
	// Targets and Replace are addresses in the one named stack.
	Targets []string `json:"targets,omitempty"`
	Replace []string `json:"replace,omitempty"`
	// Flow replaces the stacks' own flows with the one of that name.
	Flow string `json:"flow,omitempty"`
	// Rule keeps a drift check to the stacks whose rule has this match.
	Rule string `json:"rule,omitempty"`
	// Lock is the id of the lock that an unlock removes.
	Lock string `json:"lock,omitempty"`
	// Force lets a migration replace a state that is no earlier copy of its own.
	Force bool `json:"force,omitempty"`

	// Dir is the working copy of a local run. Yes and Jobs count only there.
	Dir  string `json:"dir,omitempty"`
	Yes  bool   `json:"yes,omitempty"`
	Jobs int    `json:"jobs,omitempty"`
}

// Run is the record of one execution.
type Run struct {
	ID      string  `json:"id"`
	Request Request `json:"request"`
	Actor   string  `json:"actor"`
	// Teams are those of an actor whose role may not cover every stack.
	Teams   []string  `json:"teams,omitzero"`
	Origin  Origin    `json:"origin,omitzero"`
	Created time.Time `json:"created"`
	Phase   Phase     `json:"phase"`
	// Status is Running until the run has ended.
	Status Status    `json:"status"`
	Ended  time.Time `json:"ended,omitzero"`
	Error  string    `json:"error,omitempty"`

	// Checkouts has the ids of the checkout jobs. The last one counts.
	Checkouts []string `json:"checkouts,omitempty"`
	// Seen is the repository's order when the last checkout was made.
	Seen int64 `json:"seen,omitempty"`
	// Looked is when that checkout began.
	Looked time.Time `json:"looked,omitzero"`

	Commit  string `json:"commit,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Committer is who the commit says wrote it. It is only for showing.
	Committer string `json:"committer,omitempty"`
	// Base is what a pull request was merged into, and Changes what a deploy brings.
	Base     string   `json:"base,omitempty"`
	Changes  []Change `json:"changes,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Writers are whom the commits of a preview's pull request name.
	Writers []string `json:"writers,omitempty"`
	// Mentions has the stacks that the warnings name, and that had no ledger.
	Mentions []string `json:"mentions,omitempty"`
	// Policies is job.Findings.Policies of the last checkout.
	Policies string `json:"policies,omitempty"`
	// Undelivered says, for each channel, why its last message has not gone out.
	Undelivered map[string]string `json:"undelivered,omitempty"`
	// Selection is the key of the stored Selection.
	Selection string `json:"selection,omitempty"`
	Stacks    int    `json:"stacks,omitempty"`
	// Importers has the indexes of a deploy's stacks that have import blocks.
	Importers []int `json:"importers,omitempty"`
	// ComparesPlans is true when one stack's plan may wait for another's.
	ComparesPlans bool `json:"compares_plans,omitempty"`

	// Pruned is true once retention has removed the run's plans and logs.
	Pruned bool `json:"pruned,omitempty"`

	CanceledBy string `json:"canceled_by,omitempty"`
	// Abandoned says why no execution will carry the run any further.
	Abandoned string `json:"abandoned,omitempty"`
}

// New returns a run that has yet to check out.
func New(now time.Time, actor string, request Request, origin Origin) Run {
	r := Run{ID: NewID(now), Request: request, Actor: actor, Origin: origin, Created: now, Phase: CheckingOut, Status: Running}
	if origin.Pull != nil {
		r.Commit = origin.Pull.Head
	} else if r.Local() {
		r.Commit = request.Commit
	}
	return r
}

// Local reports whether the run is the caller's own, outside any deployment.
func (r Run) Local() bool { return r.Request.Dir != "" }

// Pool names the slots that the run's jobs take. A local run has its own, so
// that a process that has died holds up nobody else.
func (r Run) Pool() string {
	if r.Local() {
		return r.ID
	}
	return "deployment"
}

// checkoutGrace keeps a checkout that hangs from outliving a cancel for ever.
const checkoutGrace = 10 * time.Minute

// WantsCheckout is false after a cancel, except for a while in a push's deploy:
// its stacks must be selected to be shown as unapplied, and then end as canceled.
func (r Run) WantsCheckout(now time.Time) bool {
	return r.CanceledBy == "" || r.Origin.Pushed != "" && now.Sub(r.Created) < checkoutGrace
}

// Outcome is the final status of a run whose stacks have all ended.
func (r Run) Outcome(stacks []Stack) Status {
	has := map[StackStatus]bool{}
	for _, s := range stacks {
		has[s.Status] = true
	}
	switch {
	case r.Error != "" || has[Failed] || has[Blocked]:
		return RunFailed
	case has[Canceled] || r.CanceledBy != "" && len(stacks) == 0:
		return RunCanceled
	case has[Rejected]:
		return RunRejected
	case has[Expired]:
		return RunExpired
	case has[Superseded]:
		return RunSuperseded
	case has[Skipped] && r.Request.Kind != Preview:
		return RunFailed
	}
	return Succeeded
}

var idPattern = regexp.MustCompile(`^\d{8}-\d{6}-[0-9a-z]{7}$`)

// NewID returns an id that sorts by time, to the millisecond.
func NewID(now time.Time) string {
	now = now.UTC()
	return fmt.Sprintf("%s-%03d%s", now.Format("20060102-150405"), now.Nanosecond()/1e6, strings.ToLower(rand.Text()[:4]))
}

// IsID reports whether NewID could have returned id.
func IsID(id string) bool { return idPattern.MatchString(id) }

// Publish turns Git tags into versions of modules. It is a checkout and has no
// stacks. It is not among Kinds, because only the deployment itself starts one.
const Publish Kind = "publish"
