package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/flow"
)

func signalCommand(a *app) *cobra.Command {
	var lower bool
	cmd := &cobra.Command{
		Use:   "signal [NAME] [--clear]",
		Short: "Tell waiting stacks to go on, or list the signals",
		Long: "Raise the signal that stacks name in wait_for. With no name, list those that are raised.\n\n" +
			"A signal may come early. It counts until it is cleared, or the waiting stack is destroyed.",
		Example: "  stepform signal api-deployed\n  stepform signal api-deployed --clear",
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0 && lower:
				return usagef("--clear needs the name of a signal")
			case len(args) == 1 && flow.CheckSignal(args[0]) != nil:
				return usagef("%v", flow.CheckSignal(args[0]))
			}
			return takes(1)(cmd, args)
		},
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			target, err := s.target(ctx)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				return s.showSignals(s.client.Signals(ctx, target.Name))
			}
			return sendSignal(ctx, s, api.Signal{Repository: target.Name, Name: args[0], Clear: lower})
		}),
	}
	cmd.Flags().BoolVar(&lower, "clear", false, "lower the signal, so that stacks wait for it again")
	return cmd
}

func sendSignal(ctx context.Context, s *session, request api.Signal) error {
	answer, err := s.client.Signal(ctx, request)
	return s.resultOf(answer, err, func(v *screen) {
		switch {
		case request.Clear:
			v.Linef("The signal %s is clear.", request.Name)
		case len(answer.Woken) == 0:
			v.Linef("Raised %s. No stack waits for it now, and it counts for any that comes to.", request.Name)
		default:
			v.Linef("Raised %s.", request.Name)
		}
		for _, woken := range answer.Woken {
			v.Linef("  %s goes on, in run %s", safe(woken.Path), safe(woken.Run))
		}
		if len(answer.Woken) > 0 && s.host != nil {
			v.Linef("If no process is following that run, carry it on with: %s", safe(s.suggest("resume")))
		}
	})
}

func (s *session) showSignals(answer api.Signals, err error) error {
	return s.resultOf(answer, err, func(v *screen) {
		var rows [][]string
		for _, raised := range answer.Signals {
			rows = append(rows, []string{safe(raised.Name), safe(raised.Actor), clock(raised.Time)})
		}
		v.TableOr("No signal is raised.", []string{"SIGNAL", "BY", "RAISED"}, rows)
	})
}
