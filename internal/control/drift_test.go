package control_test

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// driftRig has the stacks app and db applied.
type driftRig struct {
	*pt.Rig
	t *testing.T
}

func newDriftRig(t *testing.T, rules string) driftRig {
	t.Parallel()
	r := driftRig{pt.New(t, pt.Base+"rules: "+rules+"\n"), t}
	r.Commit(pt.Stack("app", "v1"), pt.Stack("db", "v1"))
	r.Deploy(run.Request{})
	return r
}

func (r driftRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// check runs a check, and then what the rules do about it.
func (r driftRig) check() string {
	r.t.Helper()
	started, err := r.Client(pt.Ann).CheckDrift(r.t.Context(), api.DriftCheck{})
	r.must(err)
	r.Quiet()
	r.remediate()
	return started.ID
}

func (r driftRig) remediate() {
	r.t.Helper()
	_, err := r.DB.Outbox.Work(r.t.Context(), map[outbox.Kind]outbox.Handler{outbox.Remediate: r.Control.Drift().RemediateByRule})
	r.must(err)
}

// knows takes each stack's status, with a + where drift is known.
func (r driftRig) knows(want string) {
	r.t.Helper()
	r.Quiet()
	found, err := r.Client(pt.Ann).Drift(r.t.Context(), "")
	r.must(err)
	var got []string
	for _, s := range found.Stacks {
		got = append(got, s.Path+":"+string(s.Status)+map[bool]string{true: "+"}[s.Drifted])
	}
	if strings.Join(got, " ") != want {
		r.t.Fatalf("%v, want %s\n%s", got, want, r.Describe())
	}
}

// runs returns the newest of so many.
func (r driftRig) runs(kind run.Kind, want int) (id string) {
	r.t.Helper()
	r.Quiet()
	all, err := r.Control.Runs(r.t.Context(), control.Filter{Kind: kind})
	if err != nil || len(all) != want {
		r.t.Fatalf("%d runs of kind %s, want %d: %v\n%s", len(all), kind, want, err, r.Describe())
	} else if want > 0 {
		id = all[0].ID
	}
	return id
}

func TestDriftRecordFollowsChecksAndDeploys(t *testing.T) {
	r := newDriftRig(t, "[{match: '**'}]")
	r.knows("app:unchecked db:unchecked")
	r.SetWorld("db", "by hand")
	first := r.check()
	r.knows("app:clean db:drifted+")

	r.On(job.Drift, "db", pt.Fail("no credentials"))
	r.check()
	r.knows("app:clean db:failed+")
	r.On(job.Checkout, "", pt.Fail("no such host"))
	r.check()
	r.knows("app:failed db:failed+")

	held := r.Hold(job.Drift, "app")
	canceled := r.Submit(run.Request{Kind: run.Drift})
	j := held.Started()
	r.AwaitStack(canceled, "db", run.Drifted)
	r.must(r.Control.Cancel(t.Context(), access.Itself, canceled, nil))
	j.Release(pt.Succeed)
	r.knows("app:failed db:drifted+")

	r.Commit(pt.Stack("app", "v2"), pt.Stack("db", "v1"))
	r.check()
	r.knows("app:unapplied db:drifted+")
	r.Deploy(run.Request{})
	r.knows("app:clean db:drifted+")
	r.Deploy(run.Request{Stacks: []string{"db"}})
	r.must(r.Steps.Ended(t.Context(), first))
	r.knows("app:clean db:clean")

	r.Commit(pt.Stack("app", "v2"), pt.Stack("new", "v1"))
	r.check()
	r.knows("app:clean new:unapplied")
	r.Commit(pt.Stack("app", "v2"))
	r.Deploy(run.Request{})
	r.check()
	r.must(r.Steps.Ended(t.Context(), first))
	r.knows("app:clean")
	r.Advance(time.Second)
	r.Commit(pt.Stack("app", "v2"), pt.Stack("db", "v3"))
	r.Submit(run.Request{})
	r.knows("app:clean db:unchecked")
}

func TestACheckThatOverlapsAnApplyFindsNoDrift(t *testing.T) {
	r := newDriftRig(t, "[{match: '**'}]")
	r.check()
	r.Commit(pt.Stack("app", "v2"), pt.Stack("db", "v1"))
	held := r.Hold(job.Drift, "app")
	id := r.Submit(run.Request{Kind: run.Drift})
	j := held.Claimed()
	seen, err := j.Do()
	r.must(err)
	r.Deploy(run.Request{})
	j.Release(func(j *pt.Job) error { return j.Finish(seen) })
	r.AwaitStack(id, "app", run.Planned)
	r.knows("app:clean db:clean")
}

func TestOutputsThatMovedAheadOfAStackAreNoDrift(t *testing.T) {
	r := newDriftRig(t, "[{match: '**'}]")
	r.Commit(pt.Stack("app", "v2", "db"), pt.Stack("db", "v1"))
	r.Deploy(run.Request{})
	r.Commit(pt.Stack("app", "v2", "db"), pt.Stack("db", "v2"))
	r.Deploy(run.Request{Stacks: []string{"db"}})
	r.SetWorld("app", "made from the old outputs")
	r.check()
	r.knows("app:unapplied db:clean")
}

func TestARuleRemediatesOnceBehindItsGate(t *testing.T) {
	r := newDriftRig(t, "[{match: db, drift: {remediate: true}}, {match: '**'}]")
	r.SetWorld("app", "by hand")
	r.SetWorld("db", "by hand")
	r.check()
	remedy := r.runs(run.Deploy, 2)
	if got := r.Statuses(remedy); got != "db:awaiting_approval" {
		t.Fatal(got)
	}
	r.check()
	if id, err := r.Control.Drift().Remediate(t.Context(), access.Itself, "infra", []string{"db"}); id != remedy {
		t.Fatalf("the button led to %q: %v", id, err)
	}
	r.runs(run.Deploy, 2)
	r.Approve(remedy, "db")
	r.knows("app:drifted+ db:clean")

	// Something keeps undoing the deploy.
	r.SetWorld("db", "by hand")
	r.check()
	r.runs(run.Deploy, 2)
	r.SetWorld("db", "v1")
	r.check()

	// After a clean check it is new drift. A crash after the start starts no second deploy.
	r.SetWorld("db", "by hand")
	r.Submit(run.Request{Kind: run.Drift})
	r.Quiet()
	r.Intercept(func(op pt.Op, do func() error) error {
		if op.Changes("drift/infra db") {
			return errors.New("the table is down")
		}
		return do()
	})
	r.remediate()
	r.Intercept(nil)
	remedy = r.runs(run.Deploy, 3)
	_, err := r.Client(pt.Ann).Reject(t.Context(), remedy, api.Decide{})
	r.must(err)
	r.Await(remedy, run.RunRejected)
	r.Advance(time.Minute)
	r.check()
	r.runs(run.Deploy, 3)
}

func TestScheduleCatchesUpOnceAndNeverPilesUp(t *testing.T) {
	r := newDriftRig(t, "[{match: db, drift: {schedule: rate(1 hour)}}, {match: '**'}]")
	tick := func(after time.Duration, want int) {
		t.Helper()
		r.Advance(after)
		for range 3 {
			r.must(r.Control.Drift().Tick(t.Context(), true))
			r.runs(run.Drift, want)
		}
	}
	tick(0, 1)
	r.knows("app:unchecked db:clean")
	tick(55*time.Minute, 1)
	tick(5*time.Minute, 2)
	tick(100*time.Hour, 3)
	held := r.Hold(job.Drift, "db")
	tick(time.Hour, 4)
	tick(time.Hour, 4)
	held.Started().Release(pt.Succeed)
	tick(0, 4)
	tick(time.Hour, 5)

	// A cron is not due when it is made, and is made up for all the same.
	r.Access.Config.Rules[0].Drift.Schedule = fmt.Sprintf("cron(0 %d * * ? *)", r.Now().UTC().Add(5*time.Hour).Hour())
	tick(0, 5)
	tick(72*time.Hour, 6)

	_, err := r.Client(pt.Ann).CheckDrift(t.Context(), api.DriftCheck{Rule: "bd"})
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Status != http.StatusNotFound {
		t.Errorf("a misspelled rule: %v", err)
	}
}

func TestADuplicateDeliveryMakesOneCheck(t *testing.T) {
	r := newDriftRig(t, "[{match: '**', drift: {schedule: rate(1 hour)}}]")
	r.must(r.Control.Drift().Tick(t.Context(), false))
	r.runs(run.Drift, 0)
	at := r.Now()
	var deliveries sync.WaitGroup
	for range 6 {
		deliveries.Go(func() {
			if err := r.Control.Drift().Fire(t.Context(), "infra", "**", at); err != nil {
				t.Error(err)
			}
		})
	}
	deliveries.Wait()
	r.runs(run.Drift, 1)
	r.Advance(time.Hour)
	for _, due := range []time.Time{at, at.Add(time.Hour), at} {
		r.must(r.Control.Drift().Fire(t.Context(), "infra", "**", due))
		r.Quiet()
	}
	r.runs(run.Drift, 2)
}

func TestAFirstCheckWaitsForTheBaseline(t *testing.T) {
	t.Parallel()
	r := driftRig{pt.New(t, pt.Base+"rules: [{match: '**', drift: {schedule: rate(1 day)}}]"), t}
	r.Commit(pt.Stack("app", "v1"))
	r.must(r.Control.Drift().Fire(t.Context(), "infra", "**", r.Now()))
	r.runs(run.Drift, 0)
	r.Deploy(run.Request{Select: run.Changed})
	r.must(r.Control.Drift().Tick(t.Context(), false))
	r.knows("app:drifted+")
}

func TestACanceledCheckLeavesTheLastFinding(t *testing.T) {
	r := newDriftRig(t, "[{match: '**'}]")
	r.SetWorld("db", "by hand")
	r.check()
	before := ok(r.Client(pt.Ann).Drift(t.Context(), ""))(t)
	for _, at := range []struct {
		kind  job.Kind
		names []string
	}{{job.Checkout, []string{""}}, {job.Drift, []string{"app", "db"}}} {
		var held []*pt.Held
		for _, name := range at.names {
			held = append(held, r.Hold(at.kind, name))
		}
		id := r.Submit(run.Request{Kind: run.Drift})
		jobs := lo.Map(held, func(h *pt.Held, _ int) *pt.Job { return h.Claimed() })
		r.must(r.Control.Cancel(t.Context(), access.Itself, id, nil))
		for _, j := range jobs {
			j.Release(pt.Fail("interrupted"))
		}
		r.Await(id, run.RunCanceled)
		if after := ok(r.Client(pt.Ann).Drift(t.Context(), ""))(t); !reflect.DeepEqual(after.Stacks, before.Stacks) {
			t.Errorf("a cancel in the %s job made %+v of %+v", at.kind, after.Stacks, before.Stacks)
		}
	}
}
