package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// These commands say which state is meant, for a stack that two could belong to.

func moveCommand(a *app) *cobra.Command {
	var swap bool
	cmd := &cobra.Command{
		Use:   "move OLD NEW",
		Short: "Give a stack that has moved its state",
		Long: "Give the stack NEW the state of OLD, with its history. OLD has no state if the name is used again.\n" +
			"If NEW has another backend, the state is migrated to it.",
		Args: takes(0, "OLD", "NEW"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			from, err := stateName(ctx, s, args[0])
			if err != nil {
				return err
			}
			to, err := stateName(ctx, s, args[1])
			if err != nil {
				return err
			}
			moved, err := s.client.MoveState(ctx, api.StateMove{StateRef: from, To: to.Stack, Swap: swap})
			if err == nil && moved.Migrate {
				return tendState(ctx, s, api.RunRequest{Kind: run.Migrate, Stacks: []string{to.Stack}})
			}
			return s.resultOf(moved, err, func(v *screen) {
				v.Linef("Moved the state of %s to %s. To plan again, use `%s`.", safe(from.Stack), safe(to.Stack), s.suggest("run"))
			})
		}),
	}
	cmd.Flags().BoolVar(&swap, "swap", false, "give OLD the state that NEW has")
	return cmd
}

// stateName takes a name that no stack has yet as it is typed.
func stateName(ctx context.Context, s *session, word string) (api.StateRef, error) {
	if known, _ := findState(ctx, s, word, false); known.Stack != "" {
		return known.StateRef, nil
	}
	target, err := s.target(ctx)
	return api.StateRef{Repository: target.Name, Stack: stack.CleanName(word)}, err
}

func migrateCommand(a *app) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "migrate STACK",
		Short: "Bring a stack's state to the backend that it now has",
		Long: "Copy the other state that blocks a stack to where the stack now keeps its state: the one in its former\n" +
			"backend, the one that an apply could not write, or the one that local runs kept.\n" +
			"A job does it, under the stack's apply role, and leaves the original as it is.",
		Args: takes(0, "STACK"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			state, err := stateName(ctx, s, args[0])
			if err != nil {
				return err
			}
			return tendState(ctx, s, api.RunRequest{Kind: run.Migrate, Stacks: []string{state.Stack}, Force: force})
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace a state that is no earlier copy of this one")
	return cmd
}

// tendState takes a run, since only a job has a backend's credentials.
func tendState(ctx context.Context, s *session, request api.RunRequest) error {
	target, err := s.target(ctx)
	if err != nil {
		return err
	}
	if request.Repository, request.Dir = target.Name, target.Dir; target.Dir != "" {
		if request.Commit, err = s.copy.Resolve(ctx, "HEAD"); err != nil {
			return err
		}
	}
	f := s.follower()
	r, err := s.client.Start(ctx, request)
	if err != nil {
		return err
	}
	return f.followToEnd(ctx, r)
}

func dismissCommand(a *app) *cobra.Command {
	var in string
	cmd := &cobra.Command{
		Use:   "dismiss STACK",
		Short: "Say that the other state which blocks a stack is not its own",
		Long: "Say that the other state which blocked a stack is not its own, or that two stacks are unrelated.\n" +
			"The stack goes on with the state that it has. Nothing is deleted.",
		Args: takes(0, "STACK"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			r, err := s.findRun(ctx, in)
			if err != nil {
				return err
			}
			name, err := s.resolveStack(args[0], paths(r.Stacks), "run "+r.ID)
			if err != nil {
				return err
			}
			dismissed, err := s.client.DismissState(ctx, api.StateDismissal{Run: r.ID, Stack: name})
			return s.resultOf(dismissed, err, func(v *screen) {
				v.Linef("Dismissed for %s: %s\nTo plan again, use `%s`.", safe(name), safe(dismissed.Dismissed), s.suggest("run"))
			})
		}),
	}
	cmd.Flags().StringVar(&in, "run", "last", "dismiss what blocked the stack in `RUN`")
	return cmd
}
