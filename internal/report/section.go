package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

const (
	// fairBlock is the room that one stack's block gets, however many others wait.
	fairBlock = 2000
	// maxListed bounds a list within one line.
	maxListed = 3
)

func (v Comment) preview(p *page) {
	s, title := v.Preview, v.Title()
	about := "Commit " + commit(v.Record.Pull.Head)
	if s.Run.Base != "" {
		about += ", merged into " + code(v.Record.Pull.Branch) + " at " + commit(s.Run.Base)
	}
	p.add("### " + title + "\n\n" + about + ". " + v.runLink(s.Run.ID) + "\n\n")
	if s.Status != run.Succeeded && !s.Waived() && s.Totals() != (plan.Counts{}) {
		p.add("So far: " + s.Totals().String() + ".\n\n")
	}
	stacks := v.table(p, s, "Why", because)
	for _, warning := range text.First(s.Run.Warnings, maxListed) {
		p.add("Warning: " + code(warning) + "\n\n")
	}
	stacks = slices.DeleteFunc(stacks, func(s run.Stack) bool { return !view.Facts(s).Changes })
	p.list(len(stacks), p.room(), func(i, room int) string {
		return v.changes(stacks[i], share(room, len(stacks)-i))
	}, v.rest("The changes of %s are", s))
}

func (v Comment) deploy(p *page) {
	s, title := v.Deploy, "Deploying"
	switch failed := s.count(run.Failed, run.Blocked); {
	case s.Status == run.Waiting && slices.ContainsFunc(s.Stacks, run.Stack.AwaitsWaiver):
		title = "Deploy is denied by policy, and waits for a waiver"
	case s.Status == run.Waiting && s.onlyFrozen():
		title = "Deploy is frozen"
	case s.Status == run.Waiting:
		title = "Deploy is waiting for approval"
	case !s.Status.Ended():
	case failed > 0:
		title = s.failure("Deploy")
	case s.Status != run.Succeeded:
		title = "Deploy " + string(s.Status)
	case s.NoChanges():
		title = "Deployed, with nothing to apply"
	default:
		title = "Deployed: " + text.Plural(s.count(run.Applied), "stack") + " applied"
	}
	about := ""
	if s.Run.Commit != "" {
		about = "Commit " + commit(s.Run.Commit) + ". "
	}
	p.add("### " + title + "\n\n" + about + v.runLink(s.Run.ID) + "\n\n")
	v.cautions(p, s)
	v.table(p, s, "Approval", approval)
}

// cautions come before all else, so that only the forge's limit can leave one out.
func (v Comment) cautions(p *page, s *Section) {
	waiting := slices.DeleteFunc(slices.Clone(s.Stacks), func(s run.Stack) bool { return s.Status != run.AwaitingApproval })
	slices.SortFunc(waiting, inOrder)
	cautions := view.GroupCautions(waiting, func(s run.Stack) (string, []string) { return code(s.Name()), s.Gate.Cautions })
	p.list(len(cautions), p.room()-fairBlock, func(i, _ int) string {
		return "Caution for " + cautions[i].Where() + ": " + codeUpTo(cautions[i].Text, view.MaxCaution) + "\n\n"
	}, func(n int) string {
		return "Before you approve, read " + text.Plural(n, "more caution") + " in " + link("the run", v.RunURL(s.Run.ID)) + ".\n\n"
	})
}

func inOrder(a, b run.Stack) int { return cmp.Or(view.ByRisk(a, b), cmp.Compare(a.Name(), b.Name())) }

func commit(id string) string { return code(text.Prefix(id, 12)) }

func (v Comment) runLink(id string) string { return link("Run "+id, v.RunURL(id)) + "." }

func (v Comment) planURL(s run.Stack) string {
	if v.URL == "" || s.Plan == nil {
		return ""
	}
	return view.PlanURL(v.URL, s.Run, s.Name())
}

