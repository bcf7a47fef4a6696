package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// decision has the flags that approve and reject share.
type decision struct {
	comment string
	digests []string
}

// deciding completes a command that sends a decision and then follows the run.
func deciding(a *app, cmd *cobra.Command,
	send func(*api.Client, context.Context, string, api.Decide) (api.Run, error),
	follow func(*follower, context.Context, api.Run) error,
) *cobra.Command {
	var d decision
	cmd.Flags().StringVar(&d.comment, "comment", "", "record `TEXT` with the decision")
	cmd.Flags().StringSliceVar(&d.digests, "digest", nil, "decide only the plan with this `DIGEST`, or its start (repeatable)")
	cmd.Args = takes(anyNumber, "RUN")
	cmd.RunE = a.onRun(func(ctx context.Context, s *session, r api.Run, stacks []api.Stack) error {
		request, err := d.request(r, stacks)
		if err != nil {
			return err
		}
		if cmd.Name() == "approve" {
			chosen := slices.DeleteFunc(having(r, run.AwaitingApproval), func(s api.Stack) bool {
				return len(request.Plans) > 0 && !slices.Contains(request.Plans, planRef(s))
			})
			if err := checkAgainstHead(ctx, s, r, chosen); err != nil {
				return err
			}
		}
		f := s.follower()
		if r, err = send(s.client, ctx, r.ID, request); err != nil {
			return err
		}
		return follow(f, ctx, r)
	})
	return cmd
}

func approveCommand(a *app) *cobra.Command {
	return deciding(a, &cobra.Command{
		Use:   "approve RUN [STACK...]",
		Short: "Approve the plans that wait, and follow their applies",
		Long: "Approve the plans that wait now, or those of the named stacks, and follow the run.\n" +
			"It asks nothing, and exits 3 if further plans then wait.\n\n" + aboutRunArgument,
	}, (*api.Client).Approve, (*follower).followToEnd)
}

func rejectCommand(a *app) *cobra.Command {
	return deciding(a, &cobra.Command{
		Use:   "reject RUN [STACK...]",
		Short: "Reject the plans that wait",
		Long:  "Reject the plans that wait now, or those of the named stacks.\n\n" + aboutRunArgument,
	}, (*api.Client).Reject, func(f *follower, ctx context.Context, r api.Run) error {
		return f.followStop(ctx, r, paths(having(r, run.Rejected)))
	})
}

func cancelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "cancel RUN [STACK...]",
		Short: "Stop a run, or some of its stacks",
		Long: "Stop a run, or the named stacks. An engine that is running is interrupted once,\n" +
			"and has time to write its state.\n\n" + aboutRunArgument,
		SuggestFor: []string{"stop", "abort"},
		Args:       takes(anyNumber, "RUN"),
		RunE: a.onRun(func(ctx context.Context, s *session, r api.Run, stacks []api.Stack) error {
			f := s.follower()
			r, err := s.client.Cancel(ctx, r.ID, api.Cancel{Stacks: paths(stacks)})
			if err != nil {
				return err
			}
			if r.Kind == run.Deploy && len(r.Stacks) == 0 && !r.Status.Ended() {
				s.view().Linef("Canceled. The run ends when its checkout does, which puts the commit on record. You need not wait.")
			}
			return f.followStop(ctx, r, paths(stacks))
		}),
	}
}

// followStop follows a run until the named stacks have ended, or all when none is named.
func (f *follower) followStop(ctx context.Context, r api.Run, names []string) error {
	named := lo.Keyify(names)
	f.enough = func(r api.Run) bool {
		open := func(s api.Stack) bool { return lo.HasKey(named, s.Path) && !s.Status.Ended() }
		if len(names) == 0 || slices.ContainsFunc(r.Stacks, open) {
			return false
		}
		// Between jobs the run may have nobody else to skip the dependants and finish it.
		return r.Status != run.Running || len(having(r, run.Planning, run.Applying)) > 0
	}
	if err := f.follow(ctx, r); err != nil {
		return err
	}
	return f.conclude(ctx)
}

