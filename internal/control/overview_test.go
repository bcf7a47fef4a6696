package control_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// listed words a stack of the list as its status, its labels and its pending deploy.
func listed(t *testing.T, rig *pt.Rig, name string) string {
	t.Helper()
	rig.Quiet()
	for _, k := range ok(rig.Client(pt.Ann).Stacks(t.Context(), ""))(t).Stacks {
		if p := k.Pending; k.Path == name && p != nil {
			return fmt.Sprintf("%s %s %s, %v: %s", k.Status, k.Labels, p.Status, p.Counts, p.Reason)
		} else if k.Path == name {
			return fmt.Sprint(k.Status, " ", k.Labels)
		}
	}
	return ""
}

func TestTheListOfStacksHasWhatIsPending(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(pt.Stack("app", "v1"))
	rig.Deploy(run.Request{Select: run.Changed})
	equal(t, "a baseline", listed(t, rig, "app"), "unverified [unverified]")

	plan := func(request run.Request) string {
		request.Stacks = []string{"app"}
		id := rig.Submit(request)
		rig.Quiet()
		return id
	}
	reject := func(id string) { ok(rig.Client(pt.Ann).Reject(t.Context(), id, api.Decide{}))(t) }
	id := plan(run.Request{})
	equal(t, "a first plan", listed(t, rig, "app"), "unverified [unapplied] awaiting_approval, 1 to add: needs 1 approval")
	reject(id)
	equal(t, "a rejected one", listed(t, rig, "app"), "unverified [unapplied] rejected, 1 to add: rejected by "+pt.Ann)
	rig.Approve(plan(run.Request{}), "app")
	equal(t, "an applied one", listed(t, rig, "app"), "applied [applied]")

	rig.On(job.Plan, "app", pt.Fail("no credentials\nand more"))
	plan(run.Request{})
	equal(t, "a failed plan", listed(t, rig, "app"), "applied [unapplied] failed, <nil>: no credentials")
	rig.Submit(run.Request{Kind: run.Drift})
	equal(t, "after a clean check", listed(t, rig, "app"), "applied [applied]")

	rig.SetWorld("app", "by hand")
	reject(plan(run.Request{Replace: []string{"terraform_data.this"}}))
	equal(t, "a replacement that was turned down", listed(t, rig, "app"), "applied [applied]")

	rig.Enforce("", "", policy.Finding{Level: policy.Deny, Rule: "deny", Message: "no"})
	rig.Commit(pt.Stack("app", "v1"))
	plan(run.Request{})
	if got := listed(t, rig, "app"); !strings.HasPrefix(got, "applied [unapplied held] blocked") {
		t.Errorf("a blocked plan: %s", got)
	}
}

func TestTheListOfStacksMakesNoMoreCallsAsTheyGrow(t *testing.T) {
	t.Parallel()
	// A third of the stacks are at rest, each from a run of its own. The others wait in one run, or failed in another.
	calls := func(n int) int64 {
		rig := pt.New(t, pt.Deployment)
		waiting := run.Run{ID: run.NewID(rig.Now()), Phase: run.Working, Status: run.Running, Request: run.Request{Repository: "infra", Kind: run.Deploy}}
		failed := waiting
		failed.ID, failed.Phase, failed.Status = run.NewID(rig.Now()), run.Closed, run.RunFailed
		var ledgers []run.Ledger
		put := func(key store.Key, value any) {
			if err := store.Ensure(t.Context(), rig.DB.Records, key, value); err != nil {
				t.Fatal(err)
			}
		}
		for i := range n {
			l := run.Ledger{Name: fmt.Sprintf("s%04d", i), Attempted: "v1", Applied: "v1", Owner: run.Ref{Run: run.NewID(rig.Now()), Index: i / 3}}
			s := run.Stack{Kind: run.Deploy, Repository: "infra", Source: run.Source{Spec: stack.Stack{Name: l.Name}}}
			switch i % 3 {
			case 1:
				l.Owner.Run, s.Status = waiting.ID, run.Queued
			case 2:
				l.Owner.Run, s.Status, l.Refused = failed.ID, run.Failed, true
			}
			if s.Ref, ledgers = l.Owner, append(ledgers, l); s.Status != "" {
				put(records.StackKey(s.Ref), s)
			}
		}
		waiting.Selection, failed.Selection = "stored", "stored"
		put(records.RunKey(waiting.ID), waiting)
		put(records.RunKey(failed.ID), failed)
		put(records.OpenKey(waiting.ID), waiting.ID)

		var calls atomic.Int64
		rig.Intercept(func(_ pt.Op, do func() error) error { calls.Add(1); return do() })
		pending := 0
		for _, k := range ok(control.Overview{Control: rig.Control, Actor: access.Itself}.Stacks(t.Context(), "infra", ledgers))(t) {
			if k.Pending != nil && k.Pending.Stack.Name() == k.Ledger.Name {
				pending++
			}
		}
		equal(t, "pending stacks", pending, n/3*2)
		return calls.Load()
	}
	equal(t, "calls for 1,002 stacks, as for 30", calls(1002), calls(30))
}