func (v Comment) rest(format string, s *Section) func(int) string {
	return func(n int) string {
		return "\n" + fmt.Sprintf(format, text.Plural(n, "more stack")) + " in " + link("the run", v.RunURL(s.Run.ID)) + ".\n\n"
	}
}

// share is one of n blocks' part of the room.
func share(room, n int) int { return min(room, max(room/n, fairBlock)) }

// table adds a section's stacks and what went wrong, and returns the stacks in the order shown.
func (v Comment) table(p *page, s *Section, heading string, last func(run.Stack) string) []run.Stack {
	if s.Run.Error != "" {
		// A run's own error is the checkout's or the pipeline's, and quotes no plan.
		p.add(fenced("text", safeLines(s.Run.Error), min(p.room()/2, fairBlock)))
	}
	stacks := slices.SortedFunc(slices.Values(s.Stacks), inOrder)
	if len(stacks) == 0 || !p.add(row("Stack", "Result", heading)+"|---|---|---|\n") {
		return nil
	}
	p.list(len(stacks), p.room()*2/3, func(i, _ int) string {
		return row(link(code(stacks[i].Name()), v.planURL(stacks[i])), result(stacks[i], s.Frozen[stacks[i].Ref]), last(stacks[i]))
	}, v.rest("See %s", s))
	p.add("\n")
	troubled := slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool { return !view.Explained(s) || s.Denied() })
	p.list(len(troubled), p.room()*2/3, func(i, room int) string {
		return v.trouble(troubled[i], share(room, len(troubled)-i))
	}, v.rest("The errors of %s are", s))
	v.remarks(p, s, stacks)
	return stacks
}

// trouble quotes no engine, provider or script unless the operator says so, since they can cite values.
func (v Comment) trouble(s run.Stack, room int) string {
	first, more := view.Problem(s, false), ""
	if v.FullDiff || v.ErrorText {
		first, more, _ = strings.Cut(strings.TrimSpace(s.Detail), "\n")
	}
	block := code(s.Name()) + " " + string(s.Status) + ": " + codeUpTo(first, view.MaxCaution)
	if v.URL != "" && len(s.Jobs) > 0 && s.Status != run.Blocked {
		block += " " + link("Log", view.LogURL(v.URL, s.Run, s.Name()))
	}
	if block += "\n\n"; more != "" {
		block += fenced("text", safeLines(more), room-len(block))
	}
	return block
}

func result(s run.Stack, frozen bool) string {
	var parts []string
	switch {
	case frozen && run.AwaitsApply(s):
		parts = append(parts, run.Frozen)
	case s.Status == run.Unchanged:
		parts = append(parts, "no changes")
	case s.Kind == run.Preview && s.Gate.Waived() != nil:
		parts = append(parts, "denial waived")
	case s.Status == run.Failed || s.Status == run.Blocked:
		parts = append(parts, "**"+string(s.Status)+"**")
	case s.Status != run.Planned || view.Facts(s).Counts == plan.Counts{}:
		parts = append(parts, strings.ReplaceAll(string(s.Status), "_", " "))
	}
	if counts := view.Facts(s).Counts; counts.Destroy > 0 {
		parts = append(parts, "**"+counts.String()+"**")
	} else if counts != (plan.Counts{}) {
		parts = append(parts, counts.String())
	}
	return strings.Join(parts, ": ")
}

// some lists the first of several names, of which there are unlisted more.
func some(names []string, unlisted int) string {
	shown := lo.Map(text.First(names, maxListed), func(name string, _ int) string { return code(name) })
	return strings.TrimSpace(strings.Join(shown, ", ") + " " + text.More(len(names)-len(shown)+unlisted))
}

func because(s run.Stack) string {
	switch {
	case s.Removed:
		return "the stack is removed"
	case s.MovedFrom != "":
		return "moved from " + code(s.MovedFrom)
	case len(s.Because) == 0:
		return "what it reads has changed"
	}
	return some(s.Because, s.MoreBecause)
}

