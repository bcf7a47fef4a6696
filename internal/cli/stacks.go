package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// discoverAt asks for the directories with state only if that could add a stack.
func discoverAt(ctx context.Context, repo *git.Repo, rev string, stateful func() stack.Stateful) (stack.Catalog, error) {
	catalog, err := discover.Outside{}.Stacks(ctx, repo, cmp.Or(rev, "HEAD"))
	if err != nil || len(catalog.LeftOut) == 0 {
		return catalog, err
	}
	dirs := stateful()
	if all := slices.Concat(dirs.Kept, dirs.Known); slices.ContainsFunc(catalog.LeftOut, func(l stack.LeftOut) bool { return slices.Contains(all, l.Dir) }) {
		return discover.Outside{Stateful: dirs}.Stacks(ctx, repo, catalog.Commit)
	}
	return catalog, nil
}

// statefulDirs asks the session's store, and gives nothing if that fails. No run is
// misled by that, since its checkout is told by the store itself.
func statefulDirs(ctx context.Context, s *session) func() stack.Stateful {
	return func() stack.Stateful {
		target, err := s.target(ctx)
		if err != nil {
			return stack.Stateful{}
		}
		stored, _ := s.client.Stacks(ctx, target.Name)
		return stack.Stateful{Kept: stored.Kept, Known: stored.Known}
	}
}

// statefulDirsIfAny is statefulDirs for a command that needs no store, and so creates none.
func statefulDirsIfAny(ctx context.Context, a *app) func() stack.Stateful {
	return func() (dirs stack.Stateful) {
		if dir, _ := a.dataDir(); a.serverURL() == "" && !embedded.Exists(dir) {
			return dirs
		}
		if s, err := a.newSession(ctx); err == nil {
			_ = s.around(ctx, func(ctx context.Context) error { dirs = statefulDirs(ctx, s)(); return nil })
		}
		return dirs
	}
}

// warnUncommitted is for commands that read HEAD, and is silent for another revision.
func (o *output) warnUncommitted(ctx context.Context, repo *git.Repo, rev string) {
	if repo == nil || repo.Bare() || rev != "" && rev != "HEAD" {
		return
	}
	if dirty, err := repo.Dirty(ctx); err == nil && len(dirty) > 0 {
		o.warnf("Stepform reads commits, so uncommitted changes are left out: %s", safe(text.List(dirty, 3)))
	}
}

func revFlag(cmd *cobra.Command, rev *string) {
	cmd.Flags().StringVar(rev, "rev", "", "read the commit `REV` (default: HEAD)")
}

type stacksDocument struct {
	Stacks   []listedStack   `json:"stacks"`
	LeftOut  []stack.LeftOut `json:"left_out"`
	Warnings []string        `json:"warnings"`
	// only is the label to which the list was kept.
	only string
}

// listedStack has its own fields only when the store was asked.
type listedStack struct {
	stack.Change
	Status  run.Standing      `json:"status,omitempty"`
	Commit  string            `json:"commit,omitempty"`
	Run     string            `json:"run,omitempty"`
	Labels  []string          `json:"labels,omitempty"`
	Pending *api.PendingStack `json:"pending,omitempty"`
}

func listed(name string, after []string, held, fault string) listedStack {
	return listedStack{Change: stack.Change{Name: name, Kind: stack.Added, Because: []string{}, After: list(after), Held: held, Error: fault}}
}