// request names no plan when the user did not: the server then takes those that this user may decide.
func (d decision) request(r api.Run, stacks []api.Stack) (api.Decide, error) {
	request := api.Decide{Comment: d.comment}
	named := len(stacks) > 0
	if !named && len(d.digests) > 0 {
		stacks = having(r, run.AwaitingApproval)
	}
	used := map[string]bool{}
	for _, s := range stacks {
		matched := len(d.digests) == 0
		for _, digest := range d.digests {
			start := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(digest)), "sha256:")
			if len(start) < shortestDigest {
				return request, usagef("--digest needs at least %d characters of a plan's digest", shortestDigest)
			}
			if strings.HasPrefix(strings.TrimPrefix(s.Digest, "sha256:"), start) {
				matched, used[digest] = true, true
			}
		}
		// For a stack with no plan, the server says why.
		if matched || s.Digest == "" {
			request.Plans = append(request.Plans, planRef(s))
		} else if named {
			return request, fmt.Errorf("the plan of %s has another digest (%s): read that plan before you decide", s.Path, shortDigest(s.Digest))
		}
	}
	for _, digest := range d.digests {
		if !used[digest] {
			return request, fmt.Errorf("no waiting plan of run %s has the digest %s: it was decided, or replaced by another plan", r.ID, digest)
		}
	}
	return request, nil
}

const shortestDigest = 8

func retryCommand(a *app) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "retry RUN [STACK...]",
		Short: "Plan a run's unapplied stacks again, in a new run",
		Long:  "Plan afresh the stacks that a run did not apply, or the named ones, in a new run.\n\n" + aboutRunArgument,
		Args:  takes(anyNumber, "RUN"),
		RunE: a.onRun(func(ctx context.Context, s *session, r api.Run, stacks []api.Stack) error {
			f := s.follower()
			f.ask = true
			r, err := s.client.Retry(ctx, r.ID, api.Retry{Stacks: paths(stacks), Yes: allowYes(s.output, yes, r.Local)})
			if err != nil {
				return err
			}
			return f.followToEnd(ctx, r)
		}),
	}
	yesFlag(cmd, &yes)
	return cmd
}

func resumeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:        "resume [RUN]",
		Short:      "Carry on whatever a dead process left",
		Long:       "Carry on one run, or every run that has not ended. An apply that was cut off is never repeated.\n\n" + aboutRunArgument,
		SuggestFor: []string{"continue"},
		Args:       takes(1),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			if len(args) == 0 {
				return resumeAll(ctx, s)
			}
			r, err := s.findRun(ctx, args[0])
			if err != nil {
				return err
			}
			s.document = runDocument(r)
			f := s.follower()
			f.ask = true
			if r, err = s.client.Resume(ctx, r.ID); err != nil {
				return err
			}
			return f.followToEnd(ctx, r)
		}),
	}
}

// badness orders the exit statuses, the worst last.
var badness = []int{exitDone, exitDrift, exitWaiting, exitFailed}

func resumeAll(ctx context.Context, s *session) error {
	open, err := s.listRuns(ctx, api.RunFilter{Open: true, Repository: s.repository}, 0)
	if err != nil {
		return err
	}
	defer func() { s.document = api.Runs{Runs: open} }()
	if len(open) == 0 {
		s.view().Linef("Nothing to resume: every run has ended.")
		return nil
	}
	// Runs wait for each other, so all are set going before any is followed.
	s.follower()
	for i, r := range open {
		if r, err = s.client.Resume(ctx, r.ID); err != nil {
			return err
		}
		if open[i] = runDocument(r); s.host != nil {
			s.host.Attend(r.ID)
		}
	}
	worst := 0
	for i := len(open) - 1; i >= 0; i-- {
		if s.signals.seen() {
			return fmt.Errorf("%w with %s not followed yet", errInterrupted, text.Plural(i+1, "run"))
		}
		if i < len(open)-1 {
			s.view().Linef("")
		}
		f := s.follower()
		f.ask = true
		err := f.followToEnd(ctx, open[i])
		if open[i] = runDocument(f.run); err != nil {
			return err
		}
		worst = max(worst, slices.Index(badness, s.status))
	}
	s.status = badness[worst]
	return nil
}

