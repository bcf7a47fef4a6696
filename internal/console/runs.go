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
	Run   run.Run
	Label string
	// stacks has those that the actor sees, if the run is open.
	stacks []run.Stack
}

func (v runPages) rows(runs []run.Run) ([]runRow, error) {
	rows := lo.Map(runs, func(r run.Run, _ int) runRow { return runRow{Run: r, Label: string(r.Status)} })
	return rows, each(v.visit, rows, func(row *runRow) error {
		if row.Run.Status.Ended() {
			return nil
		}
		shown, err := control.As(v.Control, v.actor).Show(v.ctx, row.Run)
		row.Label, row.stacks = shown.Label(), shown.Stacks
		return err
	})
}

type runsPage struct {
	Filters []choice
	Rows    []runRow
	Pager   view.Pager
	// Repository is the one to which the list is kept, if any.
	Repository string
	MayRun     bool
}

func (v runPages) runs() error {
	filter := control.Filter{
		For: &v.actor, Repository: v.param("repository"), Kind: run.Kind(v.param("kind")),
		Status: run.Status(v.param("status")), Before: v.param("before"), Limit: runsInPage + 1,
	}
	status := filter.Status
	// No record says which open runs wait for a person.
	open := status == run.Running || status == run.Waiting || status == run.Frozen
	if open {
		filter.Status, filter.Limit = run.Running, 0
	}
	runs, rest, err := v.Control.RunsPage(v.ctx, filter)
	if err != nil {
		return err
	}
	data := runsPage{Repository: filter.Repository, MayRun: mayRun(v.visit, filter.Repository), Filters: []choice{
		choose(v.visit, "repository", "All repositories", v.repositories(deployment.Viewer)...),
		choose(v.visit, "kind", "All kinds", run.Kinds...),
		choose(v.visit, "status", "All statuses", run.Running, run.Waiting, run.Frozen, run.Succeeded, run.RunFailed, run.RunRejected, run.RunExpired, run.RunCanceled, run.RunSuperseded),
	}}
	if data.Rows, err = v.rows(runs); err != nil {
		return err
	}
	data.Rows = slices.DeleteFunc(data.Rows, func(row runRow) bool { return open && row.Label != string(status) })
	if len(data.Rows) > runsInPage {
		data.Rows, rest = data.Rows[:runsInPage], data.Rows[runsInPage-1].Run.ID
	}
	data.Pager = v.older(rest)
	return v.show("runs", view.Frame{Title: "Runs", Live: filter.Before == ""}, data)
}

type newRunPage struct {
	Repository choice
	// Typed is what the form starts with.
	Typed url.Values
}

func (v runPages) newRun() error {
	repositories, err := chooseRepository(v.visit, deployment.Planner)
	if err != nil {
		return err
	} else if repositories.Chosen == "" {
		return access.Refuse(access.Forbidden, "%s does not have the planner role in any repository with stacks", v.actor.Name)
	}
	data := newRunPage{Repository: repositories}
	if data.Typed = v.typed("/runs"); data.Typed == nil {
		data.Typed = url.Values{"stacks": {v.param("stack")}}
	}
	data.Repository.Chosen = cmp.Or(data.Typed.Get("repository"), data.Repository.Chosen)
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
	return cmp.Or(run.Title(r), "Run "+r.ID)
}
