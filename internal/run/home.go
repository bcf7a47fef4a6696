package run

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// The places of a state that no backend block in Git names.
const (
	PlaceKept      = "Stepform's own store"
	PlaceGenerated = "a backend that a script writes"
)

// Home is where a stack's state was last seen, and what it held. It goes by the
// state's id, and so stays with the state when the stack moves.
type Home struct {
	State string `json:"state"`
	// Place is empty while no state has been seen.
	Place string         `json:"place,omitempty"`
	Mark  plan.StateMark `json:"mark,omitzero"`
	Seen  time.Time      `json:"seen,omitzero"`
	// Unfinished is an apply that began after Mark was seen. It may have left an errored state.
	Unfinished Attempt `json:"unfinished,omitzero"`
	// Unsaved has the addresses that applies created and died before they could save. UnsavedRun is the last such run.
	Unsaved    []string `json:"unsaved,omitempty"`
	UnsavedRun string   `json:"unsaved_run,omitempty"`
	// Left has the copies that the state has left in earlier places.
	Left []Copy `json:"left,omitempty"`
	// Migrations counts the times that a person has put the state somewhere. Each makes a plan stale.
	Migrations int `json:"migrations,omitempty"`
	// Dismissed has the keys of the rivals that a person has said are not this state.
	Dismissed []string `json:"dismissed,omitempty"`
	// HandedTo is the id of the repository to which a local run's state was migrated.
	HandedTo string `json:"handed_to,omitempty"`
}

// Copy is a state as it was left in some place.
type Copy struct {
	Place string `json:"place"`
	plan.StateMark
}

// Attempt is one of a stack's jobs.
type Attempt struct {
	Ref
	Number int `json:"attempt"`
}

// ErroredKey locates the state that the job could not write, if it left one.
func (a Attempt) ErroredKey() string { return ObjectKey(a.Ref, a.Number, job.ObjectErroredState) }

// These keep a record small.
const (
	maxLeft      = 10
	maxDismissed = 500
)

// PlaceOf says where a job found a stack's state.
func PlaceOf(spec stack.Stack, found job.State) string {
	switch state := spec.State; {
	case state.Kept && found.Own:
		return PlaceGenerated
	case state.Kept:
		return PlaceKept
	case state.Key != "":
		return state.Key
	case spec.Workspace != "":
		return fmt.Sprintf("the workspace %s of its %s backend", spec.Workspace, state.Backend)
	}
	return fmt.Sprintf("its %s backend", spec.State.Backend)
}

// Or fills in, for a state that no job has seen, what its ledger knows. That is a
// baseline's, or was last applied in format 1.
func (h Home) Or(l Ledger) Home {
	if h.Place != "" || l.Last == nil {
		return h
	}
	// A baseline has no kept state, and the address of a held one can be anything.
	if spec := l.Last.Spec; !l.Unverified || !spec.State.Kept && spec.State.Key != "" {
		h.Place = PlaceOf(spec, job.State{})
	}
	if l.Dirty && l.Apply != nil {
		h.Unfinished = Attempt{l.Apply.Ref, l.Apply.Attempt}
	}
	return h
}

// Emptied reports whether the stack was destroyed, and has been given no state since.
func (l Ledger) Emptied(h Home) bool {
	return l.Last == nil && !l.Destroyed.IsZero() && h.Mark.Count == 0
}

// Leaves reports whether Git alone shows that code would keep the state somewhere else.
func (h Home) Leaves(spec stack.Stack) bool {
	return h.Place != "" && h.Place != PlaceOf(spec, job.State{Own: h.Place == PlaceGenerated})
}

// Occupies reports whether this state lies in the backend of spec, to which the other would have to be migrated.
func (h Home) Occupies(spec stack.Stack, other Home) bool {
	return spec.State.Located() && h.Place == spec.State.Key && other.Place != h.Place && !h.Mark.Empty()
}

// See records the state as it now is.
func (h *Home) See(place string, mark plan.StateMark, now time.Time) {
	if h.Place != "" && h.Place != place && mark.Objects != "" && mark.Objects == h.Mark.Objects {
		h.Left = latest(append(slices.Clip(h.Left), Copy{h.Place, h.Mark}), maxLeft)
	}
	h.Place, h.Mark, h.Seen, h.Unfinished = place, mark, now, Attempt{}
}

// BeginApply records that the state which s planned on is about to change.
func (h *Home) BeginApply(s Stack, now time.Time) {
	h.See(PlaceOf(s.Source.Spec, s.Plan.State), s.Plan.State.StateMark, now)
	h.Mark.Objects, h.Unfinished = "", Attempt{s.Ref, len(s.Jobs)}
}

// EndJob takes in a deploy's job, which has made the stack s into next.
func (h *Home) EndJob(s, next Stack, j Job, now time.Time) {
	found := j.Result.State
	place := PlaceOf(s.Source.Spec, found)
	if unsaved := j.Result.Unsaved; len(unsaved) > 0 && j.Kind == job.Apply {
		h.Unsaved, h.UnsavedRun = latest(lo.Union(h.Unsaved, unsaved), job.MaxUnsaved), s.Run
	} else if (next.Status == Applied || next.Status == Unchanged) && len(s.Targets) == 0 {
		h.Unsaved, h.UnsavedRun = nil, ""
	}
	switch {
	case j.Kind == job.Plan && next.Status == Unchanged && (h.Place != place || h.Mark != found.StateMark || h.Unfinished != Attempt{}):
		h.See(place, found.StateMark, now)
	case h.Unfinished != Attempt{s.Ref, j.Attempt}:
	case j.Result.Outcome == job.Stale:
		h.See(h.Place, s.Plan.State.StateMark, now)
	case found.Objects != "" && !j.Result.ErroredState:
		h.See(place, found.StateMark, now)
	}
}

