package api

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// textBudget is how many bytes of errors a response may carry. The logs have the rest.
const textBudget = 1 << 20

// viewRun leaves out tokens and job ids, which are as good as keys.
func (c *call) viewRun(ctx context.Context, r run.Run, stacks []run.Stack, budget int) (Run, error) {
	progress, err := c.Control.Progress(ctx, r, stacks)
	out := Run{
		ID: r.ID, Kind: r.Request.Kind, Status: progress.Status, Commit: r.Commit, Subject: r.Subject,
		Repository: r.Request.Repository, Actor: r.Actor, Local: r.Local(), Uploaded: r.Request.Upload != "", Error: r.Error,
		Created: r.Created, Ended: r.Ended, Pull: (*RunPull)(r.Origin.Pull), Stacks: []Stack{},
		Warnings: slices.Concat(r.Warnings, view.Undelivered(r)),
		Changes:  each(r.Changes, func(c run.Change) RunChange { return RunChange(c) }),
	}
	for _, s := range stacks {
		if !c.Access.Sees(c.actor, s.Repository, s.Name()) {
			continue
		}
		if budget -= textSize(s); budget < 0 {
			s.Detail, s.Notes = text.Cut(s.Detail, 100), nil
			if s.Policy != nil {
				s.Policy = &run.Policy{Denials: s.Policy.Denials, Warnings: s.Policy.Warnings, Error: text.Cut(s.Policy.Error, 100), Waivers: s.Policy.Waivers}
			}
		}
		shown := viewStack(s, progress.Behind[s.Index])
		if s.Status == run.AwaitingApproval {
			may := c.Access.Entitled(c.actor, s, s.Gate.Stage, true) == nil && !s.Gate.HasApproved(c.actor.Name)
			shown.Approval.MayApprove, shown.Approval.MayWaive = may && !s.Gate.Waiver, may && s.Gate.Waiver
		}
		out.Stacks = append(out.Stacks, shown)
	}
	return out, err
}

// textSize is about how many bytes of free text a stack adds to a response.
func textSize(s run.Stack) int {
	if s.Policy == nil && s.Notes == nil {
		return len(s.Detail)
	}
	policy, _ := json.Marshal(s.Policy)
	notes, _ := json.Marshal(s.Notes)
	return len(s.Detail) + len(policy) + len(notes)
}

func viewStack(s run.Stack, behind string) Stack {
	out := Stack{
		Path: s.Name(), Status: s.Status, Note: s.Detail, Destroy: s.Destroy, Because: s.Because, Policy: (*RunPolicy)(s.Policy),
		Flow: s.Flow, Notes: each(s.Notes, func(n job.Note) JobNote { return JobNote(n) }),
	}
	if s.Status == run.Queued {
		out.Wait = (*RunWait)(s.Wait)
	}
	switch {
	case s.Status == run.Failed || s.Status == run.Blocked:
		out.Error, out.Note = s.Detail, ""
	case behind != "":
		out.Note = behind
	case s.Detail == "" && s.MovedFrom != "":
		out.Note = "moved from " + s.MovedFrom
	}
	if s.Kind == run.Unlock {
		return out
	}
	if plan := s.Plan; plan != nil {
		out.Planned, out.Counts, out.Digest = true, plan.Facts.Counts, plan.Digest
		out.Engine = strings.TrimSpace(plan.Engine.Name + " " + plan.Engine.Version)
	}
	if s.Gate != nil {
		gate := view.GateOf(s.Gate)
		out.Approval = &Approval{
			Team: gate.Team(), Gate: gate.Number, Gates: gate.Of, Needed: gate.Needed, Name: gate.Name, Waiver: gate.Waiver,
			Expires: s.Gate.Expires, Cautions: view.Reasons(s, len(s.Gate.Unreviewed)),
			Decisions: each(s.Gate.Decisions, func(d approval.Decision) RunDecision { return RunDecision(d) }),
		}
	}
	return out
}
