package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
)

func suspendCommand(a *app) *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "suspend [EMAIL]",
		Short: "Keep a person out at once, or list who is",
		Long: "End a person's sessions, tokens and mailed links, and refuse them by every channel until\n" +
			"`stepform reinstate`. It needs an admin, and no deployment. With no EMAIL, list who is suspended.",
		Args: takes(1),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			people := api.People{Client: s.client}
			if len(args) == 0 && reason != "" {
				return usagef("--reason needs the EMAIL to suspend")
			} else if len(args) == 0 {
				out, err := people.Suspensions(ctx)
				return s.resultOf(out, err, func(v *screen) { writeSuspensions(v, out) })
			}
			out, err := people.Suspend(ctx, api.Suspend{Name: args[0], Reason: reason})
			for _, one := range out.Suspensions {
				if !one.Listed && strings.EqualFold(one.Name, strings.TrimSpace(args[0])) {
					s.warnf("%s is not among the people of deployment.yaml: check that the identity provider spells it so", safe(one.Name))
				}
			}
			return s.resultOf(out, err, func(v *screen) {
				v.Linef("%s is suspended, and their sessions, tokens and links have ended. To undo that:\n  %s", safe(args[0]), safe(s.suggest("reinstate", args[0])))
			})
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "say why in `TEXT`, for admins and the audit trail")
	return cmd
}

func reinstateCommand(a *app) *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "reinstate EMAIL",
		Short: "End a person's suspension",
		Args:  takes(0, "EMAIL"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			out, err := api.People{Client: s.client}.Reinstate(ctx, api.Suspend{Name: args[0], Reason: reason})
			return s.resultOf(out, err, func(v *screen) {
				v.Linef("%s can sign in again. Their earlier sessions, tokens and links stay ended.", safe(args[0]))
			})
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "say why in `TEXT`, for the audit trail")
	return cmd
}

func writeSuspensions(v *screen, all api.Suspensions) {
	var rows [][]string
	for _, s := range all.Suspensions {
		rows = append(rows, []string{safe(s.Name), clock(s.Since), safe(s.By), safe(s.Reason)})
	}
	v.TableOr("Nobody is suspended.", []string{"PERSON", "SINCE", "BY", "REASON"}, rows)
}
