package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// GateFacts is what a gate is made from.
type GateFacts struct {
	Facts
	Rule approval.Rule
	// Lock is the holder of the kept state's lock, if any.
	Lock   *job.LockHolder
	Review approval.Review
	// RepeatsStopped is true when the plan has a change that the ledger's stopped plan had.
	RepeatsStopped bool
	// Handovers has a caution for each stack of the run that imports what this plan destroys, or the reverse.
	Handovers []string
}

// OpenGate puts a plan before its approvers.
func (s *Stack) OpenGate(f GateFacts) {
	c := approval.Case{
		Now: f.Now, Digest: s.Plan.Digest, Rule: f.Rule, Review: f.Review, Flow: s.round().Gates, Local: f.Run.Local(),
		Unforeseen: s.unforeseen(f), Cautions: s.cautions(f), Destroy: s.Destroy,
	}
	if c.Local && f.Run.Request.Yes {
		c.Yes = f.Run.Actor
	}
	if s.Policy.Blocks() {
		c.Waivers, s.Detail = s.Policy.Waivers, s.Policy.Reason()
	}
	s.standAt(approval.Open(c))
}

// standAt gives the stack its gate, and the status that goes with it.
func (s *Stack) standAt(gate *approval.Gate) {
	if gate.Passed > 0 {
		s.Detail = ""
	}
	if s.Gate, s.Status = gate, AwaitingApproval; gate.Approved() || gate.Checking() {
		s.Status, s.Detail = Queued, ""
	}
}

// unforeseen lists what nobody can have meant by saying yes before the plan existed.
func (s Stack) unforeseen(f GateFacts) (cautions []string) {
	ledger := f.Ledger
	cautions = slices.Concat(f.UnappliedUpstreams, f.Handovers)
	if stop := ledger.Stopped; s.bringsBack(f) {
		cautions = append(cautions, fmt.Sprintf("the plan may bring back a change that ended as %s in run %s, and nobody has asked for that again", stop.Status, stop.Run))
	}
	if s.Removed {
		cautions = append(cautions, "the stack was removed from the repository, and this plan destroys it")
	}
	if len(s.Targets) > 0 && !s.more() {
		cautions = append(cautions, "the plan covers only "+strings.Join(s.Targets, ", ")+", and leaves the stack unapplied")
	}
	if len(s.Replace) > 0 {
		cautions = append(cautions, "the plan was told to replace "+strings.Join(s.Replace, ", "))
	}
	for _, unusual := range s.Plan.Facts.Unusual {
		cautions = append(cautions, "the plan holds something unusual: "+unusual)
	}
	for _, c := range s.Suspicions {
		if c.Witness == s.Ref && c.Confirmed(s) {
			cautions = append(cautions, "the plan destroys resources, and all or part of "+c.Why)
		}
	}
	if left := s.Leftover; left != nil && left.is(s.Plan.State.StateMark) && s.Plan.Facts.Counts.Destroy > 0 {
		cautions = append(cautions, "the stack uses a copy of the state of "+left.Stack+", and the plan destroys some of it")
	}
	if ledger.MovedFrom != "" && s.Plan.Facts.Counts.Destroy > 0 {
		caution := "the stack has taken over the state of " + ledger.MovedFrom + ", and the plan destroys some of it"
		if !ledger.MovedByHand && !s.Removed {
			caution += fmt.Sprintf(". If they are unrelated, `stepform state move %s %s` gives it back", text.ShellQuote(s.Name()), text.ShellQuote(ledger.MovedFrom))
		}
		cautions = append(cautions, caution)
	} else if ledger.Returned && !s.Removed && s.Plan.Facts.Counts.Destroy > 0 {
		cautions = append(cautions, "a stack of this name was removed, and the plan destroys some of what that one made")
	}
	return cautions
}

// cautions lists the other reasons for which no rule applies a plan unasked.
func (s Stack) cautions(f GateFacts) (cautions []string) {
	facts := s.Plan.Facts
	if f.Ledger.Dirty && f.Ledger.FailedScripts != nil {
		cautions = append(cautions, "the last apply of this stack did not finish, or a script after it failed")
	} else if f.Ledger.Dirty {
		cautions = append(cautions, "the last apply of this stack did not finish")
	}
	if s.RerunScripts && !facts.Changes {
		cautions = append(cautions, "the plan changes nothing: its apply is there to run the scripts that have yet to pass")
	}
	if facts.EmptyState && (f.Ledger.Last == nil || f.Ledger.Unverified || facts.Counts.Add > 0) && !s.Destroy {
		cautions = append(cautions, "this is a first apply, onto empty state")
	}
	if was, now := f.Ledger.Engine, s.Plan.Engine.Name; was != "" && was != now && s.Source.Spec.Engine == "" {
		cautions = append(cautions, fmt.Sprintf("the stack was last applied with %s, and is now planned with %s: set engine in stepform.yaml", was, now))
	}
	if f.Rule.AskOnDestroy && facts.Counts.Destroy > 0 {
		cautions = append(cautions, "the plan destroys resources")
	}
	if f.Lock != nil {
		cautions = append(cautions, LockAdvice(s.Name(), *f.Lock))
	}
	return cautions
}

// LockAdvice tells people about a lock that an apply left behind.
func LockAdvice(name string, lock job.LockHolder) string {
	return fmt.Sprintf("the state is still locked by run %s (lock id %s): check what that apply did, then run `stepform state unlock %s`", lock.Run, lock.ID, text.ShellQuote(name))
}
