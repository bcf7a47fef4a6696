package embedded

import (
	"context"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/text"
)

// warnOfLocalState names the states that local runs kept for a working copy that
// is now served. The deployment does not see them, and would create everything again.
func (h *Host) warnOfLocalState(ctx context.Context) error {
	locals, err := h.db.Locals(ctx)
	if err != nil {
		return err
	}
	for _, served := range h.access.Config.Repositories {
		for _, local := range locals {
			if !slices.ContainsFunc(local.Dirs, func(dir string) bool { return serves(served, dir, local.Origin) }) {
				continue
			}
			if err := h.warnOfStates(ctx, local.Name, served); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *Host) warnOfStates(ctx context.Context, local string, served deployment.Repository) error {
	ledgers, err := h.db.Ledgers(ctx, local)
	if err != nil {
		return err
	}
	for _, l := range ledgers {
		if l.Last == nil {
			continue
		}
		ours, err := h.states().Head(ctx, state.ID{Repository: local, State: l.StateID(l.Name)})
		if err != nil {
			return err
		}
		theirs, err := h.states().Head(ctx, state.ID{Repository: served.Name, State: l.Name})
		if err != nil {
			return err
		}
		if ours.Current.Number > 0 && theirs.Current.Number == 0 {
			handover := fmt.Sprintf("stepform state pull %s --repository %s | stepform state push %[1]s - --repository %[3]s",
				text.ShellQuote(l.Name), text.ShellQuote(local), text.ShellQuote(served.Name))
			h.db.Logger().Warn("local runs kept a state that the deployment lacks: hand it over before the stack is applied", "command", handover)
		}
	}
	return nil
}
