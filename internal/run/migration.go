package run

import (
	"cmp"
	"fmt"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// Migration says from where a job brings a state to the place that its stack now uses.
type Migration struct {
	job.Migration
	// From is the code whose backend has the state, or whose key opens Object.
	From Source `json:"from"`
	// Object is the key of a stored state, if that is the one.
	Object string `json:"object,omitempty"`
	// TwinRepository, TwinName and TwinState are set when Object is another repository's.
	TwinRepository string `json:"twin_repository,omitempty"`
	TwinName       string `json:"twin_name,omitempty"`
	TwinState      string `json:"twin_state,omitempty"`
	// Keys are those of the rivals that the migration resolves.
	Keys []string `json:"keys,omitempty"`
	// Seen is the home's as the run began. An apply would change it.
	Seen time.Time `json:"seen,omitzero"`
}

// planMigration chooses the other state in the order in which they block a stack.
func (s *selector) planMigration(entry *Stack) {
	name := entry.Name()
	ledger, home := s.ledger(name), s.home(name)
	m := &Migration{From: *cmp.Or(ledger.Last, &entry.Source), Seen: home.Seen}
	m.Force, m.Left = s.request.Force, home.stale()
	twin, kept := s.twin(entry), s.States[entry.StateID]
	leftover := entry.Leftover != nil && !entry.Leftover.Pending
	if leftover {
		m.Left = append(m.Left, entry.Leftover.Mark.Objects)
	}
	switch {
	case ledger.Apply != nil && s.Unended[ledger.Apply.Ref]:
		entry.End(Failed, fmt.Sprintf("run %s is still applying %s: wait for it, or cancel it", ledger.Apply.Run, name))
	case entry.Leftover != nil && entry.Leftover.Pending:
		entry.End(Failed, fmt.Sprintf("its backend has the only state of %s: first run `stepform state migrate %s`, or give %s another key",
			entry.Leftover.Stack, text.ShellQuote(entry.Leftover.Stack), name))
	case twin != nil:
		m.From, m.Object, m.Keys = entry.Source, twin.Object, []string{twin.key()}
		m.TwinRepository, m.TwinName, m.TwinState = twin.Repository, twin.Name, twin.State
	case s.HasErrored(home) && !home.dismissed(home.erroredKey()):
		m.Object = home.Unfinished.ErroredKey()
	case entry.Stray != nil && home.Mark.Count == 0 && kept.Version == 0 && !home.Leaves(entry.Source.Spec):
		m.From, m.File, m.Keys = entry.Source, entry.Stray.Path, []string{strayKey(*entry.Stray)}
	case home.Place == PlaceKept && kept.Version > 0:
		m.Object = kept.Object
	case ledger.Last != nil:
		m.Expected = home.Mark
	case leftover:
		m.Empty = true
	default:
		entry.End(Failed, "Stepform knows of no other state for "+name)
	}
	m.Stored = m.Object != ""
	entry.Migration, entry.Destroy = m, false
}

// EndMigration takes in a migration's job that has succeeded. The stack's next plan decides what is applied.
func (h *Home) EndMigration(s *Stack, l *Ledger, result job.Result, now time.Time) {
	if !h.Seen.Equal(s.Migration.Seen) {
		s.End(Failed, "the stack was applied or pushed to during the migration, so the copy may be stale: migrate it again")
		return
	}
	found := result.State
	if s.Migration.Empty {
		// It has still never been applied.
		h.See(PlaceOf(s.Source.Spec, found), found.StateMark, now)
		h.Migrations, l.Name = h.Migrations+1, s.Name()
		return
	}
	if s.Migration.Keys == nil && s.Migration.Object != h.Unfinished.ErroredKey() {
		// What was copied is what has been left behind.
		h.Place, h.Mark = h.Or(*l).Place, result.Former
	}
	h.See(PlaceOf(s.Source.Spec, found), found.StateMark, now)
	h.Dismiss(s.Migration.Keys)
	if h.Migrations++; l.StateID(s.Name()) == s.StateID {
		l.Name, l.Applied, l.Unverified, l.Bindings = s.Name(), "", false, ""
		l.Last, l.OwnBackend = &s.Source, found.Own
		if m := s.Migration; m.TwinRepository != "" {
			l.MovedFrom, l.MovedByHand = m.TwinName+" in another repository", true
		}
	}
}
