package run

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

func TestApplyResult(t *testing.T) {
	type given struct {
		stack Stack
		job   Job
		facts Facts
		lock  *job.LockHolder
	}
	type changes = []func(*given)
	kind := func(k Kind) func(*given) { return func(s *given) { s.stack.Kind = k } }
	begun := func(s *given) { s.facts.Ledger.BeginApply(s.stack) }
	unclaimed := func(s *given) { s.job.Proof = "" }
	contested := func(s *given) { s.job.Contested = true }
	canceled := func(s *given) { s.facts.Run.CanceledBy = "cy" }
	newer := func(s *given) { s.facts.Ledger.Owner = Ref{Run: "newer"} }
	ended := func(outcome job.Outcome) job.Result { return job.Result{Outcome: outcome, Error: "the cause"} }
	done := job.Result{Outcome: job.Succeeded}
	unsaved := job.Result{Outcome: job.Succeeded, Facts: plan.Facts{Changes: true}}
	saved := unsaved
	saved.Digest = "digest"

	for name, c := range map[string]struct {
		stack   Stack
		result  job.Result
		changes changes
		want    StackStatus
		detail  string
	}{
		"plan with changes":       {planning(), saved, nil, Planning, ""},
		"plan without":            {planning(), done, nil, Unchanged, ""},
		"plan not saved":          {planning(), unsaved, nil, Failed, "saved no plan"},
		"plan failed":             {planning(), ended(job.Failed), nil, Failed, "the cause"},
		"plan lost":               {planning(), ended(job.Lost), nil, Queued, ""},
		"plan interrupted":        {planning(), ended(job.Interrupted), nil, Queued, ""},
		"plan lost too often":     {planning(), ended(job.Lost), changes{func(s *given) { s.stack.Losses = MaxLosses - 1 }}, Failed, "did not finish: the cause"},
		"plan contested":          {planning(), saved, changes{contested}, Failed, "second runner"},
		"plan canceled":           {planning(), saved, changes{canceled}, Canceled, "by cy"},
		"plan superseded":         {planning(), saved, changes{newer}, Superseded, "newer"},
		"preview with a digest":   {planning(), saved, changes{kind(Preview), newer}, Planned, ""},
		"drift":                   {planning(), saved, changes{kind(Drift), func(s *given) { s.facts.Ledger.Applied = "v2" }}, Drifted, ""},
		"drift of unapplied code": {planning(), saved, changes{kind(Drift)}, Planned, "no drift"},

		"apply":                      {applying(), done, changes{begun}, Applied, ""},
		"apply despite a cancel":     {applying(), done, changes{begun, canceled}, Applied, ""},
		"apply despite a new commit": {applying(), done, changes{begun, newer}, Applied, ""},
		"apply failed":               {applying(), ended(job.Failed), changes{begun, canceled}, Failed, "the cause"},
		"apply stale":                {applying(), ended(job.Stale), changes{begun}, Queued, "planned again"},
		"apply canceled":             {applying(), ended(job.Canceled), changes{begun, canceled}, Canceled, "some changes may have been made"},
		"apply canceled, state lost": {applying(), job.Result{Outcome: job.Canceled, Error: "recover it", ErroredState: true}, changes{begun, canceled}, Failed, "recover it"},
		"apply interrupted":          {applying(), ended(job.Interrupted), changes{begun}, Failed, "some changes may have been made"},
		"apply lost":                 {applying(), ended(job.Lost), changes{begun}, Failed, "backend may still be locked"},
		"apply lost with the lock":   {applying(), ended(job.Lost), changes{begun, func(s *given) { s.lock = &job.LockHolder{ID: "L7"} }}, Failed, "lock id L7"},
		"apply contested":            {applying(), done, changes{begun, contested}, Failed, "second runner"},
		"apply never claimed":        {applying(), ended(job.Lost), changes{unclaimed}, Queued, ""},
		"apply frozen in time":       {applying(), ended(job.Canceled), changes{unclaimed}, Queued, ""},
		"apply superseded in time":   {applying(), ended(job.Canceled), changes{unclaimed, newer}, Superseded, "newer"},
	} {
		t.Run(name, func(t *testing.T) {
			s := given{stack: c.stack, job: c.stack.CurrentJob(), facts: Facts{Now: noon, Ledger: owned()}}
			s.stack.Token, s.job.Proof, s.job.Result = "used", "proof", &c.result
			for _, change := range c.changes {
				change(&s)
			}
			s.stack.ApplyResult(s.job, s.facts, s.lock)
			equal(t, "status", s.stack.Status, c.want)
			mentions(t, s.stack.Detail, c.detail)
			if s.stack.Status == Queued {
				equal(t, "an apply is next", s.stack.NextJob() == job.Apply, s.job.Kind == job.Apply && !s.facts.Ledger.Began(c.stack))
			}
			if s.stack.Kind != Deploy {
				equal(t, "digest", s.stack.Plan.Digest, "")
			}
		})
	}
}

