package api

import (
	"context"
	"strings"

	"github.com/stepform/stepform/internal/run"
)

// textBudget is how many bytes of errors a response may carry. The logs have the rest.
const textBudget = 1 << 20

// view leaves out tokens and job ids, which are as good as keys.
func (c *call) view(ctx context.Context, r run.Run, stacks []run.Stack, budget int) (Run, error) {
	progress, err := c.Pipeline.Progress(ctx, r, stacks)
	out := Run{
		ID: r.ID, Kind: r.Request.Kind, Status: progress.Status, Commit: r.Commit, Subject: r.Subject,
		Repository: r.Request.Repository, Actor: r.Actor, Local: r.Local(), Error: r.Error, Warnings: r.Warnings,
		Created: r.Created, Ended: r.Ended, Stacks: []Stack{},
	}
	for _, s := range stacks {
		if budget -= len(s.Detail); budget < 0 && len(s.Detail) > 100 {
			s.Detail = strings.ToValidUTF8(s.Detail[:100], "") + " [cut]"
		}
		out.Stacks = append(out.Stacks, viewStack(s, progress.Behind[s.Index]))
	}
	return out, err
}

func viewStack(s run.Stack, behind string) Stack {
	out := Stack{Path: s.Name(), Status: s.Status, Note: s.Detail, Destroy: s.Destroy}
	switch {
	case s.Status == run.Failed || s.Status == run.Blocked:
		out.Error, out.Note = s.Detail, ""
	case behind != "":
		out.Note = "waits for " + behind
	case s.Detail == "" && s.MovedFrom != "":
		out.Note = "moved from " + s.MovedFrom
	}
	if plan := s.Plan; plan != nil {
		out.Planned, out.Counts, out.Digest = true, plan.Facts.Counts, plan.Digest
		out.Engine = strings.TrimSpace(plan.Engine.Name + " " + plan.Engine.Version)
	}
	if gate := s.Gate; gate != nil {
		out.Approval = &Approval{Team: gate.Team, Needed: gate.Needed, Expires: gate.Expires, Cautions: gate.Cautions, Decisions: gate.Decisions}
	}
	return out
}
