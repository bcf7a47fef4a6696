package control_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/state"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestSalvagedStateReplacesOnlyWhatItFollows(t *testing.T) {
	for name, c := range map[string]struct {
		stack            func(name, version string, after ...string) stack.Stack
		state            []byte
		locked, restored bool
	}{
		"the next version":  {pt.Kept, pt.State("lineage-a", 7), true, true},
		"another lineage":   {pt.Kept, pt.State("other", 7), true, false},
		"an earlier serial": {pt.Kept, pt.State("lineage-a", 0), true, false},
		"cut short":         {pt.Kept, pt.State("lineage-a", 7)[:90], true, false},
		"without the lock":  {pt.Kept, pt.State("lineage-a", 7), false, false},
		"its own backend":   {pt.Stack, pt.State("lineage-a", 7), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			rig := deployed(t, oneSlot, c.stack("a", "v1"))
			held := rig.Hold(job.Apply, "a")
			id := pushed(rig, c.stack("a", "v2"))
			rig.Approve(id, "a")
			apply, ctx, admin := held.Claimed(), t.Context(), rig.Client(pt.Admin)
			if c.locked {
				ok(apply.Lock())(t)
			}
			j := ok(rig.DB.Job(ctx, apply.ID))(t)
			equal(t, "salvaging", (state.Store{DB: rig.DB}).Salvage(ctx, j, ok(rig.DB.Stack(ctx, j.Ref))(t), c.state), nil)
			apply.Release(pt.Exit)

			detail := rig.AwaitStack(id, "a", run.Failed).Detail
			current, _ := admin.PullState(ctx, api.StateRef{Stack: "a"}, 0)
			errored, _ := admin.ErroredState(ctx, id, "a")
			equal(t, "it is the current state", string(current) == string(c.state), c.restored)
			equal(t, "it is the run's errored state", string(errored) == string(c.state), !c.restored)
			equal(t, "the error says to push it", strings.Contains(detail, "stepform state pull a --errored "+id), !c.restored)
			equal(t, "the error has the lock", strings.Contains(detail, "lock id lock-"+id), c.locked)
		})
	}
}

func TestSalvagingAFirstStateCanBeRepeated(t *testing.T) {
	rig := pt.New(t, pt.Deployment)
	held := rig.Hold(job.Apply, "a")
	rig.Commit(pt.Kept("a", "v1"))
	id := rig.Submit(run.Request{})
	rig.Approve(id, "a")
	apply, ctx := held.Claimed(), t.Context()
	ok(apply.Lock())(t)
	j := ok(rig.DB.Job(ctx, apply.ID))(t)
	for range 2 {
		equal(t, "salvaging", (state.Store{DB: rig.DB}).Salvage(ctx, j, ok(rig.DB.Stack(ctx, j.Ref))(t), pt.State("", 0)), nil)
	}
	apply.Release(pt.Exit)
	rig.AwaitStack(id, "a", run.Failed)
	_, err := rig.Client(pt.Admin).ErroredState(ctx, id, "a")
	refused(t, err, http.StatusNotFound, "no errored state")
}
