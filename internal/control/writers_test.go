package control_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func written(rig *pt.Rig, addresses []string, stacks ...stack.Stack) string {
	rig.CommitFindings("", job.Findings{Catalog: stack.Catalog{Stacks: stacks}, Writers: job.Writers{All: addresses}})
	return rig.Submit(run.Request{Select: run.Changed})
}

func TestAnyAddressOfAPersonBarsThem(t *testing.T) {
	var crowd []string
	for i := range 5000 {
		crowd = append(crowd, fmt.Sprintf("stranger%d@example.com", i))
	}
	for _, addresses := range [][]string{{"cy+git@example.com"}, {"cy@home.example"}, {"12+cyrus@users.noreply.github.com"}, {"github:Cyrus"}, append(crowd, pt.Cy)} {
		t.Run(addresses[0], func(t *testing.T) {
			rig := connected(t, strings.Replace(pt.Deployment, pt.Cy, pt.Cy+", github: cyrus, commit_emails: [cy@home.example]", 1))
			id := written(rig, addresses, pt.Stack("a", "v2"))
			refused(t, approveAs(t, rig, pt.Cy, id, "a"), http.StatusForbidden, "wrote this change")
			equal(t, "someone else", approveAs(t, rig, pt.Ann, id, "a"), nil)
		})
	}
}

func TestAWriterIsBarredUntilTheChangeIsApplied(t *testing.T) {
	rig := connected(t, pt.Deployment)
	rig.Await(written(rig, []string{pt.Ann}, pt.Stack("a", "v2")), run.Waiting)
	id := written(rig, []string{pt.Bob}, pt.Stack("a", "v3"))
	refused(t, approveAs(t, rig, pt.Ann, id, "a"), http.StatusForbidden, "wrote this change")
	refused(t, approveAs(t, rig, pt.Bob, id, "a"), http.StatusForbidden, "wrote this change")
	equal(t, "someone else", approveAs(t, rig, pt.Cy, id, "a"), nil)
	rig.Await(id, run.Succeeded)
	equal(t, "the next change", approveAs(t, rig, pt.Ann, written(rig, []string{pt.Bob}, pt.Stack("a", "v4")), "a"), nil)
}

func TestAWriterIsStillBarredWhenTheirWaitingStackIsRenamed(t *testing.T) {
	rig := connected(t, pt.Deployment)
	rig.Await(written(rig, []string{pt.Ann}, pt.Stack("draft", "v1")), run.Waiting)
	id := written(rig, []string{pt.Bob}, pt.Stack("final", "v1"))
	refused(t, approveAs(t, rig, pt.Ann, id, "final"), http.StatusForbidden, "wrote this change")
	equal(t, "someone else", approveAs(t, rig, pt.Cy, id, "final"), nil)
	rig.Await(id, run.Succeeded)
	equal(t, "a later stack", approveAs(t, rig, pt.Ann, written(rig, []string{pt.Bob}, pt.Stack("final", "v1"), pt.Stack("later", "v1")), "later"), nil)
}

func TestAWriterOfAnUpstreamIsBarredFromItsDependantThroughARetry(t *testing.T) {
	rig := connected(t, pt.Deployment)
	id := pushed(rig, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
	rig.Approve(id, "b")
	rig.Await(id, run.Succeeded)
	id = written(rig, []string{pt.Ann}, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"))
	rig.Await(id, run.Waiting)
	ok(rig.Client(pt.Bob).Reject(t.Context(), id, api.Decide{}))(t)
	rig.Quiet()
	id = ok(rig.Client(pt.Ann).Retry(t.Context(), id, api.Retry{}))(t).ID
	rig.Await(id, run.Waiting)
	equal(t, "its writers", fmt.Sprint(ok(rig.DB.NamedStacks(t.Context(), ok(rig.DB.Run(t.Context(), id))(t), []string{"b"}))(t)[0].Writers), "["+pt.Ann+"]")
}

func TestATeamOfWritersNeedsAllowSelf(t *testing.T) {
	rig := connected(t, ruled("{team: sre}"))
	s := rig.AwaitStack(written(rig, []string{pt.Ann, "stranger@example.com", pt.Bob}, pt.Stack("a", "v2")), "a", run.Blocked)
	equal(t, s.Detail, strings.HasSuffix(s.Detail, "since ann@example.com and bob@example.com wrote the change: add people to deployment.yaml, or set allow_self"), true)
	t.Run("with it", func(t *testing.T) {
		rig := connected(t, ruled("{team: sre, allow_self: true}"))
		equal(t, "a writer", approveAs(t, rig, pt.Ann, written(rig, []string{pt.Ann}, pt.Stack("a", "v2")), "a"), nil)
	})
}
