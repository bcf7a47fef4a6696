package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// runFlags is what run and drift were asked for.
type runFlags struct {
	rev, base, flow             string
	stacks, targets, replace    []string
	all, planOnly, yes, destroy bool
	jobs                        int
}

func (o *runFlags) common(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.rev, "rev", "", "use the commit `REV` (default: HEAD, or a deployment's branch)")
	cmd.Flags().StringArrayVar(&o.stacks, "stack", nil, "take only the stack `PATH`; more paths may follow")
	cmd.Flags().IntVar(&o.jobs, "jobs", 0, "run at most `N` jobs at once")
}

func yesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "approve the plans without asking (local runs only)")
}

func runCommand(a *app) *cobra.Command {
	var o runFlags
	cmd := &cobra.Command{
		Use:   "run [--base REV | --stack PATH... | --all]",
		Short: "Plan, approve and apply a commit",
		Long: "Plan the stacks of a commit, wait for approval, and apply exactly those plans.\n" +
			"With no selection it takes every stack that is not yet applied as the commit has it.\n\n" +
			"On a terminal it shows the plans and asks. Elsewhere, without --yes, it leaves the run\n" +
			"waiting and exits 3: `stepform approve` carries it on. For a stack's conditions it stays.",
		Example: "  stepform run\n  stepform run --plan-only --base origin/main\n" +
			"  stepform run --stack envs/staging envs/prod\n  stepform run --destroy --stack envs/sandbox\n" +
			"  stepform run --flow migrate --stack envs/prod",
		SuggestFor: []string{"apply", "destroy", "deploy"},
		Args:       takes(anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(o.check(cmd, args), exclusive(cmd, "base", "stack", "all"), exclusive(cmd, "plan-only", "yes"), exclusive(cmd, "destroy", "replace")); err != nil {
				return err
			}
			if o.destroy && !o.all && len(o.stacks) == 0 {
				return usagef("--destroy needs --stack or --all, to say what to destroy")
			}
			if len(o.targets)+len(o.replace) > 0 && len(o.stacks) != 1 {
				return usagef("--target and --replace need exactly one --stack, and each takes one address")
			}
			return startRun(cmd.Context(), a, lo.Ternary(o.planOnly, run.Preview, run.Deploy), o)
		},
	}
	o.common(cmd)
	cmd.Flags().StringVar(&o.base, "base", "", "take the stacks that changed since the merge base with `REV`")
	cmd.Flags().BoolVar(&o.all, "all", false, "take every stack")
	cmd.Flags().BoolVar(&o.planOnly, "plan-only", false, "print the plans and apply nothing")
	cmd.Flags().BoolVar(&o.destroy, "destroy", false, "plan to destroy the stacks given by --stack or --all")
	cmd.Flags().StringArrayVar(&o.targets, "target", nil, "plan only the resource or module at `ADDRESS` (repeatable)")
	cmd.Flags().StringArrayVar(&o.replace, "replace", nil, "replace the resource at `ADDRESS` (repeatable)")
	cmd.Flags().StringVar(&o.flow, "flow", "", "follow the flow `NAME` of stepform.yaml in place of each stack's own")
	yesFlag(cmd, &o.yes)
	return cmd
}

// check also takes the arguments as further values of --stack.
func (o *runFlags) check(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && len(o.stacks) == 0 {
		return usagef("unexpected argument %q: to choose a stack, use --stack %s", args[0], args[0])
	}
	if cmd.Flag("jobs").Changed && o.jobs < 1 {
		return usagef("--jobs must be at least 1")
	}
	o.stacks = append(o.stacks, args...)
	return nil
}

