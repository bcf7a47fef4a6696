package control_test

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAFreezeOfADirectoryHoldsWhatIsBelowIt(t *testing.T) {
	for name, held := range map[string]bool{"envs": true, "envs/prod/db": true, "envs/dev@eu": true, "envs2": false} {
		if (run.Freeze{Pattern: "envs"}).Holds(name) != held {
			t.Errorf("%s: want held %t", name, held)
		}
	}
}

func TestAFreezeHoldsAppliesThatHaveNotBegun(t *testing.T) {
	for _, stage := range []string{"before the plan", "apply starting", "applying"} {
		t.Run(stage, func(t *testing.T) {
			rig := connected(t, unguarded+"max_jobs: 1\n")
			freeze := func() {
				ok(rig.Client(pt.Cy).Freeze(t.Context(), api.Freeze{Pattern: "./a/", Reason: "an incident"}))(t)
			}
			if stage == "before the plan" {
				freeze()
			}
			held := rig.Hold(job.Apply, "a")
			id := pushed(rig, pt.Stack("a", "v2"))
			switch stage {
			case "applying":
				j := held.Claimed()
				freeze()
				j.Release(pt.Succeed)
				rig.Await(id, run.Succeeded)
				return
			case "apply starting":
				j := held.Started()
				freeze()
				j.Release(pt.Succeed)
			}
			contains(t, rig.Await(id, run.Waiting).Stacks[0].Note, "frozen by "+pt.Cy+": an incident")
			rig.Sweep()
			rig.Await(rig.Submit(preview("a")), run.Succeeded)
			equal(t, "the world", rig.World("a"), "v1")

			_, err := rig.Client(pt.Ann).Unfreeze(t.Context(), api.Freeze{Pattern: "a"})
			refused(t, err, http.StatusForbidden, "or an admin")
			_, err = rig.Client(pt.Cy).Unfreeze(t.Context(), api.Freeze{})
			refused(t, err, http.StatusNotFound, "there is a")
			equal(t, "freezes", len(ok(rig.Client(pt.Cy).Unfreeze(t.Context(), api.Freeze{Pattern: "a"}))(t).Freezes), 0)
			if stage == "before the plan" {
				held.Started().Release(pt.Succeed)
			}
			rig.Await(id, run.Succeeded)
			equal(t, "plans", strings.Count(jobsOf(rig, id), "plan"), 1)
			rig.CheckIdle()
		})
	}
}

func TestTwoFreezesOfOnePatternAreLiftedOneByOne(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	for _, name := range []string{pt.Ann, pt.Bob, pt.Cy} {
		ok(rig.Client(name).Freeze(t.Context(), api.Freeze{Pattern: "a", Reason: "an incident"}))(t)
	}
	id := pushed(rig, pt.Stack("a", "v2"))
	rig.Await(id, run.Waiting)
	_, err := rig.Client(pt.Admin).Unfreeze(t.Context(), api.Freeze{Pattern: "a"})
	refused(t, err, http.StatusConflict, "--by")
	_, err = rig.Client(pt.Ann).Unfreeze(t.Context(), api.Freeze{Pattern: "a", By: pt.Bob})
	refused(t, err, http.StatusForbidden, "or an admin")

	ok(rig.Client(pt.Admin).Unfreeze(t.Context(), api.Freeze{Pattern: "a", By: pt.Bob}))(t)
	left := ok(rig.Client(pt.Ann).Unfreeze(t.Context(), api.Freeze{Pattern: "a"}))(t).Freezes
	if rig.Quiet(); len(left) != 1 || left[0].Actor != pt.Cy || rig.World("a") != "v1" {
		t.Fatalf("%v are left, and the world is at %s", left, rig.World("a"))
	}
	ok(rig.Client(pt.Cy).Unfreeze(t.Context(), api.Freeze{Pattern: "a"}))(t)
	rig.Await(id, run.Succeeded)
}

func TestAFreezeThatLandsDuringAClaimTurnsItAway(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	held := rig.Hold(job.Apply, "a")
	id := pushed(rig, pt.Stack("a", "v2"))
	apply := held.Started()
	var once sync.Once
	rig.Intercept(func(op pt.Op, do func() error) error {
		if op.Changes("job/") && op.Changes("ledger/") {
			once.Do(func() { ok(rig.Client(pt.Cy).Freeze(t.Context(), api.Freeze{Reason: "an incident"}))(t) })
		}
		return do()
	})
	apply.Release(pt.Succeed)
	contains(t, rig.Await(id, run.Waiting).Stacks[0].Note, "frozen by "+pt.Cy)
	equal(t, "the world", rig.World("a"), "v1")
}

func TestAFreezeAndItsLiftSucceedThoughNobodyCanBeTold(t *testing.T) {
	rig := connected(t, pt.Deployment+"email: {from: stepform@example.com}\n")
	rig.Await(pushed(rig, pt.Stack("a", "v2")), run.Waiting)
	rig.Quiet()
	rig.Intercept(func(op pt.Op, do func() error) error {
		if op.Verb == pt.Commit && !op.Changes("audit") {
			return errors.New("throttled")
		}
		return do()
	})
	ok(rig.Client(pt.Cy).Freeze(t.Context(), api.Freeze{Pattern: "a", Reason: "an incident"}))(t)
	equal(t, "freezes", len(ok(rig.Client(pt.Cy).Unfreeze(t.Context(), api.Freeze{Pattern: "a"}))(t).Freezes), 0)
	equal(t, "warnings", strings.Count(rig.Log(), "behind on a freeze"), 2)
}