func approval(s run.Stack) string {
	if s.Gate == nil {
		return ""
	}
	var parts []string
	if s.Gate.Reviewed != "" {
		parts = append(parts, "reviewed in the pull request")
	}
	if waiver := s.Gate.Waived(); waiver != nil {
		parts = append(parts, "denial waived by "+code(waiver.Actor))
	}
	if approvers := s.Gate.Approvers(); len(approvers) > 0 {
		parts = append(parts, "approved by "+some(approvers, 0))
	}
	for _, decision := range s.Gate.Decisions {
		if !decision.Approve {
			parts = append(parts, "rejected by "+code(decision.Actor))
		}
	}
	if s.Status == run.AwaitingApproval {
		gate := view.GateOf(s.Gate)
		if len(gate.Teams) > 0 {
			gate.Teams = []string{some(gate.Teams, 0)}
		}
		if gate.Name != "" {
			gate.Name = code(gate.Name)
		}
		parts = append(parts, "waits for "+gate.Needs())
	} else if s.Gate.Needed == 0 && len(parts) == 0 {
		return "none needed"
	}
	return strings.Join(parts, "; ")
}

// changes is one stack's folded list of addresses.
func (v Comment) changes(s run.Stack, room int) string {
	totals := view.Facts(s).Counts.String()
	opening, closing := "#### "+code(s.Name())+": "+totals+"\n\n", ""
	if v.Style.HTML {
		opening, closing = "<details><summary>"+htmlCode(s.Name())+": "+totals+"</summary>\n\n", "</details>\n\n"
	}
	if address := v.planURL(s); address != "" {
		closing = link("Full plan", address) + "\n\n" + closing
	}
	lines := []string{"The plan can no longer be read."}
	if summary, ok := v.Summary(s); ok && v.FullDiff {
		lines = values(summary)
	} else if ok {
		lines = names(summary)
	}
	return opening + fenced("diff", lines, room-len(opening)-len(closing)) + closing
}

func values(summary plan.Summary) []string {
	var text strings.Builder
	_ = plantext.Write(&text, summary, false) // A Builder never fails.
	return safeLines(text.String())
}

// signs colour a line of a diff.
var signs = map[string]string{"create": "+", "delete": "-", "replace": "-", "update": "!"}

func names(summary plan.Summary) (lines []string) {
	add := func(line string) { lines = append(lines, text.Clip(text.Safe(line), maxText)) }
	for _, r := range summary.Resources {
		line := cmp.Or(signs[r.Action], "#") + " " + plantext.ActionOf(r.Action).Verb + " " + r.Address
		if r.MovedFrom != "" {
			line += ", moved from " + r.MovedFrom
		}
		if r.Imported && r.Action != "import" {
			line += ", imported"
		}
		add(line)
		if r.Action == plan.ActionRecord {
			add("    only in the state: " + r.Reason)
		}
		// Every attribute of a new or destroyed resource changes, which says nothing.
		if len(r.Attributes) > 0 && r.Action != "create" && r.Action != "delete" {
			add("    " + attributeNames(r.Attributes))
		}
	}
	if len(summary.Outputs) > 0 {
		add("! outputs")
		add("    " + attributeNames(summary.Outputs))
	}
	for _, unusual := range summary.Unusual {
		add("# " + unusual)
	}
	return lines
}

// attributeNames puts those that force a replacement first.
func attributeNames(attributes []plan.Attribute) string {
	name := func(a plan.Attribute, _ int) string { return a.Name() }
	forcing := lo.UniqMap(lo.Filter(attributes, func(a plan.Attribute, _ int) bool { return a.ForcesReplace }), name)
	others := lo.Without(lo.UniqMap(attributes, name), forcing...)
	for i := range forcing {
		forcing[i] += " (forces replacement)"
	}
	return strings.Join(append(forcing, others...), ", ")
}

