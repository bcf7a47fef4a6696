package console

import (
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/page"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/view"
)

type waitingPage struct {
	Forms []approvalForm
	// Key is that of all the forms, and Total counts the plans on all pages.
	Key     string
	Total   int
	Pager   page.Pager
	Freezes []run.Freeze
	// Others are the open runs that ask nothing of the actor.
	Others []runRow
}

func (v runPages) waiting() error {
	runs, err := v.Control.Runs(v.ctx, control.Filter{Open: true, For: &v.actor})
	if err != nil {
		return err
	}
	rows, err := v.rows(runs)
	if err != nil {
		return err
	}
	var data waitingPage
	var asked []run.Stack
	for _, row := range rows {
		mine := slices.DeleteFunc(row.stacks, func(s run.Stack) bool { return !v.isAsked(s) })
		if asked = append(asked, mine...); len(mine) == 0 && len(data.Others) < runsInPage {
			data.Others = append(data.Others, row)
		}
	}
	data.Total = len(asked)
	asked, data.Pager = page.Slice(v.r.URL, asked, stacksInPage)
	for _, r := range runs {
		own := slices.DeleteFunc(slices.Clone(asked), func(s run.Stack) bool { return s.Run != r.ID })
		if len(own) == 0 {
			continue
		}
		slices.SortStableFunc(own, view.ByUrgency)
		form, err := v.approvalForm(r, own, true)
		if err != nil {
			return err
		}
		form.Headed = true
		data.Forms, data.Key = append(data.Forms, form), data.Key+form.Key()
	}
	if data.Freezes, err = v.Control.Freezes(v.ctx, v.actor); err != nil {
		return err
	}
	frame := page.Frame{Title: "Nothing waits", Live: true}
	if data.Total > 0 {
		frame.Title = fmt.Sprintf("(%d) Waiting", data.Total)
	}
	return v.show("waiting", frame, data)
}

// isAsked picks the plans to list without a read for each. MayDecide has the last word on those shown.
func (v runPages) isAsked(s run.Stack) bool {
	return s.Status == run.AwaitingApproval && v.has(deployment.Approver, s.Repository, s.Name()) &&
		s.Gate.Admits(v.actor.Name, v.actor.Teams, true) == nil && !s.Gate.HasApproved(v.actor.Name)
}