// Write records that a person has written the kept state. An errored state
// still blocks the stack, unless that is what they wrote.
func (h *Home) Write(mark plan.StateMark, now time.Time) {
	unfinished := h.Unfinished
	h.See(PlaceKept, mark, now)
	h.Unfinished = unfinished
	h.Migrations++
}

// Dismiss records that a rival is not this state.
func (h *Home) Dismiss(keys []string) {
	h.Dismissed = latest(slices.Concat(h.Dismissed, keys), maxDismissed)
}

// stale lists the Objects of the copies that were left.
func (h Home) stale() []string {
	return lo.Map(h.Left, func(c Copy, _ int) string { return c.Objects })
}

func (h Home) dismissed(key string) bool { return slices.Contains(h.Dismissed, key) }

// erroredKey names the errored state alone, so that to dismiss it passes no other doubt.
func (h Home) erroredKey() string { return rivalKey(h.Unfinished) }

func latest[T any](items []T, limit int) []T { return items[max(0, len(items)-limit):] }

// rivalKey names a doubt by all that a person was shown of it, so that a dismissal covers no other.
func rivalKey(parts ...any) string {
	return fmt.Sprintf("%.6x", sha256.Sum256(fmt.Appendln(nil, parts...)))
}

// Rival returns the other state that may be the stack's, once its plan has shown
// which one the engine found. errored marks what the unfinished apply could not write, if anything.
func (h Home) Rival(s Stack, last *Source, errored *plan.StateMark) Rival {
	found := s.Plan.State
	place, name := PlaceOf(s.Source.Spec, found), text.ShellQuote(s.Name())
	rival := Rival{Keys: []string{rivalKey(h.Place, h.Mark, h.Unfinished, place, found)}}
	wanted, open := h.Mark, !h.dismissed(rival.Keys[0])
	switch {
	case s.Kind != Deploy && h.Seen.After(s.Job().Queued):
		// A preview does not wait for an apply, and may have read the state before one.
		return Rival{}
	case s.Leftover != nil && !s.Leftover.Taken && s.Leftover.is(found.StateMark):
		return s.Leftover.rival(s, place)
	case errored != nil && !h.dismissed(h.erroredKey()) && !found.Copies(*errored) && (errored.Objects != "" || !found.Follows(*errored)):
		rival = Rival{Keys: []string{h.erroredKey()}}
		rival.Why = fmt.Sprintf("its apply in run %s could not write the state, and Stepform holds what it would have written", h.Unfinished.Run)
		wanted = *errored
	case open && h.Place != "" && h.Place != place && (!found.Copies(h.Mark) || slices.Contains(h.Left, Copy{place, found.StateMark})):
		rival.Why = fmt.Sprintf("its state was in %s, and it now uses %s, which %s", h.Place, place, holding(found.StateMark))
		rival.Unreachable = last == nil && h.Place != PlaceKept
	case open && h.Mark.Count > 0 && found.Objects != "" && !found.Follows(h.Mark):
		rival.Why = fmt.Sprintf("its state had %s when Stepform last saw it, and the one that it now finds %s", text.Plural(h.Mark.Count, "resource"), holding(found.StateMark))
		// With the same address or the same code, there is nowhere else to look.
		rival.Unreachable = last == nil || s.Source.Spec.State.Located() || last.Spec.Fingerprint == s.Source.Spec.Fingerprint
	case s.Stray != nil && found.Empty() && !h.dismissed(strayKey(*s.Stray)):
		rival = Rival{Keys: []string{strayKey(*s.Stray)}, Why: fmt.Sprintf("its backend is empty, and %s is a state", s.Stray.Path)}
	default:
		return Rival{}
	}
	rival.Remedy = "stepform state migrate " + name
	rival.Forced = wanted.Objects != "" && found.Objects != "" && !wanted.Replaces(found.StateMark, h.stale())
	return rival
}

// Duplicate is the rival of a plan that would create again what an apply made and did not save.
func (h Home) Duplicate(summary plan.Summary) Rival {
	var again []string
	for _, r := range summary.Resources {
		if (r.Action == "create" || r.Action == "replace") && !r.Imported && slices.Contains(h.Unsaved, r.Address) {
			again = append(again, r.Address)
		}
	}
	key := rivalKey(h.UnsavedRun, h.Unsaved)
	if len(again) == 0 || h.dismissed(key) {
		return Rival{}
	}
	return Rival{
		Keys: []string{key}, Unsaved: true,
		Why: fmt.Sprintf("its apply in run %s made %s and died before it saved that, and this plan would make it again", h.UnsavedRun, text.List(again, 5)),
	}
}

func holding(found plan.StateMark) string {
	if found.Empty() {
		return "is empty"
	}
	return "is not that state as it was left"
}
