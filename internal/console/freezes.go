package console

import (
	"cmp"
	"errors"
	"net/url"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/view"
)

type freezePages struct{ *visit }

type freezesPage struct {
	Rows []freezeRow
	// Repository has those that the actor may freeze.
	Repository choice
	// Typed is a freeze that did not go through.
	Typed url.Values
}

type freezeRow struct {
	run.Freeze
	MayLift bool
	// Idle is true when it holds no stack that the actor sees, as after a slip in its pattern.
	Idle bool
}

func (v freezePages) freezes() error {
	freezes, err := v.Control.Freezes(v.ctx, v.actor)
	if err != nil {
		return err
	}
	data := freezesPage{Repository: choose(v.visit, "repository", "", withStacks(v.visit, deployment.Approver)...)}
	data.Typed = v.typed("/freezes")
	data.Repository.Chosen = cmp.Or(data.Typed.Get("repository"), data.Repository.Chosen)
	ledgers := map[string][]run.Ledger{}
	for _, f := range freezes {
		if _, read := ledgers[f.Repository]; !read {
			if ledgers[f.Repository], err = v.DB.Ledgers(v.ctx, f.Repository); err != nil {
				return err
			}
		}
		holds := func(l run.Ledger) bool {
			return v.Access.Sees(v.actor, f.Repository, l.Name) && f.Holds(l.Name)
		}
		data.Rows = append(data.Rows, freezeRow{
			Freeze: f, Idle: !slices.ContainsFunc(ledgers[f.Repository], holds),
			MayLift: v.actor.Admin || f.Actor == v.actor.Name && v.has(deployment.Approver, f.Repository, ""),
		})
	}
	return v.show("freezes", view.Frame{Title: "Freezes"}, data)
}

func (v freezePages) freeze() error {
	return v.then("/freezes", v.Control.Freeze(v.ctx, v.actor, v.param("repository"), v.param("pattern"), v.param("reason")))
}

type liftPage struct {
	control.Lift
	// Total and Counts cover all pages.
	Total  int
	Counts plan.Counts
	Pager  view.Pager
	// Changed is true after a lift that was refused, since it listed other plans. Reason was typed for that one.
	Changed bool
	Reason  string
}

func (v freezePages) readLift() (control.Lift, error) {
	return control.As(v.Control, v.actor).Lift(v.ctx, v.param("repository"), v.param("pattern"), v.param("by"))
}

// lift lists what lifting a freeze will release.
func (v freezePages) lift() error {
	lift, err := v.readLift()
	if err != nil && v.param("changed") != "" {
		return v.lifted(err)
	} else if err != nil {
		return err
	}
	data := liftPage{Lift: lift, Total: len(lift.Releases) + lift.Hidden, Changed: v.param("changed") != ""}
	data.Reason = cmp.Or(v.param("reason"), v.typed("/freezes/lift").Get("reason"))
	for _, s := range lift.Releases {
		data.Counts = data.Counts.Plus(s.Plan.Facts.Counts)
	}
	data.Releases, data.Pager = view.Paged(v.r.URL, lift.Releases, stacksInPage)
	return v.show("lift", view.Frame{Title: "Lift a freeze"}, data)
}

// unfreeze releases only what the form's page listed, and otherwise leads back to the list.
func (v freezePages) unfreeze() error {
	lift, err := v.readLift()
	if err != nil {
		return v.lifted(err)
	}
	f := lift.Freeze
	if lift.Confirm(v.param("key")) != nil {
		query := url.Values{"repository": {f.Repository}, "pattern": {f.Pattern}, "by": {f.Actor}, "reason": {v.param("reason")}, "changed": {"1"}}
		return v.then("/freezes/lift?"+query.Encode(), nil)
	}
	return v.lifted(v.Control.Unfreeze(v.ctx, v.actor, f.Repository, f.Pattern, f.Actor, v.param("reason")))
}

// lifted leads to the list, also when a freeze that was listed has gone already, as it has at a second tap.
func (v freezePages) lifted(err error) error {
	if refusal, ok := errors.AsType[*access.Refusal](err); ok && refusal.Reason == access.NotFound && (v.r.Form.Has("key") || v.r.Form.Has("changed")) {
		err = nil
	}
	return v.then("/freezes", err)
}
