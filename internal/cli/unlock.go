package cli

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

func unlockCommand(a *app) *cobra.Command {
	var id string
	cmd := &cobra.Command{
		Use:   "unlock STACK",
		Short: "Remove the lock that a dead apply left",
		Long: "Remove the lock that a dead apply left. For a stack with a backend of its own, give --id:\n" +
			"a job then removes that lock, under the stack's apply role.",
		Args: takes(0, "STACK"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			return unlock(ctx, s, args[0], strings.TrimSpace(id))
		}),
	}
	cmd.Flags().StringVar(&id, "id", "", "unlock only if the lock has this `ID`, which a stack's own backend needs")
	return cmd
}

func unlock(ctx context.Context, s *session, word, id string) error {
	state, err := findState(ctx, s, word, true)
	own, elsewhere := errors.AsType[ownBackend](err)
	switch {
	case elsewhere && id == "":
		return usagef("%s has its own %s backend: add --id with the lock's id, which the error of the apply that met it shows", own.stack, own.backend)
	case elsewhere:
		return unlockBackend(ctx, s, state.Stack, id)
	case err != nil:
		return err
	}
	unlocked, err := s.client.UnlockState(ctx, api.StateUnlock{StateRef: state.StateRef, ID: id})
	if state.spec.Name == "" && id != "" && unlocked.Lock == nil {
		// With no working copy to ask, the backend is the stack's own if nothing is
		// kept, or if the server refuses although it holds no lock.
		history, unread := s.client.StateHistory(ctx, state.StateRef)
		if unread == nil && history.Lock == nil && (len(history.Versions) == 0 || refusal(err) == http.StatusConflict) {
			return unlockBackend(ctx, s, state.Stack, id)
		}
	}
	if err != nil {
		return err
	}
	s.result(unlocked, func(v *screen) {
		if lock := unlocked.Lock; lock != nil {
			v.Linef("Unlocked the state of %s, which run %s held (lock id %s).", safe(state.Stack), safe(lock.Run), safe(lock.ID))
		} else {
			v.Linef("The state of %s is not locked.", safe(state.Stack))
		}
	})
	return nil
}

// unlockBackend takes a run, since only a job has the backend's credentials.
func unlockBackend(ctx context.Context, s *session, name, id string) error {
	target, err := s.target(ctx)
	if err != nil {
		return err
	}
	request := api.RunRequest{Kind: run.Unlock, Repository: target.Name, Dir: target.Dir, Stacks: []string{name}, Lock: id}
	if target.Dir != "" {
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
