package run

import (
	"fmt"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// Signal is an outside pipeline's word that something has happened. It stays
// raised, so one that came early counts.
type Signal struct {
	Repository string    `json:"repository"`
	Name       string    `json:"name"`
	Actor      string    `json:"actor"`
	Time       time.Time `json:"time"`
}

// Wait is a deploy's wait for its conditions.
type Wait struct {
	// Since is when every condition's timeout began.
	Since time.Time `json:"since"`
	// Signal is the one that is awaited, if any.
	Signal string `json:"signal,omitempty"`
	Tries  int    `json:"tries,omitempty"`
	// Until is when the next try is due, or the signal is given up.
	Until time.Time `json:"until"`
}

// A pause doubles up to longestPause, or further for a long timeout, because
// an execution has room for only so many tries in its history.
const (
	longestPause = 5 * time.Minute
	mostTries    = 200
)

// conditions hold up only the first plan, and never a destroy.
func (s Stack) conditions() []flow.Condition {
	if s.Destroy || s.Round > 0 || s.Kind.TendsState() || s.Gate != nil {
		return nil
	}
	return s.Source.Spec.WaitFor
}

// tried lists the conditions that take a job to check.
func (s Stack) tried() []flow.Condition {
	return slices.DeleteFunc(slices.Clone(s.conditions()), func(c flow.Condition) bool { return c.Signal != "" })
}

// Signals names the signals that the stack needs before it plans.
func (s Stack) Signals() []string { return flow.Signals(s.conditions()) }

// judgeConditions is the last part of Judge.
func judgeConditions(s Stack, f Facts) Verdict {
	for _, c := range s.conditions() {
		// What was signalled before the stack was destroyed is no longer so.
		if c.Signal == "" || f.Signals[c.Signal].After(f.Ledger.Destroyed) {
			continue
		}
		since := f.Now
		if s.Wait != nil {
			since = s.Wait.Since
		}
		switch wait := (Wait{Since: since, Signal: c.Signal, Until: since.Add(c.Timeout)}); {
		case s.Kind == Drift && f.Ledger.Applied == s.Source.Spec.Fingerprint:
			// Code that has been applied waits for nothing.
			continue
		case s.Kind == Drift:
			return Verdict{End: Planned, Detail: "this is no drift: the stack's code has not been applied, and waits for " + c.String()}
		case s.Kind != Deploy:
			return Verdict{End: Skipped, Detail: "it waits for " + c.String()}
		case !f.Now.Before(wait.Until):
			return Verdict{End: Expired, Detail: fmt.Sprintf("%s did not come within %s", c, c.Timeout)}
		case s.Wait == nil || s.Wait.Signal != c.Signal:
			return Verdict{Await: &wait, Detail: "waits for " + c.String()}
		}
		return Verdict{}
	}
	return Verdict{Start: s.Wait == nil || s.Wait.Signal != "" || !f.Now.Before(s.Wait.Until)}
}

// Await starts a wait. Forgetting where the execution waits sends it round once, to set its timer.
func (s *Stack) Await(v Verdict) { s.Wait, s.Detail, s.WaitingIn = v.Await, v.Detail, "" }

// readUnready reads back a job that found a condition unmet.
func (s *Stack) readUnready(result job.Result, now time.Time) {
	tried, said := s.tried(), text.Cut(result.Error, 1000)
	if result.Unmet < 0 || result.Unmet >= len(tried) {
		// An input is missing, which no wait can mend: the upstreams have all settled.
		if s.Kind == Deploy {
			s.End(Failed, said)
		} else {
			s.End(Skipped, said)
		}
		return
	}
	c := tried[result.Unmet]
	if said != "" {
		said = " (" + said + ")"
	}
	if s.Kind != Deploy {
		s.End(Skipped, "it waits for "+c.String()+said)
		return
	}
	wait := Wait{Since: s.Job().Queued, Tries: 1}
	if s.Wait != nil {
		wait.Since, wait.Tries = s.Wait.Since, s.Wait.Tries+1
	}
	s.Wait = &wait
	left := wait.Since.Add(c.Timeout).Sub(now)
	if left <= 0 {
		s.End(Expired, fmt.Sprintf("%s was not ready within %s%s", c, c.Timeout, said))
		return
	}
	longest := max(c.Interval, longestPause, c.Timeout/mostTries)
	pause := max(c.Interval, time.Second)
	for i := 1; i < wait.Tries && pause < longest; i++ {
		pause *= 2
	}
	wait.Until = now.Add(min(pause, longest, left))
	s.Status, s.Detail, s.Losses = Queued, "waits for "+c.String()+said, 0
}

// Patience is how long the stack's execution may sleep before it must look again.
func (s Stack) Patience(now time.Time) time.Duration {
	// A stack that waits for a slot or an upstream is woken, and comes round if that takes a day.
	const day = 24 * time.Hour
	switch {
	case s.Status == AwaitingApproval:
		return s.Gate.Expires.Sub(now)
	case s.Gate == nil && s.Wait != nil && s.Wait.Until.After(now):
		return s.Wait.Until.Sub(now)
	}
	return day
}