func waiveCommand(a *app) *cobra.Command {
	var d decision
	cmd := &cobra.Command{
		Use:   "waive RUN [STACK...] --reason TEXT",
		Short: "Waive a policy's denial, or the scripts that failed after an apply",
		Long: "Waive the denials of the plans that wait for that, or of the named stacks' plans. A waiver\n" +
			"holds for one digest, goes in the audit trail, and leaves the plan to be approved.\n" +
			"In a pull request's preview it lets the check pass. For a stack that has failed, it\n" +
			"waives the scripts that have yet to pass after its apply.\n\n" + aboutRunArgument,
		SuggestFor: []string{"override", "exempt"},
		Args:       takes(anyNumber, "RUN"),
		PreRunE: func(*cobra.Command, []string) error {
			if strings.TrimSpace(d.comment) == "" {
				return usagef("a waiver needs a reason: give --reason TEXT")
			}
			return nil
		},
		RunE: a.onRun(func(ctx context.Context, s *session, r api.Run, stacks []api.Stack) error {
			request, err := d.request(r, stacks)
			if err != nil {
				return err
			}
			f := s.follower()
			stacks = lo.CoalesceSliceOrEmpty(stacks, r.Stacks)
			denied := slices.ContainsFunc(stacks, func(s api.Stack) bool { return s.Status == run.AwaitingApproval && s.Approval.Waiver })
			if r, err = s.client.Waive(ctx, r.ID, api.Waive{Plans: request.Plans, Reason: d.comment}); err != nil {
				return err
			}
			switch {
			case r.Kind == run.Preview:
				s.view().Linef("Waived. The pull request's check passes once nothing else holds it up. Its deploy will need a waiver of its own.")
			case denied:
				return f.followToEnd(ctx, r)
			default:
				s.view().Linef("Waived. `stepform retry %s` now goes on without those scripts.", r.ID)
			}
			s.document = runDocument(r)
			return nil
		}),
	}
	cmd.Flags().StringVar(&d.comment, "reason", "", "record `TEXT` as the reason")
	cmd.Flags().StringSliceVar(&d.digests, "digest", nil, "waive only for the plan with this `DIGEST`, or its start (repeatable)")
	return cmd
}

// splitDenied parts waiting stacks into those that need a waiver first, and the others.
func splitDenied(waiting []api.Stack) (denied, others []api.Stack) {
	return lo.FilterReject(waiting, func(s api.Stack, _ int) bool { return s.Approval != nil && s.Approval.Waiver })
}

// checkAgainstHead warns of waiting plans whose stacks have changed since, and
// returns an error for one whose change was undone. A deployment learns of a
// revert by its push, and a local run has only this.
func checkAgainstHead(ctx context.Context, s *session, r api.Run, waiting []api.Stack) error {
	if !r.Local || s.copy == nil || len(waiting) == 0 {
		return nil
	}
	head, err := s.copy.Resolve(ctx, "HEAD")
	if err != nil || head == r.Commit {
		return nil //nolint:nilerr // A working copy that cannot be read says nothing about the plan.
	}
	if follows, _ := s.copy.IsAncestor(ctx, r.Commit, head); !follows {
		return nil
	}
	catalogs := map[string]*stack.Catalog{}
	// same is false for a commit that cannot be read, and true where both lack the stack.
	same := func(name, rev string) bool {
		var fingerprints []string
		for _, commit := range []string{head, rev} {
			if _, tried := catalogs[commit]; !tried {
				catalogs[commit] = nil
				if catalog, err := discoverAt(ctx, s.copy, commit, statefulDirs(ctx, s)); err == nil {
					catalogs[commit] = &catalog
				}
			}
			if catalogs[commit] == nil {
				return false
			}
			found, _ := catalogs[commit].Find(name)
			fingerprints = append(fingerprints, found.Fingerprint)
		}
		return fingerprints[0] == fingerprints[1]
	}
	known, _ := storedStacks(ctx, s, r.Repository)
	var changed, reverted []string
	for _, w := range waiting {
		applied := slices.IndexFunc(known, func(k api.KnownStack) bool { return k.Path == w.Path && k.Commit != "" })
		switch {
		case same(w.Path, r.Commit):
		case same(w.Path, r.Commit+"^") || applied >= 0 && same(w.Path, known[applied].Commit):
			reverted = append(reverted, w.Path)
		default:
			changed = append(changed, w.Path)
		}
	}
	if len(changed) > 0 {
		s.warnf("later commits change %s, and this run's plans are from before them", text.List(changed, 5))
	}
	if len(reverted) > 0 {
		return fmt.Errorf("the change to %s has been reverted since its plan was made: `%s` plans HEAD instead\nTo apply it all the same, check out %s and approve there",
			text.List(reverted, 5), s.suggest("run"), shortCommit(r.Commit))
	}
	return nil
}
