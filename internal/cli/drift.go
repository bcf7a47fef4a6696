package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/run"
)

func driftCommand(a *app) *cobra.Command {
	var o runFlags
	var status bool
	cmd := &cobra.Command{
		Use:   "drift [--stack PATH... | --status]",
		Short: "Look for changes made outside Git",
		Long: "Plan the stacks and apply nothing. Exits 2 when any has drifted, and 1 when any could\n" +
			"not be checked. Code that is not yet applied is reported as that, and is no drift.",
		Example: "  stepform drift\n  stepform drift --stack envs/prod\n  stepform drift --status --json",
		Args:    takes(anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(o.check(cmd, args), exclusive(cmd, "status", "stack"), exclusive(cmd, "status", "rev"), exclusive(cmd, "status", "jobs")); err != nil {
				return err
			}
			if status {
				return a.connected(showDrift)(cmd, args)
			}
			o.all = len(o.stacks) == 0
			return startRun(cmd.Context(), a, run.Drift, o)
		},
	}
	o.common(cmd)
	cmd.Flags().BoolVar(&status, "status", false, "show what the last checks found, and plan nothing")
	return cmd
}

func showDrift(ctx context.Context, s *session, _ []string) error {
	target, err := s.target(ctx)
	if err != nil {
		return err
	}
	found, err := s.client.Drift(ctx, target.Name)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(found.Stacks, func(d api.StackDrift) bool { return d.Status == drift.Failed }) {
		s.status = exitFailed
	} else if slices.ContainsFunc(found.Stacks, func(d api.StackDrift) bool { return d.Drifted }) {
		s.status = exitDrift
	}
	s.result(found, func(v *screen) { writeDrift(v, found) })
	return nil
}

func writeDrift(v *screen, found api.Drift) {
	if len(found.Stacks) == 0 {
		v.Linef("No stack is known yet.")
		return
	}
	tones := map[drift.Status]tone{drift.Clean: runTone(run.Succeeded), drift.Failed: runTone(run.RunFailed), drift.Drifted: toneCaution}
	several := slices.ContainsFunc(found.Stacks, func(d api.StackDrift) bool { return d.Repository != found.Stacks[0].Repository })
	var rows [][]string
	for _, d := range found.Stacks {
		var repository, checked, changes string
		if several {
			repository = d.Repository
		}
		if !d.CheckedAt.IsZero() {
			checked = clock(d.CheckedAt)
		}
		if d.Drifted {
			changes = d.Counts.String()
		}
		rows = append(rows, []string{safe(repository), safe(d.Path), v.Paint(tones[d.Status], safe(string(d.Status))), changes, checked, safe(d.Run), safe(d.Detail)})
	}
	v.Table([]string{"REPOSITORY", "STACK", "STATUS", "DRIFT", "CHECKED", "RUN", "DETAIL"}, rows)
	for _, s := range found.Schedules {
		if !s.Next.IsZero() {
			v.Linef("Next check of %s in %s: %s", safe(s.Rule), safe(s.Repository), clock(s.Next))
		}
	}
}
