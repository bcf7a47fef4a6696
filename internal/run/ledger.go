package run

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// Gone stands for the fingerprint of a stack that was removed from the repository.
const Gone = "removed"

// Ledger is what has been attempted and applied of a stack, from run to run. A
// deploy takes it over in one commit and begins an apply in another, so a plan
// is either superseded or applied, never both.
type Ledger struct {
	Name string `json:"name"`
	// Attempted and Applied are fingerprints.
	Attempted string `json:"wanted,omitempty"`
	Applied   string `json:"applied,omitempty"`
	// AttemptedValues and Values are the values from outside Git that go with those two.
	AttemptedValues Values `json:"wanted_given,omitzero"`
	Values          Values `json:"given,omitzero"`
	// Unverified is true while Applied is only a baseline.
	Unverified bool `json:"unverified,omitempty"`
	// Dirty is true from the start of an apply until the stack is next clean.
	Dirty bool `json:"dirty,omitempty"`
	// Stopped and FailedScripts last until the stack is next clean.
	Stopped       *Stop          `json:"stopped,omitempty"`
	FailedScripts *FailedScripts `json:"failed_scripts,omitempty"`
	// Outputs hashes the stack's outputs, and Upstream has the hashes of its
	// upstreams' as it last planned against them.
	Outputs  string            `json:"outputs,omitempty"`
	Upstream map[string]string `json:"upstream,omitempty"`
	// Recoveries counts the times that the stack has become clean after an apply that did not finish.
	Recoveries int `json:"recoveries,omitempty"`
	// Exports has the key of the object that holds each exported output. One that
	// is no longer exported stays, for the destroy of the stack that took it.
	Exports map[string]string `json:"exports,omitempty"`
	// Destroyed is when the stack was last destroyed.
	Destroyed time.Time `json:"destroyed,omitzero"`
	// Last is the code that last touched the state, which a destroy needs.
	Last *Source `json:"last,omitempty"`
	// OwnBackend is true when init chose a backend for Last, which a script may have written.
	OwnBackend bool `json:"own_backend,omitempty"`
	// Engine is the name of the engine that last applied the stack.
	Engine string `json:"engine,omitempty"`
	// Bindings are the plan.Bindings of the stored state. They only spare a plan the reading of it.
	Bindings string `json:"bindings,omitempty"`
	// SecretPaths is where the state may have secrets without marks.
	SecretPaths plan.SecretPaths `json:"secret_paths,omitempty"`
	// KeptAs is the id of the kept state, when that is not the stack's name.
	KeptAs string `json:"kept_as,omitempty"`
	// MovedFrom is the stack whose state this one was given, until it is next clean.
	MovedFrom string `json:"moved_from,omitempty"`
	// MovedByHand is true, until then too, if a person gave it. Only a person moves it on.
	MovedByHand bool `json:"moved_by_hand,omitempty"`
	// Returned is true, until then too, if the stack was removed and its name came back before it was destroyed.
	Returned bool `json:"returned,omitempty"`

	// Order is that of the last deploy to take the ledger over, and Owner is
	// its stack, if it has one. No other may begin an apply.
	Order int64    `json:"order,omitempty"`
	Owner Ref      `json:"owner,omitzero"`
	After []string `json:"after,omitempty"`
	Held  string   `json:"held,omitempty"`
	// Refused is true once the owner has failed or been blocked. It spares a list the reading of every owner.
	Refused bool `json:"refused,omitempty"`
	// Changes and Writers are the owner's.
	Changes []Change `json:"changes,omitempty"`
	Writers []string `json:"writers,omitempty"`
	// Apply is the last apply to have begun.
	Apply *Begun `json:"apply,omitempty"`
}

// Begun is an apply that a runner has claimed.
type Begun struct {
	Ref
	Attempt int `json:"attempt"`
	// These are put back if the apply turns out to be stale.
	WasDirty   bool           `json:"was_dirty,omitempty"`
	WasLast    *Source        `json:"was_last,omitempty"`
	WasScripts *FailedScripts `json:"was_scripts,omitempty"`
}

// StateID identifies the kept state of the stack with that name.
func (l Ledger) StateID(name string) string {
	if l.KeptAs != "" {
		return l.KeptAs
	}
	return name
}

// KeepsState reports whether kept state, if the stack has any, is the one in use.
func (l Ledger) KeepsState() bool { return l.Last == nil || l.Last.Spec.State.Kept && !l.OwnBackend }

// Current reports whether the stack is applied at that fingerprint, with those values, against those outputs.
func (l Ledger) Current(fingerprint string, given Values, upstream map[string]string) bool {
	return l.Applied == fingerprint && l.Values.Matches(given) && maps.Equal(l.Upstream, upstream)
}

// OnlyBaseline reports whether no deploy has taken the stack since its baseline.
func (l Ledger) OnlyBaseline() bool { return l.Unverified && l.Owner.Run == "" }