func TestAJobIsAliveForOneLease(t *testing.T) {
	j := Job{Proof: "proof", Beat: noon}
	equal(t, "within it", j.Alive(noon.Add(job.Lease-time.Second)), true)
	equal(t, "at its end", j.Alive(noon.Add(job.Lease)), false)
	equal(t, "unclaimed", Job{Beat: noon}.Alive(noon), false)
}

func TestALedgerThroughAnApply(t *testing.T) {
	s := applying()
	begin := func(l *Ledger) { l.BeginApply(s) }
	settle := func(l *Ledger) { l.Settle(s, "outputs") }
	undo := func(l *Ledger) { l.UndoApply(s) }
	newer := func(l *Ledger) { Takeover{Name: "a", Attempted: "v3", Owner: Ref{Run: "newer"}}.Apply(l, 9) }
	vacate := func(l *Ledger) { Takeover{Name: "a", Vacate: true}.Apply(l, 9) }
	type state struct {
		standing      Standing
		applied, last string
		dirty         bool
	}
	type steps = []func(*Ledger)
	for name, c := range map[string]struct {
		steps steps
		want  state
	}{
		"begun":                     {steps{begin}, state{StandsUnapplied, "", "v2", true}},
		"applied":                   {steps{begin, settle}, state{StandsApplied, "v2", "v2", false}},
		"a plan without changes":    {steps{func(l *Ledger) { l.Dirty, l.Unverified = true, true }, settle}, state{StandsApplied, "v2", "v2", false}},
		"stale":                     {steps{begin, undo}, state{StandsUnapplied, "", "v1", false}},
		"stale after a failure":     {steps{func(l *Ledger) { l.Dirty = true }, begin, undo}, state{StandsUnapplied, "", "v1", true}},
		"taken over, then applied":  {steps{begin, newer, settle}, state{StandsUnapplied, "v2", "v2", false}},
		"taken over before its end": {steps{newer, settle}, state{StandsUnapplied, "v1", "v1", false}},
		"moved away, then applied":  {steps{begin, vacate, settle}, state{}},
		"moved away, then stale":    {steps{begin, vacate, undo}, state{}},
		"applied with a target": {steps{begin, func(l *Ledger) {
			part := s
			part.Targets = []string{"x.a"}
			l.Settle(part, "outputs")
		}}, state{StandsUnapplied, "", "v2", false}},
		"removed": {steps{func(l *Ledger) { l.Attempted = Gone }}, state{StandsRemoved, "v1", "v1", false}},
		"removed and destroyed": {steps{func(l *Ledger) {
			destroy := s
			l.Attempted, destroy.Destroy = Gone, true
			l.Settle(destroy, "")
		}}, state{}},
	} {
		l := owned()
		for _, step := range c.steps {
			step(&l)
		}
		got := state{standing: l.Standing(nil), applied: l.Applied, dirty: l.Dirty}
		if l.Last != nil {
			got.last = l.Last.Spec.Fingerprint
		}
		equal(t, name, got, c.want)
	}

	l := owned()
	newer(&l)
	stop, _ := Facts{Ledger: l}.Stop(s)
	equal(t, "a plan that has not begun", stop, Superseded)
	for _, order := range []int64{8, 9} {
		equal(t, "a late takeover is written", Takeover{Name: "a", Attempted: "v2", Owner: thisRef}.Apply(&l, order), false)
	}
	equal(t, "wanted", l.Attempted, "v3")
}

