package run

import (
	"slices"

	"github.com/stepform/stepform/internal/flow"
)

// FailedScripts is an apply that had scripts to pass afterwards, and ended without
// that. A plan without changes says nothing of them, so they are run again.
type FailedScripts struct {
	Ref
	Flow     string `json:"flow"`
	WaivedBy string `json:"waived_by,omitempty"`
}

// Pending reports whether the scripts must still pass. f may be nil.
func (f *FailedScripts) Pending() bool { return f != nil && f.WaivedBy == "" }

// answersFor reports whether the stack's flow has scripts that count for the
// failed ones. They may have been mended since, but no other flow can be chosen to pass for them.
func (s Stack) answersFor(failed FailedScripts) bool {
	own := s.Source.Spec.Flow
	return (s.Flow == failed.Flow || own != nil && s.Flow == own.Name) && slices.ContainsFunc(s.Rounds[min(s.Round, len(s.Rounds)):], flow.Round.Verifies)
}

// FailScripts records that the apply of s did not come to its end.
func (l *Ledger) FailScripts(s Stack) {
	if s.round().Verifies() && l.heeds(s) {
		l.FailedScripts = &FailedScripts{Ref: s.Ref, Flow: s.Flow}
	}
}

// passScripts is for a round that has ended clean.
func (l *Ledger) passScripts(s Stack) {
	if later := s.Rounds[min(s.Round+1, len(s.Rounds)):]; (s.round().Verifies() || len(s.Targets) == 0) && !slices.ContainsFunc(later, flow.Round.Verifies) {
		l.FailedScripts = nil
	}
}
