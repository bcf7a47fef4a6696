package console

import (
	"github.com/stepform/stepform/internal/deployment"
	"github.com/stepform/stepform/internal/page"
	"github.com/stepform/stepform/internal/run"
)

type freezesPage struct {
	Rows []freezeRow
	// Repository has those that the actor may freeze.
	Repository choice
}

type freezeRow struct {
	run.Freeze
	MayLift bool
}

func (v *visit) freezes() error {
	freezes, err := v.Pipeline.Freezes(v.ctx, v.actor)
	if err != nil {
		return err
	}
	data := freezesPage{Repository: choose(v, "repository", "", v.repositories(deployment.Approver)...)}
	for _, f := range freezes {
		data.Rows = append(data.Rows, freezeRow{f, v.actor.Admin || f.Actor == v.actor.Name && v.has(deployment.Approver, f.Repository, "")})
	}
	return v.show("freezes", page.Frame{Title: "Freezes"}, data)
}

func (v *visit) freeze() error {
	return v.then("/freezes", v.Pipeline.Freeze(v.ctx, v.actor, v.param("repository"), v.param("pattern"), v.param("reason")))
}

func (v *visit) unfreeze() error {
	return v.then("/freezes", v.Pipeline.Unfreeze(v.ctx, v.actor, v.param("repository"), v.param("pattern"), v.param("reason")))
}
