package console

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/view"
)

type runPages struct{ *visit }

const runsInPage = 25

type runRow struct {
	Run    run.Run
	Status run.Status
	Label  string
	// stacks has those that the actor sees, if the run is open.
	stacks []run.Stack
}

func (v runPages) rows(runs []run.Run) ([]runRow, error) {
	rows := lo.Map(runs, func(r run.Run, _ int) runRow { return runRow{Run: r, Status: r.Status, Label: string(r.Status)} })
	return rows, each(v.visit, rows, func(row *runRow) error {
		if row.Status.Ended() {
			return nil
		}
		stacks, err := v.DB.Stacks(v.ctx, row.Run)
		if err != nil {
			return err
		}
		progress, err := v.Control.Progress(v.ctx, row.Run, stacks)
		if err != nil {
			return err
		}
		row.Status, row.stacks = progress.Status, v.seen(stacks)
		row.Label, err = v.label(row.Status, stacks)
		return err
	})
}

// label words a run's status. One that waits for a person is frozen, unless one of
// its stacks awaits approval or is queued behind one that does.
func (v runPages) label(status run.Status, stacks []run.Stack) (string, error) {
	asks := func(s run.Stack) bool { return s.Status == run.AwaitingApproval }
	if status != run.Waiting || slices.ContainsFunc(stacks, asks) {
		return string(status), nil
	}
	read := func(ref run.Ref) (run.Stack, error) {
		if ref.Run == stacks[0].Run {
			return stacks[ref.Index], nil
		}
		return v.DB.Stack(v.ctx, ref)
	}
	for _, s := range stacks {
		for ahead := &s; ahead != nil && ahead.Status == run.Queued && ahead.Gate == nil; {
			var err error
			if ahead, err = run.Blocker(ahead.Waits, read); err != nil || ahead != nil && asks(*ahead) {
				return string(status), err
			}
		}
	}
	return "frozen", nil
}

func (v *visit) seen(stacks []run.Stack) []run.Stack {
	return slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool { return !v.Access.Sees(v.actor, s.Repository, s.Name()) })
}

// choice is a drop-down list. Any is the text of its empty option, if it has one.
type choice struct {
	Name, Any, Chosen string
	Options           []string
}

func choose[T ~string](v *visit, name, anyText string, options ...T) choice {
	c := choice{Name: name, Any: anyText, Chosen: v.param(name)}
	c.Options = lo.Map(options, func(option T, _ int) string { return string(option) })
	return c
}

type runsPage struct {
	Filters []choice
	Rows    []runRow
	Pager   view.Pager
	MayRun  bool
}

func (v runPages) runs() error {
	filter := control.Filter{
		For: &v.actor, Repository: v.param("repository"), Kind: run.Kind(v.param("kind")),
		Status: run.Status(v.param("status")), Before: v.param("before"), Limit: runsInPage + 1,
	}
	status := filter.Status
	// No record says which open runs wait for a person.
	open := status == run.Running || status == run.Waiting
	if open {
		filter.Status, filter.Limit = run.Running, 0
	}
	runs, rest, err := v.Control.RunsPage(v.ctx, filter)
	if err != nil {
		return err
	}
	data := runsPage{MayRun: v.has(deployment.Planner, "", ""), Filters: []choice{
		choose(v.visit, "repository", "All repositories", v.repositories(deployment.Viewer)...),
		choose(v.visit, "kind", "All kinds", run.Kinds...),
		choose(v.visit, "status", "All statuses", run.Running, run.Waiting, run.Succeeded, run.RunFailed, run.RunRejected, run.RunExpired, run.RunCanceled, run.RunSuperseded),
	}}
	if data.Rows, err = v.rows(runs); err != nil {
		return err
	}
	data.Rows = slices.DeleteFunc(data.Rows, func(row runRow) bool { return open && row.Status != status })
	if len(data.Rows) > runsInPage {
		data.Rows, rest = data.Rows[:runsInPage], data.Rows[runsInPage-1].Run.ID
	}
	data.Pager = v.older(rest)
	return v.show("runs", view.Frame{Title: "Runs", Live: filter.Before == ""}, data)
}

type newRunPage struct {
	Repository choice
	Stacks     string
}

func (v runPages) newRun() error {
	data := newRunPage{Repository: choose(v.visit, "repository", "", v.repositories(deployment.Planner)...), Stacks: v.param("stack")}
	if len(data.Repository.Options) == 0 {
		return access.Refuse(access.Forbidden, "%s does not have the planner role in any repository", v.actor.Name)
	}
	return v.show("new-run", view.Frame{Title: "Start a run", Narrow: true}, data)
}

// runURL leads to a run and, given a stack, to that stack's steps and log.
func runURL(id, stackName string) string {
	if stackName == "" {
		return view.RunURL("", id)
	}
	return view.RunURL("", id) + "?stack=" + url.QueryEscape(stackName) + "#log"
}

func planURL(s run.Stack) string { return view.PlanURL("", s.Run, s.Name()) }

func stackURL(repository, name string) string {
	return "/stacks/show?" + url.Values{"repository": {repository}, "stack": {name}}.Encode()
}

// title is what people know a run by.
func title(r run.Run) string {
	switch {
	case r.Origin.Pull != nil:
		return "#" + r.Origin.Pull.Number + " " + r.Origin.Pull.Title
	case r.Request.Kind == run.Drift:
		return "Drift check"
	case r.Request.Kind == run.Unlock:
		return "Unlock a state"
	case r.Request.Kind == run.Migrate:
		return "Migrate a state"
	case r.Request.Destroy:
		return "Destroy"
	}
	return cmp.Or(r.Subject, "Run "+r.ID)
}
