package api

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// stacksInPage ends a page of runs early, so that it fits in a response.
const stacksInPage = 2000

func (c *call) start(ctx context.Context, in RunRequest) (Run, error) {
	r, err := c.Control.Submit(ctx, c.actor, run.Request(in), run.Origin{})
	if err != nil {
		return Run{}, err
	}
	return c.started(ctx, r)
}

func (c *call) started(ctx context.Context, r run.Run) (Run, error) {
	shown, err := overview(c).Show(ctx, r)
	return c.viewRun(shown, textBudget), err
}

func (c *call) runs(ctx context.Context, _ none) (Runs, error) {
	out := Runs{Runs: []Run{}}
	limit, err := c.number("limit", 20, 100)
	if err != nil {
		return out, err
	}
	filter := control.Filter{
		Repository: c.query.Get("repository"), Open: c.query.Get("open") == "true",
		For: &c.actor, Kind: run.Kind(c.query.Get("kind")), Status: run.Status(c.query.Get("status")),
		Before: c.query.Get("before"), Limit: limit + 1,
	}
	runs, rest, err := c.Control.RunsPage(ctx, filter)
	if err != nil {
		return out, err
	}
	out.Next = rest
	count := 0
	for i, r := range runs {
		if count += r.Stacks; i == limit || i > 0 && count > stacksInPage {
			out.Next = runs[i-1].ID
			break
		}
		shown, err := overview(c).Show(ctx, r)
		if err != nil {
			return out, err
		}
		out.Runs = append(out.Runs, c.viewRun(shown, textBudget/len(runs)))
	}
	return out, nil
}

func (c *call) show(ctx context.Context, _ none) (Run, error) {
	shown, err := overview(c).Read(ctx, c.run)
	return c.viewRun(shown, textBudget), err
}

// after shows the run once an operation on it has succeeded.
func (c *call) after(ctx context.Context, err error) (Run, error) {
	if err != nil {
		return Run{}, err
	}
	return c.show(ctx, none{})
}

func planRefs(refs []RunPlanRef) []run.PlanRef {
	return each(refs, func(ref RunPlanRef) run.PlanRef { return run.PlanRef(ref) })
}

func (c *call) approve(ctx context.Context, in Decide) (Run, error) {
	return c.after(ctx, c.Control.Decide(ctx, c.actor, c.run, true, planRefs(in.Plans), in.Comment))
}

func (c *call) reject(ctx context.Context, in Decide) (Run, error) {
	return c.after(ctx, c.Control.Decide(ctx, c.actor, c.run, false, planRefs(in.Plans), in.Comment))
}

func (c *call) waive(ctx context.Context, in Waive) (Run, error) {
	return c.after(ctx, c.Control.Waive(ctx, c.actor, c.run, planRefs(in.Plans), in.Reason))
}

func (c *call) cancel(ctx context.Context, in Cancel) (Run, error) {
	return c.after(ctx, c.Control.Cancel(ctx, c.actor, c.run, in.Stacks))
}

func (c *call) resume(ctx context.Context, _ none) (Run, error) {
	r, _, err := c.Control.Open(ctx, c.actor, c.run, nil)
	if err == nil && !c.Access.Role(c.actor, r.Request.Repository, "").Includes(deployment.Planner) {
		err = access.Refuse(access.Forbidden, "%s does not have the planner role for %s", c.actor.Name, r.Request.Repository)
	}
	if err == nil {
		err = c.Control.Steps.Resume(ctx, c.run)
	}
	return c.after(ctx, err)
}

func (c *call) retry(ctx context.Context, in Retry) (Run, error) {
	r, err := c.Control.Retry(ctx, c.actor, c.run, in.Stacks, in.Yes)
	if err != nil {
		return Run{}, err
	}
	return c.started(ctx, r)
}

// stack returns the run, and its stack that the query names.
func (c *call) stack(ctx context.Context) (run.Run, run.Stack, error) {
	name := c.query.Get("stack")
	if name == "" {
		return run.Run{}, run.Stack{}, access.Refuse(access.Invalid, "say which stack")
	}
	r, stacks, err := c.Control.Open(ctx, c.actor, c.run, []string{name})
	return r, lo.FirstOrEmpty(stacks), err
}

func (c *call) log(ctx context.Context, _ none) (Log, error) {
	r, stacks, err := c.Control.Open(ctx, c.actor, c.run, lo.Compact([]string{c.query.Get("stack")}))
	if err != nil {
		return Log{}, err
	} else if r.Pruned {
		return Log{}, access.Refuse(access.NotFound, records.NoLongerStored)
	}
	var s *run.Stack
	if c.query.Get("stack") != "" {
		s = &stacks[0]
	}
	page, done, err := overview(c).Log(ctx, r, s, c.query.Get("cursor"))
	return Log{Text: page.Text, Cursor: page.Cursor, More: page.More, Done: done && !page.More}, err
}

func (c *call) erroredState(ctx context.Context, _ none) (object, error) {
	_, s, err := c.stack(ctx)
	if err != nil {
		return "", err
	}
	kept, err := state.Store{DB: c.DB}.Open(ctx, c.Access, c.actor, s.Repository, s.Name())
	if err != nil {
		return "", err
	}
	key, err := kept.Errored(ctx, s)
	return object(key), err
}

// textBudget is how many bytes of errors a response may carry. The logs have the rest.
const textBudget = 1 << 20

