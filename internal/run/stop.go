package run

import (
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/stack"
)

// Stop is a change that failed or that people stopped. No rule applies it unasked.
type Stop struct {
	Run         string      `json:"run"`
	Status      StackStatus `json:"status"`
	Fingerprint string      `json:"fingerprint"`
	// Plan is the stack whose plan people stopped, by which the change is known in a later commit.
	Plan Ref `json:"plan,omitzero"`
	// At is when a stack of a run last ended so.
	At time.Time `json:"at,omitzero"`
}

// StoppedSince reports whether a change that the commit lacks was stopped after that time. A commit
// that was read before then is no revert of it: the branch may have had the change again by the stop.
func (in Inputs) StoppedSince(read time.Time) bool {
	return !in.Run.Local() && slices.ContainsFunc(in.Findings.Catalog.Stacks, func(spec stack.Stack) bool {
		stop := in.Ledgers[spec.Name].Stopped
		return stop != nil && stop.At.After(read) && stop.Fingerprint != spec.Fingerprint
	})
}

// Requested reports whether the plan is for a destroy, a target or a replacement.
// Those are in no commit, so nothing brings them back.
func Requested(s Stack) bool { return s.Destroy && !s.Removed || len(s.Targets)+len(s.Replace) > 0 }

// Stop records that s will not be applied.
func (l *Ledger) Stop(s Stack, status StackStatus, now time.Time) {
	requested := Requested(s)
	switch {
	case l.Attempted != s.Target():
		return
	case l.Stopped != nil && l.Stopped.Status != Failed && (status == Failed || requested):
		// What people stopped may be in this commit too.
		l.Stopped.Fingerprint = s.Target()
	case s.Gate != nil && status != Failed && !requested:
		l.Stopped = &Stop{Run: s.Run, Status: status, Fingerprint: s.Target(), Plan: s.Ref}
	default:
		l.Stopped = &Stop{Run: s.Run, Status: status, Fingerprint: s.Target()}
	}
	l.Stopped.At = now
}

// Revert forgets a stopped change once s has found the stack applied at another fingerprint.
func (l *Ledger) Revert(s Stack) {
	if l.Owner == s.Ref && l.Stopped != nil && l.Stopped.Fingerprint != s.Target() {
		l.Stopped = nil
	}
}

// bringsBack reports whether the stack's plan may hold the stopped change. Where
// people stopped it before it had a plan, any plan may.
func (s Stack) bringsBack(f GateFacts) bool {
	stop := f.Ledger.Stopped
	switch {
	case stop == nil || s.Asked:
		return false
	case f.RepeatsStopped:
		return true
	case f.Ledger.Current(stop.Fingerprint, s.Values, s.Basis.Outputs):
		// The stack had no change in that run.
		return false
	}
	return stop.Fingerprint == s.Target() || stop.Status != Failed && stop.Plan == Ref{}
}

// FailedScripts is an apply whose scripts have yet to pass after it. A plan
// without changes says nothing of them, so they are run again.
type FailedScripts struct {
	Ref
	// Flow had that many Scripts which must pass.
	Flow     string `json:"flow"`
	Scripts  int    `json:"scripts"`
	WaivedBy string `json:"waived_by,omitempty"`
}

// Pending reports whether the scripts must still pass. f may be nil.
func (f *FailedScripts) Pending() bool { return f != nil && f.WaivedBy == "" }

// answersFor reports whether the stack's flow has scripts that count for the
// failed ones. They may have been mended since, but none left out, and no other flow can be chosen to pass for them.
func (s Stack) answersFor(failed FailedScripts) bool {
	own := s.Source.Spec.Flow
	same := s.Flow == failed.Flow || own != nil && s.Flow == own.Name
	return same && lo.SumBy(s.Rounds, flow.Round.Verifications) >= failed.Scripts
}

// FailScripts counts the scripts after the apply of s as failed until they have passed.
func (l *Ledger) FailScripts(s Stack) {
	if s.round().Verifies() {
		l.FailedScripts = &FailedScripts{Ref: s.Ref, Flow: s.Flow, Scripts: lo.SumBy(s.Rounds, flow.Round.Verifications)}
	}
}

// passScripts is for a round that has ended clean. Only a flow's last scripts make up for an earlier failure.
func (l *Ledger) passScripts(s Stack) {
	later := s.Rounds[min(s.Round+1, len(s.Rounds)):]
	if (s.round().Verifies() || len(s.Targets) == 0) && !slices.ContainsFunc(later, flow.Round.Verifies) {
		l.FailedScripts = nil
	} else if l.Began(s) {
		l.FailedScripts = l.Apply.WasScripts
	}
}