func TestAppliesComeFirstInTheQueueAndThenOlderRuns(t *testing.T) {
	place := func(s Stack, run string, index int) string {
		s.Ref = Ref{Run: run, Index: index}
		return s.Place()
	}
	places := []string{place(approved(), "new", 0), place(queued(), "a-old", 2), place(queued(), "a-old", 10), place(queued(), "new", 0)}
	equal(t, "in order", slices.IsSorted(places), true)
}

func TestAPhaseOnlyMovesForward(t *testing.T) {
	changes := map[string]func(*Run) error{
		"checkout": func(r *Run) error { return r.AddCheckout("job", 0, time.Time{}) },
		"select":   func(r *Run) error { return r.Select("key", 1) },
		"start":    (*Run).StartStacks,
		"abandon":  func(r *Run) error { return r.Abandon("why") },
		"close":    func(r *Run) error { return r.Close(nil, noon) },
	}
	for from, allowed := range map[Phase]map[string]Phase{
		CheckingOut: {"checkout": CheckingOut, "select": Selecting, "abandon": Closing},
		Selecting:   {"start": Working},
		Working:     {"abandon": Closing, "close": Closed},
		Closing:     {"close": Closed},
		Closed:      {},
	} {
		for name, change := range changes {
			r := Run{Phase: from}
			if err := change(&r); allowed[name] != "" {
				equal(t, fmt.Sprint(name, " from ", from), r.Phase, allowed[name])
			} else if !errors.Is(err, ErrPhase) || !reflect.DeepEqual(r, Run{Phase: from}) {
				t.Errorf("%s from %s gives %v, and %+v", name, from, err, r)
			}
		}
	}
}

func TestOutcome(t *testing.T) {
	deploy := Run{Request: Request{Kind: Deploy}}
	for _, c := range []struct {
		run    Run
		stacks []StackStatus
		want   Status
	}{
		{deploy, nil, Succeeded},
		{deploy, []StackStatus{Applied, Unchanged}, Succeeded},
		{deploy, []StackStatus{Applied, Canceled, Failed}, RunFailed},
		{deploy, []StackStatus{Blocked}, RunFailed},
		{deploy, []StackStatus{Skipped}, RunFailed},
		{deploy, []StackStatus{Rejected, Canceled}, RunCanceled},
		{deploy, []StackStatus{Skipped, Expired, Rejected}, RunRejected},
		{deploy, []StackStatus{Superseded, Expired}, RunExpired},
		{deploy, []StackStatus{Applied, Superseded, Skipped}, RunSuperseded},
		{Run{Error: "no checkout"}, nil, RunFailed},
		{Run{CanceledBy: "cy"}, nil, RunCanceled},
		{Run{CanceledBy: "cy"}, []StackStatus{Applied}, Succeeded},
		{Run{Request: Request{Kind: Preview}}, []StackStatus{Planned, Skipped}, Succeeded},
	} {
		var stacks []Stack
		for _, status := range c.stacks {
			stacks = append(stacks, Stack{Status: status})
		}
		if got := c.run.Outcome(stacks); got != c.want {
			t.Errorf("a run with %v is %s, want %s", c.stacks, got, c.want)
		}
	}
}

func TestIDsSortByTimeInAnyZone(t *testing.T) {
	earlier, later := NewID(noon.In(time.FixedZone("east", 9*3600))), NewID(noon.Add(time.Millisecond))
	equal(t, "sorted", earlier < later, true)
	for id, want := range map[string]bool{earlier: true, earlier + "\n": false, earlier + "/00001": false, "": false} {
		equal(t, id, IsID(id), want)
	}
}
