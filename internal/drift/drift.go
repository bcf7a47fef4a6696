// Package drift owns what is known of each stack's drift, the schedules that
// check it, and the deploys that put it right.
//
// News of checks and deploys comes at least once and in any order. So each piece
// says as of when it is true, and takes the place only of what is older.
package drift

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// Status is where a stack stands.
type Status string

// The statuses. Unapplied and Failed say that the last check could not tell,
// so drift that was known before it is known still.
const (
	Drifted   Status = "drifted"
	Failed    Status = "failed"
	Unapplied Status = "unapplied"
	Unchecked Status = "unchecked"
	Clean     Status = "clean"
)

// Statuses lists them, the most pressing first.
var Statuses = []Status{Drifted, Failed, Unapplied, Unchecked, Clean}

const (
	// mostChanges is how many addresses a record names.
	mostChanges = 8
	// mostTries is how many different drifts a rule remediates before a check must find the stack clean.
	mostTries = 3
)

// Record is what is known of one stack.
type Record struct {
	Stack string `json:"stack"`
	Check Check  `json:"check,omitzero"`
	// Drift is nil when none is known. Known is as of when that is so.
	Drift *Drift    `json:"drift,omitempty"`
	Known time.Time `json:"known,omitzero"`
	// Deployed is when a deploy last left the stack clean, and Gone when it was last seen not to exist.
	Deployed time.Time `json:"deployed,omitzero"`
	Gone     time.Time `json:"gone,omitzero"`
	// Cleared says what ended the last drift.
	Cleared Clearing `json:"cleared,omitzero"`
	// Tried has the signatures that a rule has remediated since a check last
	// found the stack clean, and Remediation is the last of those deploys.
	Tried       []string `json:"tried,omitempty"`
	Remediation string   `json:"remedy,omitempty"`
}

// Check is one look at a stack.
type Check struct {
	Run    string `json:"run"`
	Status Status `json:"status"`
	// Detail is the start of an error, and so for those who may read the stack's log. Errors only locates the engine's.
	Detail string           `json:"detail,omitempty"`
	Errors plan.Diagnostics `json:"errors,omitzero"`
	// OfCheckout is true when Detail is the error of the whole run.
	OfCheckout bool      `json:"of_checkout,omitempty"`
	AsOf       time.Time `json:"as_of"`
	Ended      time.Time `json:"ended"`
	// Warnings counts the engine's, in words, and FailedChecks has the addresses of the first check blocks that failed.
	Warnings     string   `json:"warnings,omitempty"`
	FailedChecks []string `json:"failed_checks,omitempty"`
}

// warned notes the warnings of the check's plan, without their text.
func (c *Check) warned(warnings plan.Diagnostics) {
	c.Warnings = warnings.Tally()
	for _, failed := range warnings.FailedChecks() {
		c.FailedChecks = append(c.FailedChecks, cmp.Or(failed.Address, failed.Place()))
	}
	slices.Sort(c.FailedChecks)
	c.FailedChecks = slices.Compact(c.FailedChecks)
}

// Drift is what a deploy would change to put a stack back.
type Drift struct {
	// Run is the last check to have found it, and Since when the first did.
	Run   string    `json:"run"`
	Since time.Time `json:"since"`
	// Signature hashes all of the addresses and actions.
	Signature string      `json:"signature"`
	Counts    plan.Counts `json:"counts"`
	// Changes has the first of them, destroys first, and More counts the rest.
	Changes []Change `json:"changes,omitempty"`
	More    int      `json:"more,omitempty"`
}

// Change is what would happen to one address.
type Change struct {
	Action  string `json:"action"`
	Address string `json:"address"`
}

// Clearing is the end of some drift.
type Clearing struct {
	Run      string    `json:"run"`
	At       time.Time `json:"at"`
	ByDeploy bool      `json:"by_deploy,omitempty"`
}

