package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

func headline(v *screen, r api.Run) string {
	line := v.Paint(toneStrong, "Run "+safe(r.ID)) + ": " + words(r.Kind)
	if r.Commit != "" {
		line += " of " + shortCommit(r.Commit)
	}
	if !r.Local && r.Repository != "" {
		line += " in " + safe(r.Repository)
	}
	if r.Retries != "" {
		line += " " + v.Paint(toneFaint, "(a retry of run "+safe(r.Retries)+")")
	} else if r.Subject != "" {
		line += " " + v.Paint(toneFaint, "("+safe(r.Subject)+")")
	}
	return line
}

// writeOrigin says who wrote what the run brings, and why.
func writeOrigin(v *screen, r api.Run) {
	line := func(what, title, url string, authors []string, note string) {
		said := strings.TrimSuffix(what+": "+safe(title), ": ")
		if len(authors) > 0 {
			said += ", by " + safe(strings.ReplaceAll(text.List(authors, 5), "github:", "@"))
		}
		v.Linef("%s", strings.TrimSpace(said+note+"  "+v.Paint(toneFaint, safe(url))))
	}
	if pull := r.Pull; pull != nil {
		line("Pull request #"+safe(pull.Number), pull.Title, pull.URL, strings.Fields(pull.Author), "")
	}
	for _, c := range r.Changes {
		switch {
		case c.Number == "" && c.Title == "" && len(c.Authors) == 0:
		case c.Number == "":
			line("Pushed without a pull request", c.Title, c.URL, c.Authors, "")
		case c.Approved:
			line("Pull request #"+safe(c.Number), c.Title, c.URL, c.Authors, ", reviewed")
		default:
			line("Pull request #"+safe(c.Number), c.Title, c.URL, c.Authors, ", not reviewed")
		}
	}
}

var runTones = map[run.Status]tone{run.Succeeded: toneGood, run.Running: toneBusy, run.RunFailed: toneBad}

func runTone(status run.Status) tone { return cmp.Or(runTones[status], toneCaution) }

// conclude prints the plans that nobody has seen, the summary and the next step.
func (f *follower) conclude(ctx context.Context) error {
	var err error
	if f.enough == nil && ctx.Err() == nil {
		err = f.showPlans(ctx, having(f.run, run.AwaitingApproval, run.Planned, run.Drifted, run.Blocked))
	}
	for _, s := range f.run.Stacks {
		// With --yes no plan is printed, and an apply's scripts add their notes after it was.
		if f.shown[planRef(s)] && s.Status != run.Applied && s.Status != run.Failed {
			continue
		} else if s.Policy != nil && (f.shown[planRef(s)] || len(s.Policy.Findings) == 0) {
			s.Policy = nil
		}
		if f.shown[planRef(s)] {
			s.Warnings = plan.Diagnostics{}
		}
		if f.enough == nil && (len(s.Notes) > 0 || s.Policy != nil || s.Warnings.Count() > 0) {
			f.view().Linef("\n%s", f.view().Paint(toneStrong, "── "+safe(s.Path)))
			writeWarnings(f.view(), s.Warnings, f.allWarnings(s))
			writeRemarks(f.view(), s)
		}
	}
	writeSummary(f.globals, f.view(), f.run, f.run.Stacks)
	verdict := lo.Ternary(f.status == exitFailed, f.errs, f.view())
	writeVerdict(f.globals, verdict, f.run, frozenIn(ctx, f.session, f.run))
	return err
}

// showPlans prints the plans that have not been printed yet.
func (f *follower) showPlans(ctx context.Context, stacks []api.Stack) error {
	for _, s := range stacks {
		if !s.Planned || f.shown[planRef(s)] {
			continue
		}
		summary, err := readPlan(ctx, f.session, f.run.ID, s)
		if err != nil {
			return err
		}
		f.shown[planRef(s)] = true
		// Hundreds of warnings would push the plan off the screen before the question.
		summary.Warnings = summary.Warnings.First(plan.MaxRecordedDiagnostics)
		writePlan(f.view(), s, summary, f.allWarnings(s))
	}
	return nil
}

func readPlan(ctx context.Context, s *session, id string, stack api.Stack) (plan.Summary, error) {
	summary, err := s.client.Plan(ctx, id, planRef(stack))
	if err != nil {
		return summary, fmt.Errorf("reading the plan of %s: %w", stack.Path, err)
	}
	return summary, nil
}

