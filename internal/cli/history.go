package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

const (
	// pageSize is how many runs or events one call asks for.
	pageSize = 100
	// recentRuns is how far back a part of an id is looked for.
	recentRuns = 200

	aboutRunArgument = "RUN is an id, a unique start or end of a recent one, or `last`."
)

// onRun is for commands whose arguments are a run and some of its stacks.
func (a *app) onRun(do func(context.Context, *session, api.Run, []api.Stack) error) func(*cobra.Command, []string) error {
	return a.connected(func(ctx context.Context, s *session, args []string) error {
		r, err := s.findRun(ctx, args[0])
		if err != nil {
			return err
		}
		s.document = runDocument(r)
		known := paths(r.Stacks)
		names, err := resolveEach(args[1:], func(word string) (string, error) { return s.resolveStack(word, known, "run "+r.ID) })
		if err != nil {
			return err
		}
		stacks := lo.Map(names, func(name string, _ int) api.Stack { return r.Stacks[slices.Index(known, name)] })
		return do(ctx, s, r, stacks)
	})
}

func (s *session) findRun(ctx context.Context, word string) (api.Run, error) {
	word = strings.TrimSpace(word)
	if run.IsID(word) {
		return s.client.Run(ctx, word)
	}
	if word == "last" {
		return lastRun(ctx, s)
	}
	recent, err := s.listRuns(ctx, api.RunFilter{}, recentRuns)
	if err != nil {
		return api.Run{}, err
	}
	ids := lo.FilterMap(recent, func(r api.Run, _ int) (string, bool) {
		return r.ID, strings.HasPrefix(r.ID, word) || strings.HasSuffix(r.ID, word)
	})
	switch len(ids) {
	case 0:
		return api.Run{}, fmt.Errorf("no run matches %q: `%s` lists them", word, s.suggest("runs"))
	case 1:
		return s.client.Run(ctx, ids[0])
	}
	return api.Run{}, fmt.Errorf("%q matches several runs: %s", word, text.List(ids, 5))
}

// lastRun keeps to the working copy's repository: one store serves them all,
// and `approve last` must not reach another's plan.
func lastRun(ctx context.Context, s *session) (api.Run, error) {
	target, err := s.target(ctx)
	if err != nil {
		return api.Run{}, err
	}
	runs, err := s.listRuns(ctx, api.RunFilter{Repository: target.Name}, 1)
	switch {
	case err != nil:
		return api.Run{}, err
	case len(runs) > 0:
		return s.client.Run(ctx, runs[0].ID)
	case target.Name != "":
		return api.Run{}, fmt.Errorf("the repository %s has no runs yet", target.Name)
	}
	return api.Run{}, errors.New("there are no runs yet")
}

// listRuns reads pages, newest first. A limit of 0 reads them all.
func (s *session) listRuns(ctx context.Context, filter api.RunFilter, limit int) ([]api.Run, error) {
	return pages(limit, func(before string, size int) ([]api.Run, string, error) {
		filter.Before, filter.Limit = before, size
		page, err := s.client.Runs(ctx, filter)
		for i, r := range page.Runs {
			page.Runs[i] = runDocument(r)
		}
		return page.Runs, page.Next, err
	})
}

func pages[T any](limit int, read func(before string, size int) ([]T, string, error)) ([]T, error) {
	all := []T{}
	for before := ""; ; {
		size := pageSize
		if limit > 0 {
			size = min(size, limit-len(all))
		}
		page, next, err := read(before, size)
		if err != nil {
			return nil, err
		}
		if all = append(all, page...); next == "" || limit > 0 && len(all) >= limit {
			return all, nil
		}
		before = next
	}
}

func limitFlag(cmd *cobra.Command, limit *int) {
	cmd.Flags().IntVarP(limit, "limit", "n", 50, "list at most `N`, or all with 0")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *limit < 0 {
			return usagef("--limit must not be negative")
		}
		return nil
	}
}

func runsCommand(a *app) *cobra.Command {
	var filter api.RunFilter
	var limit int
	cmd := &cobra.Command{
		Use:        "runs",
		Short:      "List runs, newest first",
		Long:       "List the runs of every repository, newest first, or of the one named by --repo or --repository.",
		SuggestFor: []string{"list", "status", "history"},
		Args:       takes(0),
		RunE: a.connected(func(ctx context.Context, s *session, _ []string) error {
			if s.repo != "" || s.repository != "" {
				target, err := s.target(ctx)
				if err != nil {
					return err
				}
				filter.Repository = target.Name
			}
			runs, err := s.listRuns(ctx, filter, limit)
			return s.resultOf(api.Runs{Runs: runs}, err, func(v *screen) { writeRuns(v, runs) })
		}),
	}
	cmd.Flags().BoolVar(&filter.Open, "open", false, "list only the runs that have not ended")
	limitFlag(cmd, &limit)
	return cmd
}

func writeRuns(v *screen, runs []api.Run) {
	several := slices.ContainsFunc(runs, func(r api.Run) bool { return r.Repository != runs[0].Repository })
	var rows [][]string
	for _, r := range runs {
		if !several {
			r.Repository = ""
		}
		rows = append(rows, []string{safe(r.ID), safe(r.Repository), words(r.Kind), v.Paint(runTone(r.Status), words(lo.Ternary(r.Frozen, run.Frozen, r.Status))), shortCommit(r.Commit), tally(r.Stacks)})
	}
	v.TableOr("No runs.", []string{"RUN", "REPOSITORY", "KIND", "STATUS", "COMMIT", "STACKS"}, rows)
}

type shownRun struct {
	api.Run
	Plans []shownPlan `json:"plans"`
}

type shownPlan struct {
	Path string `json:"path"`
	plan.Summary
}