// viewRun leaves out tokens and job ids, which are as good as keys.
func (c *call) viewRun(read control.Shown, budget int) Run {
	r, progress := read.Run, read.Progress
	out := Run{
		ID: r.ID, Kind: r.Request.Kind, Status: progress.Status, Frozen: progress.Frozen, Commit: r.Commit, Subject: r.Subject, Retries: r.Origin.Retries,
		Repository: r.Request.Repository, Actor: r.Actor, Local: r.Local(), Uploaded: r.Request.Upload != "", Error: r.Error,
		Created: r.Created, Ended: r.Ended, Pull: (*RunPull)(r.Origin.Pull), Stacks: []Stack{},
		Warnings: slices.Concat(r.Warnings, view.Undelivered(r)),
		Changes: each(r.Changes, func(c run.Change) RunChange {
			return RunChange{Number: c.Number, Title: c.Title, URL: c.URL, Authors: c.Authors, Approved: c.Approved, Preview: c.Preview, Stacks: c.Stacks}
		}),
	}
	for _, s := range read.Stacks {
		if budget -= textSize(s); budget < 0 {
			s.Detail, s.Notes = text.Cut(s.Detail, 100), nil
			if s.Plan != nil {
				s.Plan = new(*s.Plan)
				s.Plan.Warnings = s.Plan.Warnings.First(0)
			}
			if s.Policy != nil {
				s.Policy = &run.Policy{Denials: s.Policy.Denials, Warnings: s.Policy.Warnings, Error: text.Cut(s.Policy.Error, 100), Waivers: s.Policy.Waivers}
			}
		}
		shown := viewStack(s, progress.Behind[s.Index])
		shown.Frozen = progress.FrozenStacks[s.Index]
		if s.Status == run.AwaitingApproval {
			may := c.Access.Entitled(c.actor, s, s.Gate.Stage, true) == nil && !s.Gate.HasApproved(c.actor.Name)
			shown.Approval.MayApprove, shown.Approval.MayWaive = may && !s.Gate.Waiver, may && s.Gate.Waiver
		}
		out.Stacks = append(out.Stacks, shown)
	}
	return out
}

// textSize is about how many bytes of free text a stack adds to a response.
func textSize(s run.Stack) int {
	if s.Policy == nil && s.Notes == nil && view.Warnings(s).List == nil {
		return len(s.Detail)
	}
	policy, _ := json.Marshal(s.Policy)
	notes, _ := json.Marshal(s.Notes)
	warnings, _ := json.Marshal(view.Warnings(s))
	return len(s.Detail) + len(policy) + len(notes) + len(warnings)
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
		out.Planned, out.Counts, out.Digest, out.Warnings = true, plan.Facts.Counts, plan.Digest, plan.Warnings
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

// NewUpload asks for a place for a working tree of a repository.
type NewUpload struct {
	// Repository may be left out when a deployment has only one.
	Repository string `json:"repository,omitempty"`
}

// Upload is a place at which to PUT a working tree, as a gzipped tar. A
// preview that the same caller starts may then name it.
type Upload struct {
	Upload string `json:"upload"`
	URL    string `json:"url"`
}

func (c *call) uploadTree(ctx context.Context, in NewUpload) (Upload, error) {
	id, link, err := c.Control.UploadTree(ctx, c.actor, in.Repository)
	return Upload{Upload: id, URL: link}, err
}

// UploadTree sends a working tree, and returns the id for RunRequest.Upload.
func (c *Client) UploadTree(ctx context.Context, repository string, archive []byte) (string, error) {
	return upload(ctx, c, "/uploads", NewUpload{Repository: repository}, "working tree", archive)
}

// Signal raises a signal or, with Clear, lowers it.
type Signal struct {
	Repository string `json:"repository,omitempty"`
	Name       string `json:"name"`
	Clear      bool   `json:"clear,omitempty"`
}

// Signals lists a repository's raised signals.
type Signals struct {
	Signals []RunSignal `json:"signals"`
	// Woken has the stacks that were waiting for the signal just raised.
	Woken []Woken `json:"woken,omitempty"`
}

// Woken is a stack that a signal has let go on.
type Woken struct {
	Run  string `json:"run"`
	Path string `json:"path"`
}

func (c *Client) Signal(ctx context.Context, request Signal) (Signals, error) {
	return post[Signals](ctx, c, "/signals", request)
}

func (c *Client) Signals(ctx context.Context, repository string) (Signals, error) {
	return get[Signals](ctx, c, "/signals", url.Values{"repository": {repository}})
}

func (c *call) signals(ctx context.Context, _ none) (Signals, error) {
	return c.raised(ctx, c.query.Get("repository"))
}

func (c *call) raised(ctx context.Context, repository string) (Signals, error) {
	signals, err := c.Control.Signals(ctx, c.actor, repository)
	return Signals{Signals: each(signals, func(s run.Signal) RunSignal { return RunSignal(s) })}, err
}

func (c *call) signal(ctx context.Context, in Signal) (Signals, error) {
	woken, err := c.Control.Signal(ctx, c.actor, in.Repository, in.Name, !in.Clear)
	if err != nil {
		return Signals{}, err
	}
	out, err := c.raised(ctx, in.Repository)
	out.Woken = each(woken, func(s run.Stack) Woken { return Woken{Run: s.Run, Path: s.Name()} })
	return out, err
}