func stacksCommand(a *app) *cobra.Command {
	var rev, only string
	var status bool
	cmd := &cobra.Command{
		Use:        "stacks",
		Short:      "List the stacks, and what was left out",
		Long:       "List a commit's stacks with their order, and the directories that are not stacks, with the reason.",
		SuggestFor: []string{"ls"},
		Args:       takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := control.CheckLabel(only); err != nil {
				return usageError{err}
			}
			d, err := listStacks(cmd.Context(), a, rev, status || only != "")
			if err != nil {
				return err
			}
			if d.only = only; only != "" {
				d.Stacks = slices.DeleteFunc(d.Stacks, func(s listedStack) bool { return !slices.Contains(s.Labels, only) })
			}
			a.warnAll(d.Warnings)
			return a.result(d, d.write)
		},
	}
	revFlag(cmd, &rev)
	cmd.Flags().BoolVar(&status, "status", false, "add each stack's standing and pending run, from the store or the deployment")
	cmd.Flags().StringVar(&only, "only", "", "list only the stacks with this `STATUS`: "+strings.Join(control.Labels, ", "))
	_ = cmd.RegisterFlagCompletionFunc("only", cobra.FixedCompletions(control.Labels, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func listStacks(ctx context.Context, a *app, rev string, status bool) (stacksDocument, error) {
	d := stacksDocument{Stacks: []listedStack{}, LeftOut: []stack.LeftOut{}, Warnings: []string{}}
	s, err := a.newSession(ctx)
	if err != nil {
		return d, err
	}
	switch {
	case s.copy != nil && (a.repository == "" || rev != ""):
		catalog, err := discoverAt(ctx, s.copy, rev, statefulDirsIfAny(ctx, a))
		if err != nil {
			return d, err
		}
		a.warnUncommitted(ctx, s.copy, rev)
		d.LeftOut, d.Warnings = list(catalog.LeftOut), list(catalog.Warnings)
		for _, found := range catalog.Stacks {
			d.Stacks = append(d.Stacks, listed(found.Name, found.After, found.Held, found.Error))
		}
		if !status {
			return d, nil
		}
	case rev != "" || a.serverURL() == "" && a.repository == "" && !status:
		return d, s.noCopy
	}
	err = inRepository(ctx, s, func(ctx context.Context, target embedded.Target) error {
		stored, err := storedStacks(ctx, s, target.Name)
		d.addStandings(stored)
		return err
	})
	return d, err
}

// addStandings also lists the stacks that only the store knows.
func (d *stacksDocument) addStandings(stored []api.KnownStack) {
	index := map[string]int{}
	for i, s := range d.Stacks {
		index[s.Name], d.Stacks[i].Status, d.Stacks[i].Labels = i, run.StandsUnapplied, []string{string(run.StandsUnapplied)}
	}
	for _, k := range stored {
		i, ok := index[k.Path]
		if !ok {
			i, d.Stacks = len(d.Stacks), append(d.Stacks, listed(k.Path, k.After, k.Held, ""))
		}
		s := &d.Stacks[i]
		s.Labels, s.Pending = k.Labels, k.Pending
		if s.Status, s.Commit, s.Run = k.Status, k.Commit, k.Run; k.Status == run.StandsRemoved {
			s.Kind = stack.Removed
		}
	}
	// The commit may hold a stack that no run has met.
	for i, s := range d.Stacks {
		if s.Held != "" && !slices.Contains(s.Labels, control.Held) {
			d.Stacks[i].Labels = append(s.Labels, control.Held)
		}
	}
	slices.SortFunc(d.Stacks, func(a, b listedStack) int { return strings.Compare(a.Name, b.Name) })
}

func (d stacksDocument) write(v *screen) {
	var rows [][]string
	for _, s := range d.Stacks {
		tone := lo.Ternary(slices.Equal(s.Labels, []string{string(run.StandsApplied)}), toneGood, toneCaution)
		pending, id, note := "", "", remark(v, s.Change)
		if p := s.Pending; p != nil {
			shown := api.Stack{Status: p.Status, Frozen: p.Frozen, Counts: lo.FromPtr(p.Counts)}
			pending, id, note = withDetail(statusWords(shown), paintedDetail(v, shown)), safe(p.Run), cmp.Or(note, safe(p.Reason))
		}
		rows = append(rows, []string{safe(s.Name), v.Paint(tone, safe(strings.Join(s.Labels, ", "))), shortCommit(s.Commit), safe(text.List(s.After, 3)), pending, id, note})
	}
	header := []string{"STACK", "STATUS", "APPLIED", "AFTER", "PENDING", "RUN", "NOTE"}
	if d.only != "" {
		v.TableOr("No stack is "+d.only+".", header, rows)
		return
	}
	v.TableOr("No stacks. A stack is a directory of committed .tf or .tofu files that nothing calls as a module.", header, rows)
	rows = nil
	for _, l := range d.LeftOut {
		rows = append(rows, []string{safe(l.Dir), safe(l.Reason)})
	}
	if len(rows) > 0 {
		v.Linef("")
		v.Table([]string{"LEFT OUT", "BECAUSE"}, rows)
	}
}

func remark(v *screen, c stack.Change) string {
	switch {
	case c.Error != "":
		return v.Paint(toneBad, "error: ") + safe(c.Error)
	case c.Held != "":
		return v.Paint(toneCaution, "held: ") + safe(c.Held)
	case c.MovedFrom != "":
		return "moved from " + safe(c.MovedFrom)
	}
	return ""
}

func affectedCommand(a *app) *cobra.Command {
	var base, head string
	cmd := &cobra.Command{
		Use:     "affected --base REV [--head REV]",
		Short:   "List the stacks that a change affects, and why",
		Long:    "List the stacks whose inputs differ between the head and its merge base with the base.",
		Example: "  stepform affected --base origin/main",
		Args:    takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if base == "" {
				return usagef("--base is missing: name the revision to compare with, such as origin/main")
			}
			repo, err := a.workingCopy(cmd.Context())
			if err != nil {
				return err
			}
			comparison, err := discover.Outside{Stateful: statefulDirsIfAny(cmd.Context(), a)()}.Affected(cmd.Context(), repo, base, cmp.Or(head, "HEAD"))
			if err != nil {
				return err
			}
			a.warnUncommitted(cmd.Context(), repo, head)
			a.warnAll(comparison.Head.Warnings)
			changes := list(comparison.Changes)
			for i, c := range changes {
				changes[i].Because, changes[i].After = list(c.Because), list(c.After)
			}
			return a.result(struct {
				Stacks []stack.Change `json:"stacks"`
			}{changes}, func(v *screen) { writeChanges(v, changes) })
		},
	}
	cmd.Flags().StringVar(&base, "base", "", "compare with the merge base of `REV` and the head")
	cmd.Flags().StringVar(&head, "head", "", "take `REV` as the head (default: HEAD)")
	return cmd
}

func writeChanges(v *screen, changes []stack.Change) {
	tones := map[stack.ChangeKind]tone{stack.Added: toneGood, stack.Modified: toneCaution, stack.Removed: toneBad}
	var rows [][]string
	for _, c := range changes {
		rows = append(rows, []string{safe(c.Name), v.Paint(tones[c.Kind], words(c.Kind)), safe(text.List(c.After, 3)), safe(text.List(c.Because, 3)), remark(v, c)})
	}
	v.TableOr("No stack is affected.", []string{"STACK", "CHANGE", "AFTER", "BECAUSE", "NOTE"}, rows)
}

type graphDocument struct {
	Stacks []graphNode `json:"stacks"`
	// Graph is the drawing, in the format that was asked for.
	Graph string `json:"graph"`
}

type graphNode struct {
	Path  string   `json:"path"`
	After []string `json:"after"`
}

func graphCommand(a *app) *cobra.Command {
	var rev, format string
	cmd := &cobra.Command{
		Use:     "graph",
		Short:   "Draw the order of the stacks",
		Example: "  stepform graph --format dot | dot -Tsvg > stacks.svg",
		Args:    takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			repo, err := a.workingCopy(cmd.Context())
			if err != nil {
				return err
			}
			catalog, err := discoverAt(cmd.Context(), repo, rev, statefulDirsIfAny(cmd.Context(), a))
			if err != nil {
				return err
			}
			drawing, err := catalog.Graph(format)
			if err != nil {
				return usageError{err}
			}
			a.warnUncommitted(cmd.Context(), repo, rev)
			a.warnAll(catalog.Warnings)
			nodes := lo.Map(catalog.Stacks, func(s stack.Stack, _ int) graphNode { return graphNode{s.Name, list(s.After)} })
			d := graphDocument{Stacks: nodes, Graph: drawing}
			return a.result(d, func(v *screen) { v.Linef("%s", cmp.Or(strings.TrimSuffix(d.Graph, "\n"), "No stacks.")) })
		},
	}
	revFlag(cmd, &rev)
	cmd.Flags().StringVar(&format, "format", "text", "draw as `FORMAT`: text, mermaid or dot")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions([]string{"text", "mermaid", "dot"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}
