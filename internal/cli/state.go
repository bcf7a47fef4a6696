package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/recovery"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

func stateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "state",
		Short: "Read and write the state that Stepform keeps",
		Long:  "Stepform keeps the state of each stack that has no backend of its own, with every version.",
	}
	parent(cmd, func(*cobra.Command) error {
		return usagef("state needs one of %s", strings.Join(lo.Map(cmd.Commands(), func(sub *cobra.Command, _ int) string { return sub.Name() }), ", "))
	})
	cmd.AddCommand(listStateCommand(a), showStateCommand(a), mvStateCommand(a), rmStateCommand(a), purgeStateCommand(a))
	cmd.AddCommand(moveCommand(a), migrateCommand(a), dismissCommand(a))
	cmd.AddCommand(alsoWhenDown(a, pullCommand(a)), pushCommand(a), alsoWhenDown(a, historyCommand(a)), unlockCommand(a))
	return cmd
}

// alsoWhenDown gives --aws to a command that only reads.
func alsoWhenDown(a *app, cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.aws, "aws", "", "read the table and bucket of the deployment that `FILE` configures, with a recovery role, while it is down")
	return cmd
}

func recoveryClient(ctx context.Context, file string) (*api.Client, error) {
	config, err := deployment.Load(file)
	if err != nil {
		return nil, err
	}
	return recovery.Client(ctx, config)
}

// keptState is a stack whose state is meant.
type keptState struct {
	api.StateRef
	// spec is zero unless the working copy's HEAD has the stack.
	spec stack.Stack
}

// ownBackend is the error for a stack whose state is not Stepform's.
type ownBackend struct{ stack, backend string }

func (o ownBackend) Error() string {
	return fmt.Sprintf("%s has its own %s backend, so Stepform does not keep its state: use the engine's own state commands", o.stack, o.backend)
}

// findState checks a name against Git and the store. A stack that has taken a
// backend of its own may still read what was kept, which is how its state moves there.
func findState(ctx context.Context, s *session, word string, writing bool) (keptState, error) {
	target, err := s.target(ctx)
	if err != nil {
		return keptState{}, err
	}
	state := keptState{StateRef: api.StateRef{Repository: target.Name, Stack: stack.CleanName(word)}}
	if s.copy == nil || target.Name == "" || s.repository != "" {
		return state, nil
	}
	// State must stay within reach while the commit is broken.
	catalog, broken := discoverAt(ctx, s.copy, "", statefulDirs(ctx, s))
	stored, err := storedStacks(ctx, s, target.Name)
	if err != nil {
		return state, err
	}
	name, err := s.resolveInRepository(word, catalog, stored, "this repository")
	if _, unknown := errors.AsType[unknownStack](err); unknown && hasState(ctx, s, state.StateRef) {
		return state, nil
	} else if err != nil {
		return state, errors.Join(err, broken)
	}
	state.Stack = name
	state.spec, _ = catalog.Find(name) // Only the store knows a stack that was removed.
	if own := state.spec.State; own.Backend != "" && !own.Kept && (writing || !hasState(ctx, s, state.StateRef)) {
		return state, ownBackend{name, own.Backend}
	}
	return state, nil
}

func hasState(ctx context.Context, s *session, ref api.StateRef) bool {
	history, err := s.client.StateHistory(ctx, ref)
	return err == nil && (len(history.Versions) > 0 || history.Lock != nil)
}

func pullCommand(a *app) *cobra.Command {
	var version int
	var errored string
	cmd := &cobra.Command{
		Use:   "pull STACK",
		Short: "Write a stack's state to standard output",
		Args:  takes(0, "STACK"),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("version").Changed && version < 1 {
				return usagef("--version must be at least 1: `stepform state history` lists the versions")
			}
			return exclusive(cmd, "version", "errored")
		},
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			raw, err := pullState(ctx, s, args[0], version, errored)
			if err != nil {
				return err
			}
			if s.printed = true; s.out.terminal {
				raw = []byte(text.SafeLines(string(raw)))
			}
			_, err = s.out.Write(raw)
			return err
		}),
	}
	cmd.Flags().IntVar(&version, "version", 0, "pull version `N`, as history numbers them")
	cmd.Flags().StringVar(&errored, "errored", "", "pull the state that the apply in `RUN` could not write")
	return cmd
}

func pullState(ctx context.Context, s *session, word string, version int, errored string) ([]byte, error) {
	if errored == "" {
		state, err := findState(ctx, s, word, false)
		if err != nil {
			return nil, err
		}
		return s.client.PullState(ctx, state.StateRef, version)
	}
	// Any backend can refuse a write, so this is for every stack.
	r, err := s.findRun(ctx, errored)
	if err != nil {
		return nil, err
	}
	name, err := s.resolveStack(word, paths(r.Stacks), "run "+r.ID)
	if err != nil {
		return nil, err
	}
	return s.client.ErroredState(ctx, r.ID, name)
}