func showCommand(a *app) *cobra.Command {
	var search string
	cmd := &cobra.Command{
		Use:     "show RUN [STACK...]",
		Short:   "Show a run's statuses and plans",
		Long:    "Show a run's statuses and plans, or those of the named stacks.\n\n" + aboutRunArgument,
		Example: "  stepform show last\n  stepform show last envs/prod --search 0.0.0.0/0",
		Args: func(cmd *cobra.Command, args []string) error {
			return cmp.Or(exclusive(cmd, "search", "json"), takes(anyNumber, "RUN")(cmd, args))
		},
		RunE: a.onRun(func(ctx context.Context, s *session, r api.Run, stacks []api.Stack) error {
			stacks = lo.CoalesceSliceOrEmpty(stacks, r.Stacks)
			if search != "" {
				return searchPlans(ctx, s, r, stacks, plantext.ParseQuery(search))
			}
			if !s.json {
				s.out.Linef("%s\nStarted by %s at %s.", headline(s.out, r), safe(r.Actor), clock(r.Created))
				writeOrigin(s.out, r)
				s.warnAll(r.Warnings)
			}
			shown := shownRun{Run: r, Plans: []shownPlan{}}
			shown.Stacks = stacks
			var refused error
			for _, stack := range stacks {
				if !stack.Planned || stack.Status == run.Unchanged && stack.Warnings.Count() == 0 {
					continue
				}
				summary, err := readPlan(ctx, s, r.ID, stack)
				if refused = errors.Join(refused, err); err != nil {
					continue
				}
				summary.Resources, summary.Outputs = list(summary.Resources), list(summary.Outputs)
				shown.Plans = append(shown.Plans, shownPlan{Path: stack.Path, Summary: summary})
				if !s.json {
					writePlan(s.out, stack, summary, "the log")
				}
			}
			if refused != nil {
				s.warnf("%v", refused)
			}
			return s.result(shown, func(v *screen) {
				writeSummary(s.globals, v, r, stacks)
				writeVerdict(s.globals, v, r, frozenIn(ctx, s, r))
			})
		}),
	}
	cmd.Flags().StringVar(&search, "search", "", "print only the changes that have each word of `TEXT` in their address or values")
	return cmd
}

// searchPlans fails if it cannot read a plan, since that one may have had a match.
func searchPlans(ctx context.Context, s *session, r api.Run, stacks []api.Stack, q plantext.Query) error {
	s.out.Linef("%s", headline(s.out, r))
	for _, stack := range stacks {
		if stack.Status == run.Unchanged && !stack.Planned {
			continue
		}
		if s.out.Linef("\n%s\n", s.out.Paint(toneStrong, "── "+safe(stack.Path))); !stack.Planned {
			s.out.Linef("It has no plan to search: it is %s.", words(stack.Status))
			continue
		}
		summary, err := readPlan(ctx, s, r.ID, stack)
		if err != nil {
			return err
		}
		_ = plantext.WriteFound(s.out, summary, q, s.out.color) // A reader that has gone stops nothing.
	}
	return nil
}

// eventsInExport is the largest page that the API gives.
const eventsInExport = 1000

func auditCommand(a *app) *cobra.Command {
	var limit int
	var export bool
	var search api.AuditSearch
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   "List who did what, newest first",
		Example: "  stepform audit --commit 3f9c2ab\n  stepform audit --since 2026-01-01 --until 2026-03-31 --export > audit.jsonl",
		Args: func(cmd *cobra.Command, args []string) error {
			if err := exclusive(cmd, "export", "limit", "json"); export && err != nil {
				return err
			}
			return takes(0)(cmd, args)
		},
		RunE: a.connected(func(ctx context.Context, s *session, _ []string) error {
			if export {
				return exportAudit(ctx, s, search)
			}
			events, err := pages(limit, func(before string, size int) ([]api.RunEvent, string, error) {
				page, err := search.Page(ctx, s.client, before, size)
				return page.Events, page.Next, err
			})
			return s.resultOf(api.Audit{Events: events}, err, func(v *screen) { writeEvents(v, events) })
		}),
	}
	limitFlag(cmd, &limit)
	cmd.Flags().BoolVar(&export, "export", false, "write every event that matches as JSON Lines")
	cmd.Flags().StringVar(&search.Words, "search", "", "take only events that have all of these `WORDS`")
	cmd.Flags().StringVar(&search.Commit, "commit", "", "take only the events of runs whose commit begins with `ID`")
	cmd.Flags().StringVar(&search.Since, "since", "", "begin with `DATE`: a day in UTC, or a moment in RFC 3339")
	cmd.Flags().StringVar(&search.Until, "until", "", "end with `DATE`, and include it")
	return cmd
}

// exportAudit holds one page at a time, since a trail has no bound.
func exportAudit(ctx context.Context, s *session, search api.AuditSearch) error {
	for before := ""; ; {
		page, err := search.Page(ctx, s.client, before, eventsInExport)
		if err != nil {
			return err
		}
		for _, event := range page.Events {
			if err := encodeJSON(s.out, event, ""); err != nil {
				return fmt.Errorf("writing the export: %w", err)
			}
		}
		if before = page.Next; before == "" {
			return nil
		}
	}
}

func writeEvents(v *screen, events []api.RunEvent) {
	var rows [][]string
	for _, e := range events {
		rows = append(rows, []string{clock(e.Time), safe(e.Actor), safe(e.Channel), safe(e.Action), safe(e.Run), safe(text.Prefix(e.Commit, 8)), safe(e.Stack), shortDigest(e.Digest), safe(e.Detail)})
	}
	v.TableOr("No events.", []string{"TIME", "ACTOR", "BY", "ACTION", "RUN", "COMMIT", "STACK", "PLAN", "DETAIL"}, rows)
}