func writePlan(v *screen, s api.Stack, summary plan.Summary, moreWarnings string) {
	var about []string
	if s.Digest != "" {
		about = append(about, "plan "+shortDigest(s.Digest))
	}
	if s.Engine != "" {
		about = append(about, safe(s.Engine))
	}
	title := v.Paint(toneStrong, "── "+safe(s.Path))
	if s.Destroy {
		title += " " + v.Paint(toneBad, "DESTROY")
	}
	v.Linef("\n%s\n", strings.TrimSpace(title+"  "+v.Paint(toneFaint, strings.Join(about, ", "))))
	_ = plantext.Write(v, summary, v.color) // A reader that has gone stops nothing.
	writeWarnings(v, summary.Warnings, moreWarnings)
	writeRemarks(v, s)
	if s.Approval == nil {
		return
	}
	for _, caution := range s.Approval.Cautions {
		v.Linef("%s %s", v.Paint(toneCaution, "Caution:"), safe(caution))
	}
	for _, d := range s.Approval.Decisions {
		v.Linef("%s", withDetail(fmt.Sprintf("%s by %s at %s", approval.Decision(d).Verb(), safe(d.Actor), clock(d.Time)), safe(d.Comment)))
	}
	a := s.Approval
	gate := view.Gate{Number: a.Gate, Of: a.Gates, Needed: a.Needed, Name: a.Name, Waiver: a.Waiver}
	if a.Team != "" {
		gate.Teams = []string{a.Team}
	}
	if s.Status == run.AwaitingApproval && !gate.Plain() {
		v.Linef("Needs %s, by %s.", safe(gate.Needs()), clock(a.Expires))
	}
}

// writeRemarks prints what scripts and policies have said of a stack.
func writeRemarks(v *screen, s api.Stack) {
	for _, note := range s.Notes {
		v.Linef("%s\n%s", v.Paint(toneStrong, strings.TrimSuffix("Note from "+safe(note.Script), " from ")+":"), indented(note.Text))
	}
	if s.Policy != nil {
		v.Linef("%s %s.", v.Paint(toneStrong, "Policies:"), s.Policy.Verdict().Tally())
		writeFindings(v, s.Policy.Verdict(), "  ")
	}
}

// manyStacks is the length past which a summary only counts unchanged stacks.
const manyStacks = 20

// writeSummary lists stacks, and then the cause of each failure.
func writeSummary(g *globals, v *screen, r api.Run, stacks []api.Stack) {
	var rows [][]string
	for _, s := range stacks {
		if s.Status == run.Unchanged && len(stacks) > manyStacks {
			continue
		}
		look, about := lookOf(shownStatus(s)), paintedDetail(v, s)
		if s.Error != "" {
			about = ""
		}
		rows = append(rows, []string{v.Paint(look.tone, look.mark) + " " + safe(s.Path), v.Paint(look.tone, words(shownStatus(s))), about})
	}
	if len(rows) > 0 {
		v.Linef("\n%s", strings.Join(columns(rows), "\n"))
	}
	for _, s := range stacks {
		if s.Error == "" {
			continue
		}
		v.Linef("\n%s\n%s", v.Paint(toneBad, safe(s.Path)+" "+words(s.Status)+":"), indented(g.pasteable(s.Error)))
		if s.Status == run.Failed {
			v.Linef("  %s %s", v.Paint(toneFaint, "Log:"), safe(g.suggest("logs", r.ID, s.Path)))
		}
	}
}