func TestALiftReleasesWhatItListed(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	ann, all := rig.Client(pt.Ann), api.Freeze{Pattern: "**", Reason: "an incident"}
	rig.Commit(pt.Stack("a", "v1"), pt.Stack("after", "v1", "a"), pt.Stack("b", "v1"), pt.Stack("twice", "v1"))
	ok(ann.Freeze(t.Context(), all))(t)
	ok(rig.Client(pt.Bob).Freeze(t.Context(), api.Freeze{Pattern: "twice", Reason: "a load test"}))(t)
	id := rig.Submit(run.Request{})
	rig.Approve(id, "a", "twice")
	rig.Quiet()
	frozenRuns := func() int { return len(ok(rig.Control.Runs(t.Context(), control.Filter{Status: run.Frozen}))(t)) }
	equal(t, "frozen runs, while a plan awaits approval", frozenRuns(), 0)

	lift := ok(ann.Lift(t.Context(), all))(t)
	if len(lift.Releases) != 1 || lift.Releases[0].Path != "a" || lift.Releases[0].Counts.Add != 1 {
		t.Fatalf("the lift is %+v", lift)
	}
	rig.Approve(id, "b")
	rig.Quiet()
	if r := rig.Show(id); r.Status != run.Waiting || !r.Frozen || !r.Stacks[0].Frozen || r.Stacks[1].Frozen || frozenRuns() != 1 {
		t.Errorf("the run is %+v", r)
	}
	all.Key = lift.Key
	_, err := ann.Unfreeze(t.Context(), all)
	refused(t, err, http.StatusConflict, "nothing was lifted")

	all.Key = ok(ann.Lift(t.Context(), all))(t).Key
	equal(t, "released", len(ok(ann.Unfreeze(t.Context(), all))(t).Released), 2)
	rig.Quiet()
	equal(t, "stacks", rig.Statuses(id), "a:applied after:awaiting_approval b:applied twice:queued")
}

func TestARepositoryOfModulesTakesNoRun(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, strings.Replace(pt.Base, "repositories:\n", "repositories:\n  - {name: modules, provider: git, url: /srv/git/modules, registry_only: true}\n", 1)+
		"rules: [{repository: infra, match: '**'}]\nregistry: [{module: acme/vpc/aws, repository: modules, read: ['*']}]\n")
	rig.Commit(pt.Stack("app", "v1"))
	_, err := rig.Client(pt.Ann).Start(t.Context(), api.RunRequest{Repository: "modules"})
	refused(t, err, http.StatusBadRequest, "no stacks")
	equal(t, "the repository of a run that names none", ok(rig.Client(pt.Ann).Start(t.Context(), api.RunRequest{}))(t).Repository, "infra")
	_, err = rig.Client(pt.Ann).Runs(t.Context(), api.RunFilter{Repository: "infar"})
	refused(t, err, http.StatusNotFound, "unknown repository")
}
