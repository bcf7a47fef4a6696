package console

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/view"
)

type driftPages struct{ *visit }

type driftPage struct {
	Repository, Status choice
	Query              string
	MayRun             bool
	// Totals counts the stacks before the search.
	Totals []driftTotal
	Rows   []driftRow
	// Correctable names the drifted stacks of this page that the actor can deploy now.
	Correctable []string
	Schedules   []drift.Timetable
	Pager       view.Pager
}

type driftTotal struct {
	Status drift.Status
	Stacks int
}

type driftRow struct {
	drift.Record
	Repository string
	MayRun     bool
	// Deploy is an open one that has the stack.
	Deploy string
	// LeftAlone is true when the stack's rule will not remediate this drift again.
	LeftAlone bool
}

func (v driftPages) driftRows(repository string, records []drift.Record) (rows []driftRow, err error) {
	var deploying map[string]string
	if slices.ContainsFunc(records, func(d drift.Record) bool { return d.Drift != nil }) {
		deploying, err = v.Control.Drift().Deploying(v.ctx, repository)
	}
	for _, d := range records {
		row := driftRow{Record: d, Repository: repository, MayRun: v.has(deployment.Planner, repository, d.Stack), Deploy: deploying[d.Stack]}
		row.LeftAlone = d.Spent() && row.Deploy == ""
		rows = append(rows, row)
	}
	return rows, err
}

func (v driftPages) drift() error {
	repositories, err := chooseRepository(v.visit, deployment.Viewer)
	repository := repositories.Chosen
	data := driftPage{
		Repository: repositories, Status: choose(v.visit, "status", "All statuses", drift.Statuses...),
		Query: v.param("q"), MayRun: mayRun(v.visit, repository),
	}
	if err = cmp.Or(err, data.Status.check()); err != nil {
		return err
	}
	records, err := control.As(v.Control, v.actor).Drift(v.ctx, repository)
	if err != nil {
		return err
	}
	if data.Schedules, err = v.Control.Drift().TimetablesOf(v.ctx, repository, records); err != nil {
		return err
	}
	var shown []drift.Record
	for _, status := range drift.Statuses {
		some := slices.DeleteFunc(slices.Clone(records), func(d drift.Record) bool { return !d.Is(status) })
		if len(some) > 0 {
			data.Totals = append(data.Totals, driftTotal{status, len(some)})
		}
		if data.Status.Chosen == "" || data.Status.Chosen == string(status) {
			shown = append(shown, slices.DeleteFunc(some, func(d drift.Record) bool { return !matches(data.Query, d.Stack) })...)
		}
	}
	// A drifted stack whose last check could not tell counts under both statuses.
	shown = lo.UniqBy(shown, func(d drift.Record) string { return d.Stack })
	shown, data.Pager = view.Paged(v.r.URL, shown, stacksInPage)
	if data.Rows, err = v.driftRows(repository, shown); err != nil {
		return err
	}
	data.Correctable = lo.FilterMap(data.Rows, func(row driftRow, _ int) (string, bool) {
		return row.Stack, row.Drift != nil && row.MayRun && row.Deploy == ""
	})
	return v.show("drift", view.Frame{Title: "Drift"}, data)
}

func (v driftPages) checkDrift() error {
	return v.start(run.Request{Repository: v.param("repository"), Kind: run.Drift})
}

func (v driftPages) remediate() error {
	id, err := v.Control.Drift().Remediate(v.ctx, v.actor, v.param("repository"), v.r.PostForm["stack"])
	return v.then(runURL(id, ""), err)
}