func startRun(ctx context.Context, a *app, kind run.Kind, o runFlags) error {
	s, err := a.newSession(ctx)
	if err != nil {
		return err
	}
	request := api.RunRequest{Kind: kind, Commit: o.rev, Base: o.base, Destroy: o.destroy, Select: o.mode(), Targets: o.targets, Replace: o.replace, Flow: o.flow}
	// Git is asked first, so that a mistake leaves no trace in the store.
	if err := resolveRevisions(ctx, s, &request); err != nil {
		return err
	}
	return inRepository(ctx, s, func(ctx context.Context, target embedded.Target) error {
		request.Repository, request.Dir = target.Name, target.Dir
		if request.Stacks, err = selectStacks(ctx, s, request, o.stacks); err != nil {
			return err
		}
		local := target.Dir != ""
		if request.Yes = allowYes(s.output, o.yes, local); local {
			request.Jobs = o.jobs
		} else if o.jobs > 0 {
			s.warnf("--jobs has no effect on a deployment, which has its own max_jobs")
		}
		if request.Yes && len(o.targets)+len(o.replace) > 0 {
			s.warnf("--yes does not cover --target or --replace: someone must read the plan and approve it")
		}
		if o.rev == "" && !local {
			request.Commit = ""
		}
		if kind != run.Drift && target.Name != "" && s.repository == "" {
			s.warnUncommitted(ctx, s.copy, o.rev)
		}
		f := s.follower()
		f.ask = true
		r, err := s.client.Start(ctx, request)
		if err != nil {
			return err
		}
		if local && r.Subject == "" {
			r.Subject, _, _ = s.copy.Describe(ctx, request.Commit) // It only adorns the first line.
		}
		return f.followToEnd(ctx, r)
	})
}

func (o runFlags) mode() run.Mode {
	switch {
	case o.all:
		return run.All
	case len(o.stacks) > 0:
		return run.Named
	case o.base != "":
		return run.SinceBase
	}
	return run.Unapplied
}

// resolveRevisions leaves them to the deployment when there is no working copy to ask.
func resolveRevisions(ctx context.Context, s *session, request *api.RunRequest) (err error) {
	deployed := s.serverURL() != "" || s.repository != ""
	if s.copy == nil && deployed {
		return nil
	} else if s.copy == nil {
		return s.noCopy
	}
	if request.Commit != "" || !deployed {
		if request.Commit, err = s.copy.Resolve(ctx, cmp.Or(request.Commit, "HEAD")); err != nil {
			return err
		}
	}
	if request.Base != "" {
		if request.Base, err = s.copy.Resolve(ctx, request.Base); err != nil {
			return fmt.Errorf("--base: %w", err)
		}
	}
	return nil
}

// selectStacks asks the store too, which knows the stacks that were removed.
func selectStacks(ctx context.Context, s *session, request api.RunRequest, typed []string) ([]string, error) {
	if len(typed) == 0 {
		return nil, nil
	}
	local := request.Dir != ""
	var catalog stack.Catalog
	if s.copy != nil && request.Repository != "" {
		var err error
		if catalog, err = discoverAt(ctx, s.copy, request.Commit, statefulDirs(ctx, s)); err != nil && local {
			return nil, err
		}
	}
	stored, err := storedStacks(ctx, s, request.Repository)
	if err != nil {
		return nil, err
	}
	return resolveEach(typed, func(word string) (string, error) {
		name, err := s.resolveInRepository(word, catalog, stored, "commit "+shortCommit(request.Commit))
		if unknown, ok := errors.AsType[unknownStack](err); ok && !local {
			// The deployment's branch may have it, and if not, the run says so.
			return unknown.name, nil
		}
		return name, err
	})
}

// storedStacks is empty for a repository that has not run yet.
func storedStacks(ctx context.Context, s *session, repository string) ([]api.KnownStack, error) {
	stored, err := s.client.Stacks(ctx, repository)
	if s.host != nil && s.repository == "" && refusal(err) == http.StatusNotFound {
		return nil, nil
	}
	return stored.Stacks, err
}

func stackNames(stacks []stack.Stack) []string {
	return lo.Map(stacks, func(s stack.Stack, _ int) string { return s.Name })
}

func allowYes(o *output, yes, local bool) bool {
	if yes && !local {
		o.warnf("--yes satisfies no gate of a deployment: its rules say who approves")
	}
	return yes && local
}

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
	return s.result(found, func(v *screen) { writeDrift(v, found) })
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
		var repository, changes string
		if several {
			repository = d.Repository
		}
		if d.Drifted {
			changes = d.Counts.String()
		}
		warnings := strings.TrimSuffix(d.Warnings+": "+strings.Join(d.FailedChecks, ", "), ": ")
		rows = append(rows, []string{safe(repository), safe(d.Path), v.Paint(tones[d.Status], safe(string(d.Status))), changes, clock(d.CheckedAt), safe(d.Run), safe(d.Detail), safe(warnings)})
	}
	v.Table([]string{"REPOSITORY", "STACK", "STATUS", "DRIFT", "CHECKED", "RUN", "DETAIL", "WARNINGS"}, rows)
	for _, s := range found.Schedules {
		if !s.Next.IsZero() {
			v.Linef("Next check of %s in %s: %s", safe(s.Rule), safe(s.Repository), clock(s.Next))
		}
	}
}