// Trails reports whether the outputs of the named upstreams have moved since the stack's last plan.
func (l Ledger) Trails(upstreams []string, ledger func(string) Ledger) bool {
	outputs := OutputsOf(upstreams, ledger)
	if l.OnlyBaseline() {
		// It has none to compare with, so any apply may have moved them.
		return slices.ContainsFunc(upstreams, func(name string) bool { return outputs[name] != "" && ledger(name).Apply != nil })
	}
	return !maps.Equal(l.Upstream, outputs)
}

// Began reports whether the current job of s is an apply that has begun.
func (l Ledger) Began(s Stack) bool {
	return l.Apply != nil && l.Apply.Ref == s.Ref && l.Apply.Attempt == len(s.Jobs)
}

// BeginApply is for the ledger's owner. From here on the stack counts as
// unapplied, so a half-failed apply is never taken for clean.
func (l *Ledger) BeginApply(s Stack) {
	l.Apply = &Begun{Ref: s.Ref, Attempt: len(s.Jobs), WasDirty: l.Dirty, WasLast: l.Last, WasScripts: l.FailedScripts}
	l.Applied, l.Unverified, l.Dirty, l.Last = "", false, true, &s.Source
	l.Bindings = ""
	l.FailScripts(s)
	if s.Plan != nil {
		l.Engine, l.OwnBackend = s.Plan.Engine.Name, s.Plan.State.Own
		l.SecretPaths = l.SecretPaths.With(s.Plan.SecretPaths)
	}
}

// EndJob takes in a deploy's job, which has made the stack s into next.
func (l *Ledger) EndJob(s, next Stack, j Job) {
	switch {
	case j.Result.Outcome == job.Stale:
		l.UndoApply(s)
	case next.Status.Clean():
		// A plan without changes has only now said what it was given.
		if s.Values = next.Values; j.Result.Exported {
			l.Export(s, j.ExportsKey())
		}
		l.Settle(s, j.Result.Outputs)
		l.Bind(next)
	}
}

// UndoApply records that the apply of s changed nothing.
func (l *Ledger) UndoApply(s Stack) {
	// Without Last the stack has moved away, and must not come back.
	if l.Began(s) && l.Last != nil {
		l.Dirty, l.Last, l.FailedScripts = l.Apply.WasDirty, l.Apply.WasLast, l.Apply.WasScripts
	}
}

// Settle records that s ended clean, by an apply or by a plan without changes.
func (l *Ledger) Settle(s Stack, outputs string) {
	if !l.heeds(s) {
		return
	}
	if l.passScripts(s); len(s.Targets) > 0 || s.more() {
		// Such a plan says nothing of the rest of the stack.
		if l.Began(s) {
			l.Dirty, l.Outputs = l.Apply.WasDirty, l.stamp(outputs)
		}
		return
	}
	if l.Dirty && (!l.Began(s) || l.Apply.WasDirty) {
		l.Recoveries++
	}
	l.Dirty, l.Unverified, l.Stopped, l.MovedFrom, l.Outputs = false, false, nil, "", l.stamp(outputs)
	if l.MovedByHand, l.Returned = false, false; s.Destroy {
		l.Applied, l.Upstream, l.Last, l.Exports, l.Destroyed = "", nil, nil, nil, s.Job().Queued
		return
	}
	l.Applied, l.Upstream, l.Last = s.Source.Spec.Fingerprint, s.Basis.Outputs, &s.Source
	if l.Values = s.Values; l.Owner == s.Ref {
		l.AttemptedValues = s.Values
	}
}

// Bind records the bindings and secret paths of s, which ended clean, if it planned the whole stack.
func (l *Ledger) Bind(s Stack) {
	if l.heeds(s) && s.Plan != nil && len(s.Targets) == 0 {
		l.Bindings, l.OwnBackend, l.SecretPaths = s.Plan.Bindings, s.Plan.State.Own, s.Plan.SecretPaths
	}
}

// stamp has dependants planned again after a recovery, even one that puts the
// old outputs back: they may have read others, which were never on record.
func (l Ledger) stamp(outputs string) string {
	if outputs == "" || l.Recoveries == 0 {
		return outputs
	}
	return fmt.Sprintf("%s#%d", outputs, l.Recoveries)
}

// heeds reports whether what s did still speaks for the stack.
func (l Ledger) heeds(s Stack) bool { return l.Owner == s.Ref || l.Began(s) && l.Last != nil }

// Export records where the outputs are that s has handed on.
func (l *Ledger) Export(s Stack, key string) {
	if !l.heeds(s) || s.Destroy {
		return
	}
	if l.Exports == nil {
		l.Exports = map[string]string{}
	}
	for _, name := range s.Source.Spec.Exports {
		l.Exports[name] = key
	}
}