// Of describes the drift that a check's plan shows.
func Of(summary plan.Summary) *Drift {
	var changes []Change
	for _, r := range summary.Resources {
		if r.Action != "read" {
			changes = append(changes, Change{Action: r.Action, Address: r.Address})
		}
	}
	for _, output := range summary.Outputs {
		if change := (Change{Action: "update", Address: "output." + output.Name()}); !slices.Contains(changes, change) {
			changes = append(changes, change)
		}
	}
	lines := []string{summary.Counts.String()}
	for _, change := range changes {
		lines = append(lines, change.Action+" "+change.Address)
	}
	slices.Sort(lines)
	d := &Drift{Signature: fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(lines, "\n")))), Counts: summary.Counts, More: max(0, len(changes)-mostChanges)}
	for _, change := range changes[:len(changes)-d.More] {
		d.Changes = append(d.Changes, Change{Action: text.Cut(change.Action, 50), Address: text.Cut(change.Address, 200)})
	}
	return d
}

// Status never says Clean unless the last check succeeded.
func (r Record) Status() Status {
	switch {
	case r.Check.Run == "":
		return Unchecked
	case r.Check.Status == Failed:
		return Failed
	case r.Check.Status == Unapplied && r.Deployed.Before(r.Check.AsOf):
		return Unapplied
	case r.Drift != nil:
		return Drifted
	}
	return Clean
}

// Is reports whether the stack counts under a status. Known drift
// counts until it is cleared, whatever became of the checks since.
func (r Record) Is(status Status) bool {
	return r.Status() == status || status == Drifted && r.Drift != nil
}

// Detail says why the last check could not tell, while that is the stack's status.
func (r Record) Detail() string {
	if r.Status() != r.Check.Status {
		return ""
	}
	return text.FirstLine(r.Check.Detail)
}

// Checked takes in a check, with what it found if it found drift.
func (r *Record) Checked(c Check, found *Drift) {
	if !c.AsOf.After(r.Gone) {
		return
	}
	if c.AsOf.After(r.Check.AsOf) || c.AsOf.Equal(r.Check.AsOf) && c.Run > r.Check.Run {
		r.Check = c
	}
	switch {
	case !c.AsOf.After(r.Known):
	case c.Status == Clean:
		r.clear(Clearing{Run: c.Run, At: c.AsOf})
		r.Tried, r.Remediation = nil, ""
	case c.Status == Drifted:
		d := *found
		if d.Run, d.Since = c.Run, c.Ended; r.Drift != nil {
			d.Since = r.Drift.Since
		}
		r.Drift, r.Known = &d, c.AsOf
	}
}

// Settled takes in a deploy that planned the whole stack and left it clean.
func (r *Record) Settled(run string, at time.Time) {
	if at.After(r.Deployed) {
		r.Deployed = at
	}
	if at.After(r.Known) {
		r.clear(Clearing{Run: run, At: at, ByDeploy: true})
	}
}

func (r *Record) clear(by Clearing) {
	if r.Drift != nil {
		r.Cleared = by
	}
	r.Drift, r.Known = nil, by.At
}

// Went forgets what was known until a time at which the stack did not exist.
func (r *Record) Went(at time.Time) {
	if !at.After(r.Gone) {
		return
	}
	if r.Gone = at; at.After(r.Check.AsOf) {
		r.Check = Check{}
	}
	if at.After(r.Known) {
		r.Drift, r.Known, r.Cleared, r.Tried, r.Remediation = nil, at, Clearing{}, nil, ""
	}
}

// Spent reports whether a rule has done what it may about the stack's drift.
// Drift that a deploy does not cure, or whose deploy was turned down, needs a person.
func (r Record) Spent() bool {
	return r.Drift != nil && (slices.Contains(r.Tried, r.Drift.Signature) || len(r.Tried) >= mostTries)
}

// Remediated notes a deploy that a rule has started for the drift that is known.
func (r *Record) Remediated(run string) {
	if r.Remediation = run; r.Drift != nil && !slices.Contains(r.Tried, r.Drift.Signature) {
		r.Tried = append(r.Tried, r.Drift.Signature)
	}
}
