package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// onKept runs an action on the kept state that its first argument names, with the other arguments.
func onKept(a *app, do func(context.Context, *session, keptState, []string) error) func(*cobra.Command, []string) error {
	return a.connected(func(ctx context.Context, s *session, args []string) error {
		state, err := findState(ctx, s, args[0], true)
		if err != nil {
			return err
		}
		return do(ctx, s, state, args[1:])
	})
}

// suggestOn spells out another state command for the same stack.
func suggestOn(s *session, state keptState, command string, more ...string) string {
	words := append([]string{"state", command, state.Stack}, more...)
	if s.repository != "" {
		words = append(words, "--repository", s.repository)
	}
	return s.suggest(words...)
}

func listStateCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "list STACK [ADDRESS...]",
		Short: "List the resources in a stack's state",
		Args:  takes(anyNumber, "STACK"),
		RunE: onKept(a, func(ctx context.Context, s *session, state keptState, addresses []string) error {
			listing, err := s.client.ListState(ctx, api.StateAddresses{StateRef: state.StateRef, Addresses: addresses})
			return s.resultOf(listing, err, func(v *screen) {
				for _, address := range listing.Addresses {
					v.Linef("%s", safe(address))
				}
			})
		}),
	}
}

func showStateCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show STACK ADDRESS",
		Short: "Show a resource in a stack's state, without its sensitive values",
		Args:  takes(0, "STACK", "ADDRESS"),
		RunE: onKept(a, func(ctx context.Context, s *session, state keptState, args []string) error {
			instance, err := s.client.ShowState(ctx, api.StateAddress{StateRef: state.StateRef, Address: args[0]})
			return s.resultOf(instance, err, func(v *screen) {
				if writeInstance(v, instance); instance.Hidden {
					v.Linef("\nEvery value is hidden, because the state may not mark this provider's secrets. It does after an\n"+
						"untargeted apply by release %s or later, except in OpenTofu's data sources.\n`%s` has the values.",
						plan.FirstSchemaMarkingRelease, safe(suggestOn(s, state, "pull")))
				}
			})
		}),
	}
}

func writeInstance(v *screen, instance api.StateInstance) {
	heading := safe(instance.Address)
	if instance.Tainted {
		heading += " " + v.Paint(toneCaution, "(tainted)")
	}
	v.Linef("%s", heading)
	for _, each := range instance.Values {
		v.Linef("  %s = %s", safe(each.Path), strings.ReplaceAll(text.SafeLines(each.Value), "\n", "\n    "))
	}
}

func mvStateCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "mv STACK FROM TO",
		Short: "Give a module, a resource or an instance another address in a stack's state",
		Args:  takes(0, "STACK", "FROM", "TO"),
		RunE: onKept(a, func(ctx context.Context, s *session, state keptState, args []string) error {
			edit, err := s.client.ReaddressState(ctx, api.StateReaddress{StateRef: state.StateRef, StateFromTo: api.StateFromTo{From: args[0], To: args[1]}})
			return s.resultOf(edit, err, func(v *screen) { writeEdit(v, state, edit) })
		}),
	}
}

func rmStateCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "rm STACK ADDRESS...",
		Short: "Have a stack's state forget resources, without destroying them",
		Args:  takes(anyNumber, "STACK", "ADDRESS"),
		RunE: onKept(a, func(ctx context.Context, s *session, state keptState, addresses []string) error {
			edit, err := s.client.RemoveFromState(ctx, api.StateAddresses{StateRef: state.StateRef, Addresses: addresses})
			return s.resultOf(edit, err, func(v *screen) { writeEdit(v, state, edit) })
		}),
	}
}

func writeEdit(v *screen, state keptState, edit api.StateEdit) {
	for _, moved := range edit.Moved {
		v.Linef("Moved %s to %s.", safe(moved.From), safe(moved.To))
	}
	for _, address := range edit.Removed {
		v.Linef("Removed %s.", safe(address))
	}
	v.Linef("That is version %d of the state of %s (serial %d).", edit.Version, safe(state.Stack), edit.Serial)
}

func purgeStateCommand(a *app) *cobra.Command {
	var keep int
	cmd := &cobra.Command{
		Use:   "purge STACK [--keep N]",
		Short: "Delete the content of a state's earlier versions",
		Long: "Delete the content of every version of a stack's state but the current one, for good. The history keeps their rows.\n" +
			"Without --keep it deletes nothing, and says what it would.",
		Args: takes(0, "STACK"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			state, err := findState(ctx, s, args[0], false)
			if err != nil {
				return err
			}
			if keep == 0 {
				if keep, err = proposePurge(ctx, s, state); err != nil {
					return err
				}
			}
			done, err := s.client.PurgeState(ctx, api.StatePurge{StateRef: state.StateRef, Keep: keep})
			return s.resultOf(done, err, func(v *screen) {
				v.Linef("Deleted the content of %s of the state of %s. Version %d is left.", text.Plural(done.Purged, "earlier version"), safe(state.Stack), done.Kept)
			})
		}),
	}
	cmd.Flags().IntVar(&keep, "keep", 0, "confirm that the current version, `N`, is all that stays")
	return cmd
}

// proposePurge returns the current version only when there is nothing to delete.
func proposePurge(ctx context.Context, s *session, state keptState) (int, error) {
	history, err := s.client.StateHistory(ctx, state.StateRef)
	if err != nil || len(history.Versions) == 0 {
		return 0, err
	}
	current := history.Versions[0].Version
	if len(history.Versions) == 1 || history.Versions[1].Purged {
		return current, nil
	}
	return 0, fmt.Errorf("this deletes the content of every version of the state of %s before %d, for good. If %[2]d is encrypted, make sure that its key is safe. Then run `%s`",
		state.Stack, current, suggestOn(s, state, "purge", "--keep", fmt.Sprint(current)))
}
