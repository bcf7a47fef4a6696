package console

import (
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/view"
)

type freezePages struct{ *visit }

type freezesPage struct {
	Rows []freezeRow
	// Repository has those that the actor may freeze.
	Repository choice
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
	data := freezesPage{Repository: choose(v.visit, "repository", "", v.repositories(deployment.Approver)...)}
	ledgers := map[string][]run.Ledger{}
	for _, f := range freezes {
		if _, read := ledgers[f.Repository]; !read {
			if ledgers[f.Repository], err = v.DB.Ledgers(v.ctx, f.Repository); err != nil {
				return err
			}
		}
		holds := func(l run.Ledger) bool {
			return v.Access.Sees(v.actor, f.Repository, l.Name) && frozen(f.Repository, l.Name, []run.Freeze{f}) != nil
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

func (v freezePages) unfreeze() error {
	return v.then("/freezes", v.Control.Unfreeze(v.ctx, v.actor, v.param("repository"), v.param("pattern"), v.param("by"), v.param("reason")))
}

// frozen returns the freeze that would hold a deploy of the stack.
func frozen(repository, name string, freezes []run.Freeze) *run.Freeze {
	return run.Stack{Kind: run.Deploy, Repository: repository, Source: run.Source{Spec: stack.Stack{Name: name}}}.Frozen(freezes)
}