// writeVerdict says how the run stands, and what can be done next.
func writeVerdict(g *globals, v *screen, r api.Run, held frozen) {
	state, tone := words(r.Status), runTone(r.Status)
	switch {
	case r.Status == run.Succeeded && r.Kind == run.Publish:
		v.Linef("\nTo see what became of each tag: %s", safe(g.suggest("logs", r.ID)))
		return
	case r.Status == run.Succeeded && len(r.Stacks) == 0 && r.Kind == run.Drift:
		v.Linef("\nNothing to do: no stack has been applied yet, so none can have drifted.")
		return
	case r.Status == run.Succeeded && len(r.Stacks) == 0:
		v.Linef("\nNothing to do: no stack has changed. To plan every stack anyway, use `stepform run --all`.")
		return
	case r.Status == run.Succeeded && r.Kind == run.Unlock:
		v.Linef("\n%s", v.Paint(tone, "Unlocked the state of "+safe(r.Stacks[0].Path)+"."))
		return
	case r.Status == run.Succeeded && r.Kind == run.Migrate:
		v.Linef("\n%s To plan again, use `%s`.", v.Paint(tone, "Migrated the state of "+safe(r.Stacks[0].Path)+"."), g.suggest("run"))
		return
	case r.Frozen:
		state = "is frozen"
	case r.Status == run.Waiting:
		state = "is waiting"
	case r.Status == run.Running:
		state = "is running"
	case exitStatus(r) == exitDrift:
		state, tone = "found drift", toneCaution
	case r.Status != run.Succeeded && r.Status != run.RunFailed && r.Status != run.RunExpired:
		state = "was " + state
	}
	line := v.Paint(tone, "Run "+safe(r.ID)+" "+state)
	if len(r.Stacks) > 0 {
		line += ": " + tally(r.Stacks)
	}
	v.Linef("\n%s.", line)
	if r.Error != "" {
		v.Linef("%s", indented(r.Error))
	}
	freezes := lo.Uniq(lo.Flatten(lo.Values(held)))
	slices.SortFunc(freezes, func(a, b api.RunFreeze) int { return a.Since.Compare(b.Since) })
	for _, freeze := range freezes {
		v.Linef("  %s is %s", v.Paint(toneCaution, safe(freeze.Pattern)), safe("frozen by "+freeze.Actor+": "+freeze.Reason))
		v.Linef("  Lift it:  %s", safe(g.suggest("unfreeze", freeze.Pattern, "--by", freeze.Actor)))
	}
	if next := nextSteps(g, r, held); len(next) > 0 {
		v.Linef("  %s", strings.Join(columns(next), "\n  "))
	}
}

func nextSteps(g *globals, r api.Run, held frozen) [][]string {
	step := func(label string, words ...string) []string { return []string{label, safe(g.suggest(words...))} }
	waiting, drifted := slices.DeleteFunc(having(r, run.AwaitingApproval), held.holds), having(r, run.Drifted)
	stopped := having(r, run.Failed, run.Expired, run.Canceled, run.Rejected)
	switch {
	case len(waiting) > 0:
		denied, others := splitDenied(waiting)
		// With the digests, the command decides these plans and no later or frozen ones.
		pinned := func(verb string, stacks []api.Stack) []string {
			if len(stacks) > 4 && len(held) == 0 {
				return []string{verb, r.ID}
			}
			digests := lo.Map(stacks, func(s api.Stack, _ int) string { return shortDigest(s.Digest) })
			return []string{verb, r.ID, "--digest", strings.Join(slices.Compact(digests), ",")}
		}
		var steps [][]string
		if len(others) > 0 {
			steps = append(steps, step("Approve:", pinned("approve", others)...))
		}
		if len(denied) > 0 {
			steps = append(steps, step("Waive:", append(pinned("waive", denied), "--reason", "TEXT")...))
		}
		return append(steps, step("Reject:", "reject", r.ID))
	case len(held) > 0:
		return [][]string{step("Cancel:", "cancel", r.ID)}
	case r.Frozen:
		return [][]string{step("It waits for a frozen stack of another run:", "freeze")}
	case r.Status == run.Waiting:
		return [][]string{step("It waits for a plan of another run, or one that you have no role on:", "runs", "--open")}
	case r.Error != "":
		return [][]string{step("Log:", "logs", r.ID)}
	case r.Status.Ended() && r.Kind == run.Deploy && slices.ContainsFunc(stopped, worthRetrying):
		return [][]string{step("Plan again:", "retry", r.ID)}
	case r.Status.Ended() && len(drifted) > 0 && len(drifted) <= 4:
		return [][]string{step("Correct it:", append([]string{"run", "--stack"}, paths(drifted)...)...)}
	}
	return nil
}

// worthRetrying is false for a stack whose error asks for another run of it. What was
// refused is then the request, such as its --flow, and a retry would repeat that.
func worthRetrying(s api.Stack) bool {
	return !strings.Contains(s.Error, "`stepform run --stack "+text.ShellQuote(s.Path)+"`")
}
