package drift

import (
	"slices"
	"strings"
	"time"
)

// fresh is how long drift that came and went untold is still worth telling.
const fresh = 24 * time.Hour

// Heard is what someone was last told of a stack. Its zero value is that all is well.
type Heard struct {
	Signature string `json:"signature,omitempty"`
	Failing   bool   `json:"failing,omitempty"`
	// Cleared is the run that ended the last drift, while that is fresh.
	Cleared string `json:"cleared,omitempty"`
	// FailedChecks has a line for each check block that fails.
	FailedChecks string `json:"failed_checks,omitempty"`
}

// Event is something worth a message.
type Event string

// The events.
const (
	Appeared Event = "appeared"
	Changed  Event = "changed"
	Failing  Event = "failing"
	Cleared  Event = "cleared"
	// CheckBlocksFail is about the stack's own check blocks, where Failing is about planning it.
	CheckBlocksFail Event = "check blocks fail"
)

// News returns what someone has yet to hear, and what they have heard after that.
func (r Record) News(before Heard, now time.Time) (events []Event, after Heard) {
	if now.Sub(r.Cleared.At) < fresh {
		after.Cleared = r.Cleared.Run
	}
	if r.Drift != nil {
		after.Signature = r.Drift.Signature
	}
	cleared := after.Cleared != "" && after.Cleared != before.Cleared
	switch {
	case r.Drift != nil && (before.Signature == "" || cleared):
		events = append(events, Appeared)
	case r.Drift != nil && before.Signature != after.Signature:
		events = append(events, Changed)
	case r.Drift == nil && r.Cleared.Run != "" && (before.Signature != "" || cleared):
		events = append(events, Cleared)
	}
	if after.Failing = r.Status() == Failed; after.Failing && !before.Failing {
		events = append(events, Failing)
	}
	told := strings.Split(before.FailedChecks, "\n")
	if slices.ContainsFunc(r.Check.FailedChecks, func(address string) bool { return !slices.Contains(told, address) }) {
		events = append(events, CheckBlocksFail)
	}
	// A check that could not plan does not show that they pass again.
	if after.FailedChecks = strings.Join(r.Check.FailedChecks, "\n"); after.Failing {
		after.FailedChecks = before.FailedChecks
	}
	return events, after
}
