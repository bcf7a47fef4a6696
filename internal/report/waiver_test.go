package report_test

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/run"
	. "github.com/stepform/stepform/internal/testkit/followtest"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAWaivedPreviewPassesItsCheckAndNothingElse(t *testing.T) {
	r := New(t)
	deny := func(message string) {
		r.Enforce("terraform_data", "", policy.Finding{Level: policy.Deny, Rule: "deny", Message: message})
	}
	waive := func(id, who, want string, plans ...run.PlanRef) {
		t.Helper()
		actor, _ := access.ActorFor(r.Access.Config, who)
		if who == pt.Cy {
			actor.Teams = []string{"sre"}
		}
		if err := r.Control.Waive(t.Context(), actor, id, plans, "ticket 7"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Fatalf("%s: got %v, want %q", who, err, want)
		}
	}
	deny("no")
	edit := Tree{"b": "v2", "c<a": "v2"}
	number := r.Open(edit)
	r.Check(number, forge.Failed)
	waive(r.Last(run.Preview, 1).ID, pt.Ann, "is final")

	r.Access.Config.Waivers = []string{"sre"}
	r.Update(number, edit)
	r.Comment(number, "Someone in `sre` can waive this")
	id := r.Last(run.Preview, 2).ID
	waive(id, pt.Admin, "not in the team sre")
	waive(id, pt.Cy, "wrote this change")
	waive(id, pt.Ann, "another plan", run.PlanRef{Stack: "b", Digest: "sha256:0"})
	waive(id, pt.Ann, "", run.PlanRef{Stack: "b"})
	r.Comment(number, "Waived by `ann@example.com`: `ticket 7`")
	r.Check(number, forge.Failed)
	waive(id, pt.Bob, "already waived", run.PlanRef{Stack: "b"})
	waive(id, pt.Bob, "")
	r.Check(number, forge.Passed)
	r.Comment(number, "Plan for 2 stacks, with a policy's denial waived")

	for _, c := range []struct {
		message string
		want    forge.Verdict
	}{{"no", forge.Passed}, {"something else", forge.Failed}} {
		deny(c.message)
		group := &forge.Group{Number: number, Head: r.Revision("", edit), Base: r.Forge.Tip, Branch: "main"}
		r.Send(forge.Event{Kind: forge.GroupQueued, Group: group})
		r.Check(group.Head, c.want)
	}

	r.On(job.Preview, "c", pt.Fail("no credentials"))
	r.Update(number, Tree{"b": "v3", "c<a": "v3"})
	r.Check(number, forge.Failed)
	waive(r.Last(run.Preview, 5).ID, pt.Ann, "")
	r.Check(number, forge.Failed)

	r.Merge(number)
	r.Comment(number, "Deploy is denied by policy, and waits for a waiver")
}
