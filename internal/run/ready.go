package run

import (
	"fmt"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// Facts is everything outside a stack's own record that decides what it may do.
type Facts struct {
	Now    time.Time
	Run    Run
	Ledger Ledger
	// Blocker is the first stack that Clears does not let this one pass, if any.
	Blocker *Stack
	// Peer is a stack whose plan this one's waits to be compared with.
	Peer   *Ref
	Basis  Basis
	Freeze *Freeze
	// UnappliedUpstreams has a caution for each stack before this one, however far, that is not applied.
	UnappliedUpstreams []string
	// Signals says when each of the stack's signals was last raised, if ever.
	Signals map[string]time.Time
}

// Verdict is what a waiting stack does next. The zero value keeps it waiting
// for a person or a condition.
type Verdict struct {
	End    StackStatus
	Detail string
	// CanceledBy is whose cancel of an upstream has stopped this stack too.
	CanceledBy string
	// Behind is a stack whose end changes the verdict, or whose plan does.
	Behind *Ref
	// Replan says what has made the plan stale.
	Replan string
	// Await begins a wait for a signal.
	Await *Wait
	// OpenGate sends the execution to the step that opens the gate.
	OpenGate bool
	// Start asks for a slot for the stack's next job.
	Start bool
}

// Ahead lists the stacks that must end before s plans. All of them are in its
// own run or an earlier one, which is why deploys cannot deadlock.
func (s Stack) Ahead(l Ledger) []Upstream {
	if s.Kind != Deploy || s.Gate != nil {
		return nil
	}
	if l.Apply != nil && l.Apply.Ref != s.Ref && l.Owner == s.Ref {
		return append([]Upstream{{Ref: l.Apply.Ref}}, s.Waits...)
	}
	return s.Waits
}

// Clears reports whether an upstream with that status lets its dependant pass.
func (u Upstream) Clears(status StackStatus) bool {
	return status.Clean() || status.Ended() && !u.Needed
}

// Blocker returns an upstream that does not let its dependant pass, if there is one. It looks
// from the back, where stacks end last, so that a stack with many upstreams is woken few times.
func Blocker(ahead []Upstream, read func(Ref) (Stack, error)) (*Stack, error) {
	for _, upstream := range slices.Backward(ahead) {
		other, err := read(upstream.Ref)
		if err != nil || !upstream.Clears(other.Status) {
			return &other, err
		}
	}
	return nil, nil
}

// Stop says whether the stack is no longer wanted, and how it then ends.
func (f Facts) Stop(s Stack) (StackStatus, string) {
	switch {
	case s.CanceledBy != "":
		return Canceled, "canceled by " + s.CanceledBy
	case f.Run.CanceledBy != "":
		return Canceled, "canceled by " + f.Run.CanceledBy
	case f.Run.Abandoned != "":
		return Failed, f.Run.Abandoned
	case s.Kind != Deploy || f.Ledger.Owner == s.Ref || s.Status == Applying && f.Ledger.Began(s):
		return "", ""
	case f.Ledger.Owner.Run == "" && f.Ledger.KeptAs != "" && f.Ledger.KeptAs != s.StateID:
		return Superseded, "its state was moved"
	case f.Ledger.Owner.Run == "":
		return Superseded, "a newer commit no longer has this stack"
	}
	return Superseded, "superseded by run " + f.Ledger.Owner.Run
}

// Judge says who is ready. It is the one rule for every kind of wait.
func Judge(s Stack, f Facts) Verdict {
	if status, detail := f.Stop(s); status != "" {
		return Verdict{End: status, Detail: detail}
	}
	switch {
	case s.Overdue(f.Now):
		return Verdict{End: Expired, Detail: "nobody decided in time"}
	case s.Status == AwaitingApproval:
		return Verdict{}
	case s.AwaitsPeers():
		return Verdict{Behind: f.Peer, OpenGate: f.Peer == nil}
	case s.Gate != nil && !s.Basis.Equal(f.Basis):
		return Verdict{Replan: stateMoved}
	case s.Gate != nil && !s.Gate.Warned(f.UnappliedUpstreams):
		return Verdict{Replan: "an upstream became unapplied"}
	case s.Gate != nil:
		return Verdict{Start: s.Checking() || s.Approved() && f.Freeze == nil}
	case f.Blocker != nil && f.Blocker.Status.Ended():
		detail := fmt.Sprintf("%s comes first, and it ended as %s", f.Blocker.Title(s.Run), f.Blocker.Status)
		return Verdict{End: Skipped, Detail: detail, CanceledBy: f.Blocker.CanceledBy}
	case f.Blocker != nil:
		return Verdict{Behind: &f.Blocker.Ref}
	case s.Kind == Deploy && !s.Destroy && f.Ledger.FailedScripts.Pending() && !s.answersFor(*f.Ledger.FailedScripts):
		return Verdict{End: Failed, Detail: fmt.Sprintf(
			"the scripts after its apply in run %s have yet to pass, and this run would leave some out or let them fail\n"+
				"`stepform run --stack %s` runs them, once the stack's flow has all of them again, unless someone %s",
			f.Ledger.FailedScripts.Run, text.ShellQuote(s.Name()), s.waiveAdvice())}
	case s.Kind == Deploy && !s.Forced && f.Ledger.Current(s.Source.Spec.Fingerprint, s.Values, f.Basis.Outputs):
		return Verdict{End: Unchanged}
	}
	return judgeConditions(s, f)
}

// Title names the stack to a reader of the given run.
func (s Stack) Title(reader string) string {
	if s.Run == reader {
		return s.Name()
	}
	return fmt.Sprintf("%s of run %s", s.Name(), s.Run)
}

// Slots has the stacks of a pool that are in a job.
type Slots struct {
	Leases []Ref `json:"leases"`
}

// Place is the stack's place in its pool's queue: applies first, and then older runs.
func (s Stack) Place() string {
	if s.NextJob().Runner() == job.Apply {
		return "0/" + s.String()
	}
	return "1/" + s.String()
}