// remarks adds what the engine, policies and scripts have said, with the stacks that are denied first.
func (v Comment) remarks(p *page, s *Section, stacks []run.Stack) {
	stacks = slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool {
		verdict := s.Policy.Verdict()
		return len(s.Notes) == 0 && verdict.Error == "" && verdict.Denials+verdict.Warnings+view.Warnings(s).Count() == 0
	})
	slices.SortStableFunc(stacks, func(a, b run.Stack) int {
		return min(b.Policy.Verdict().Denials, 1) - min(a.Policy.Verdict().Denials, 1)
	})
	p.list(len(stacks), p.room()/2, func(i, room int) string {
		room = share(room, len(stacks)-i)
		block := v.warnings(stacks[i])
		block = v.findings(stacks[i], room-len(block)) + block
		for _, note := range stacks[i].Notes {
			heading := strings.TrimSuffix("Note on "+code(stacks[i].Name())+" from "+code(note.Script), " from "+code("")) + ":\n\n"
			if left := room - len(block) - len(heading); left > maxText {
				block += heading + fenced("text", safeLines(note.Text), left)
			}
		}
		return block
	}, v.rest("The findings and notes of %s are", s))
}

// warnings never has their text, which can cite values.
func (v Comment) warnings(s run.Stack) string {
	warnings := view.Warnings(s)
	if warnings.Count() == 0 {
		return ""
	}
	line := code(s.Name()) + " has " + link(warnings.Tally(), v.planURL(s))
	if places := view.WarnedAt(warnings); len(places) > 0 {
		line += ": see " + some(places, 0)
	}
	return line + ".\n\n"
}

func (v Comment) findings(s run.Stack, room int) string {
	verdict := s.Policy.Verdict()
	block := "Policies on " + code(s.Name()) + ": " + verdict.Tally() + "."
	if verdict.Error != "" {
		return block + "\n\n" + fenced("text", safeLines(verdict.Error), room-len(block)-2)
	} else if verdict.Denials+verdict.Warnings == 0 {
		return ""
	}
	if waiver := s.Gate.Waived(); waiver != nil {
		block += " Waived by " + code(waiver.Actor) + ": " + code(waiver.Comment)
	} else if s.Kind == run.Preview && len(s.Policy.Waivers) > 0 {
		block += " Someone in " + some(s.Policy.Waivers, 0) + " can waive this on " + link("the plan's page", v.planURL(s)) + ", or with `stepform waive`."
	}
	if s.Kind == run.Preview && len(s.Policy.Waivers) > 0 {
		block += " After a merge, its deploy waits for a waiver of its own."
	}
	block += "\n\n"
	listed := 0
	for _, f := range verdict.Findings {
		line := "- **" + string(f.Level) + "** " + code(f.Text(v.FullDiff)) + " (" + code(f.Origin()) + ")\n"
		if len(block)+len(line)+len("- and 1000000 more findings\n\n") > room {
			break
		}
		block, listed = block+line, listed+1
	}
	if more := verdict.Unlisted(listed); more > 0 {
		block += "- and " + text.Plural(more, "more finding") + "\n"
	}
	return block + "\n"
}

// Waived reports whether a preview has failed for nothing but denials that are now waived.
func (s *Section) Waived() bool {
	rest := slices.DeleteFunc(slices.Clone(s.Stacks), func(s run.Stack) bool { return s.Status == run.Blocked && s.Gate.Waived() != nil })
	return s.Status == run.RunFailed && len(rest) < len(s.Stacks) && s.Run.Outcome(rest) == run.Succeeded
}

// failure words the stacks that failed or are blocked, out of all.
func (s *Section) failure(what string) string {
	verb := "blocked by policy"
	if slices.ContainsFunc(s.Stacks, func(s run.Stack) bool { return s.Status == run.Failed || s.Status == run.Blocked && !s.Denied() }) {
		verb = "failed"
	}
	return fmt.Sprintf("%s %s for %d of %s", what, verb, s.count(run.Failed, run.Blocked), text.Plural(len(s.Stacks), "stack"))
}
