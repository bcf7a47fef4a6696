package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

const aboutPattern = "PATTERN is a path from the repository's root, or a pattern such as 'envs/*/prod' or\n" +
	"'envs/prod/**', in quotes. Without one, every stack is meant."

// onePattern knows that several arguments are usually one pattern that a shell has expanded.
func onePattern(cmd *cobra.Command, args []string) error {
	if len(args) > 1 {
		return usagef("%s takes one pattern, and got %d: put it in quotes, so that the shell leaves it alone", cmd.Name(), len(args))
	}
	return takes(1)(cmd, args)
}

func freezeRequest(ctx context.Context, s *session, args []string, reason string) (api.Freeze, error) {
	target, err := s.target(ctx)
	return api.Freeze{Repository: target.Name, Pattern: lo.FirstOr(args, "**"), Reason: reason}, err
}

func freezeCommand(a *app) *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:     "freeze [PATTERN] --reason TEXT",
		Short:   "Hold the applies that have not begun, or list the freezes",
		Long:    "Hold every matching apply that has not begun. With no arguments, list the freezes.\n\n" + aboutPattern,
		Example: "  stepform freeze 'envs/prod/**' --reason 'database failover'",
		Args:    onePattern,
		PreRunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 && reason == "" {
				return usagef("nothing was frozen: a freeze needs --reason")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			if reason == "" {
				return s.showFreezes(s.client.Freezes(ctx))
			}
			request, err := freezeRequest(ctx, s, args, reason)
			if err != nil {
				return err
			}
			if err := s.showFreezes(s.client.Freeze(ctx, request)); err != nil {
				return err
			}
			// In an incident, a freeze that holds nothing must not pass for one that does.
			known, _ := storedStacks(ctx, s, request.Repository)
			matches := func(k api.KnownStack) bool {
				return run.Freeze{Pattern: stack.CleanName(request.Pattern)}.Holds(k.Path)
			}
			if len(known) > 0 && !slices.ContainsFunc(known, matches) {
				s.warnf("%s matches no stack that has run", request.Pattern)
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "say why in `TEXT`, which those who wait will see")
	return cmd
}

func unfreezeCommand(a *app) *cobra.Command {
	var reason, by string
	var unasked, dryRun bool
	cmd := &cobra.Command{
		Use:   "unfreeze [PATTERN]",
		Short: "Lift a freeze",
		Long: "Lift one freeze that has this very pattern: your own, or else the only one. It first lists\n" +
			"the approved plans that will then be applied. If there are any, a terminal is asked.\n\n" + aboutPattern,
		Args: onePattern,
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			request, err := freezeRequest(ctx, s, args, reason)
			if request.By = by; err != nil {
				return err
			}
			lift, err := s.client.Lift(ctx, request)
			if err != nil || dryRun {
				return s.resultOf(lift, err, func(v *screen) { writeLift(v, lift) })
			}
			request.By = lift.Freeze.Actor
			writeLift(s.view(), lift)
			if len(lift.Releases)+lift.Hidden > 0 && !unasked && !s.json && s.out.terminal && s.keyboard.Attended() {
				if request.Key = lift.Key; !confirm(ctx, s.out, s.keyboard, "Lift the freeze, and apply them?") {
					return errors.New("nothing was lifted")
				}
			}
			if err := s.showFreezes(s.client.Unfreeze(ctx, request)); err != nil || s.host == nil {
				return err
			}
			open, err := s.client.Runs(ctx, api.RunFilter{Repository: request.Repository, Open: true})
			if slices.ContainsFunc(open.Runs, func(r api.Run) bool { return r.Local && r.Status == run.Running }) {
				s.view().Linef("To carry on the runs that it held: %s", safe(s.suggest("resume")))
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "record `TEXT` in the audit trail")
	cmd.Flags().StringVar(&by, "by", "", "lift the freeze that `PERSON` made; someone else's takes an admin")
	cmd.Flags().BoolVar(&unasked, "yes", false, "lift it without asking")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what it would release, and lift nothing")
	return cmd
}

func writeLift(v *screen, lift api.Lift) {
	total := len(lift.Releases) + lift.Hidden
	if total == 0 {
		v.Linef("Lifting %s releases no approved plan.", safe(lift.Freeze.Pattern))
		return
	}
	v.Linef("Lifting %s releases %s:", safe(lift.Freeze.Pattern), text.Plural(total, "approved plan"))
	var rows [][]string
	// Destroys come last, nearest to the question.
	for _, r := range slices.Backward(lift.Releases) {
		rows = append(rows, []string{safe(r.Path), paintedDetail(v, api.Stack{Counts: r.Counts}), safe(r.Run), safe(text.List(r.Approvers, 3))})
	}
	if len(rows) > 0 {
		v.Table([]string{"STACK", "PLAN", "RUN", "APPROVED BY"}, rows)
	}
	if lift.Hidden > 0 {
		v.Linef("You have no role on %d of them.", lift.Hidden)
	}
	v.Linef("")
}

func (s *session) showFreezes(freezes api.Freezes, err error) error {
	return s.resultOf(freezes, err, func(v *screen) {
		var rows [][]string
		for _, f := range freezes.Freezes {
			rows = append(rows, []string{safe(f.Pattern), safe(f.Repository), safe(f.Actor), clock(f.Since), safe(f.Reason)})
		}
		v.TableOr("Nothing is frozen.", []string{"FROZEN", "REPOSITORY", "BY", "SINCE", "REASON"}, rows)
	})
}

// frozen maps the stacks of a run whose applies are held, or would be, to their freezes.
type frozen map[string][]api.RunFreeze

// frozenIn only adds to what is shown, so it bears a failure: the pipeline holds the applies regardless.
func frozenIn(ctx context.Context, s *session, r api.Run) frozen {
	held := frozen{}
	if r.Kind != run.Deploy || r.Status.Ended() {
		return held
	}
	all, _ := s.client.Freezes(ctx)
	for _, waiting := range having(r, run.AwaitingApproval, run.Queued) {
		holding := lo.Filter(all.Freezes, func(f api.RunFreeze, _ int) bool {
			return f.Repository == r.Repository && run.Freeze{Pattern: f.Pattern}.Holds(waiting.Path)
		})
		if len(holding) > 0 && waiting.Approval != nil {
			held[waiting.Path] = holding
		}
	}
	return held
}

func (f frozen) holds(s api.Stack) bool { return lo.HasKey(f, s.Path) }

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