func pushCommand(a *app) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "push STACK [FILE|-]",
		Short: "Make a file the stack's current state",
		Long: "Make a file the stack's current state. Earlier versions stay, and the file is not touched.\n" +
			"FILE defaults to the stack's own terraform.tfstate, and else to standard input.",
		Args: takes(1, "STACK"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			state, err := findState(ctx, s, args[0], true)
			if err != nil {
				return err
			}
			source, raw, err := readState(s, state, args[1:])
			if err != nil {
				return err
			}
			raw = text.Decode(raw)
			if _, err := plan.ParseState(raw); err != nil {
				return fmt.Errorf("reading %s: %w", source, err)
			}
			version, err := s.client.PushState(ctx, state.StateRef, raw, force)
			return s.resultOf(version, err, func(v *screen) {
				v.Linef("Pushed %s as version %d of the state of %s (serial %d).", safe(source), version.Version, safe(state.Stack), version.Serial)
			})
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "allow another lineage, a serial that is not newer, or undoing what was written since the file was pulled")
	return cmd
}

func readState(s *session, state keptState, args []string) (source string, raw []byte, err error) {
	if len(args) > 0 && args[0] != "-" {
		raw, err = bounded.ReadFile(args[0], store.MaxRead)
		return args[0], raw, err
	}
	if len(args) == 0 {
		if own := state.spec.State.LocalPath; own != "" {
			if raw, err = bounded.ReadFile(filepath.Join(s.copy.Root(), own), store.MaxRead); !errors.Is(err, os.ErrNotExist) {
				return own, raw, err
			}
		}
		if s.keyboard != nil {
			return "", nil, usagef("%s has no terraform.tfstate here: name the file to push, or pipe it in", state.Stack)
		}
	}
	if raw, err = bounded.ReadAll(s.stdin, store.MaxRead); err != nil {
		err = fmt.Errorf("reading standard input: %w", err)
	}
	return "standard input", raw, err
}

func historyCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "history STACK",
		Short: "List the versions of a stack's state, and its lock",
		Args:  takes(0, "STACK"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			state, err := findState(ctx, s, args[0], false)
			if err != nil {
				return err
			}
			history, err := s.client.StateHistory(ctx, state.StateRef)
			history.Versions = list(history.Versions)
			return s.resultOf(history, err, func(v *screen) {
				if writeHistory(v, state.Stack, history); history.LeftInClear {
					v.Linef("\n%s `%s` deletes their content.", v.Paint(toneCaution, "The state is encrypted, and earlier versions are in clear."), safe(suggestOn(s, state, "purge")))
				}
			})
		}),
	}
}

func writeHistory(v *screen, name string, history api.StateHistory) {
	var rows [][]string
	for _, version := range history.Versions {
		by := cmp.Or(version.Command, "push") + " by " + version.Actor
		if version.Run != "" {
			by = "run " + version.Run
		}
		rows = append(rows, []string{
			strconv.Itoa(version.Version), strconv.FormatUint(version.Serial, 10), clock(version.Created), safe(by), safe(version.Lineage), lo.Ternary(version.Purged, "purged", ""),
		})
	}
	v.TableOr(safe(name)+" has no state yet.", []string{"VERSION", "SERIAL", "WRITTEN", "BY", "LINEAGE", "CONTENT"}, rows)
	if lock := history.Lock; lock != nil {
		v.Linef("\n%s by run %s since %s (lock id %s).", v.Paint(toneCaution, "Locked"), safe(lock.Run), clock(lock.Since), safe(lock.ID))
	}
}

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
	if (state.spec.Name == "" || len(state.spec.Flow.BeforeInit()) > 0) && id != "" && unlocked.Lock == nil {
		// Where no working copy can tell, the backend is the stack's own if nothing is
		// kept, or if the server refuses although it holds no lock.
		history, unread := s.client.StateHistory(ctx, state.StateRef)
		if unread == nil && history.Lock == nil && (len(history.Versions) == 0 || refusal(err) == http.StatusConflict) {
			return unlockBackend(ctx, s, state.Stack, id)
		}
	}
	return s.resultOf(unlocked, err, func(v *screen) {
		if lock := unlocked.Lock; lock != nil {
			v.Linef("Unlocked the state of %s, which run %s held (lock id %s).", safe(state.Stack), safe(lock.Run), safe(lock.ID))
		} else {
			v.Linef("The state of %s is not locked.", safe(state.Stack))
		}
	})
}

func unlockBackend(ctx context.Context, s *session, name, id string) error {
	return tendState(ctx, s, api.RunRequest{Kind: run.Unlock, Stacks: []string{name}, Lock: id})
}
