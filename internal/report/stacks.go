package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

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
	_ = view.WritePlan(&text, summary, false) // A Builder never fails.
	return safeLines(text.String())
}

// signs colour a line of a diff.
var signs = map[string]string{"create": "+", "delete": "-", "replace": "-", "update": "!"}

func names(summary plan.Summary) (lines []string) {
	add := func(line string) { lines = append(lines, text.Clip(text.Safe(line), maxText)) }
	for _, r := range summary.Resources {
		line := cmp.Or(signs[r.Action], "#") + " " + view.ActionOf(r.Action).Verb + " " + r.Address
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

// remarks adds what policies and scripts have said, with the stacks that are denied first.
func (v Comment) remarks(p *page, s *Section, stacks []run.Stack) {
	stacks = slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool {
		verdict := s.Policy.Verdict()
		return len(s.Notes) == 0 && verdict.Error == "" && verdict.Denials+verdict.Warnings == 0
	})
	slices.SortStableFunc(stacks, func(a, b run.Stack) int {
		return min(b.Policy.Verdict().Denials, 1) - min(a.Policy.Verdict().Denials, 1)
	})
	p.list(len(stacks), p.room()/2, func(i, room int) string {
		room = share(room, len(stacks)-i)
		block := v.findings(stacks[i], room)
		for _, note := range stacks[i].Notes {
			heading := strings.TrimSuffix("Note on "+code(stacks[i].Name())+" from "+code(note.Script), " from "+code("")) + ":\n\n"
			if left := room - len(block) - len(heading); left > maxText {
				block += heading + fenced("text", safeLines(note.Text), left)
			}
		}
		return block
	}, v.rest("The findings and notes of %s are", s))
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
	failed := s.count(run.Failed, run.Blocked)
	verb := ""
	if !slices.ContainsFunc(s.Stacks, func(s run.Stack) bool { return s.Status == run.Failed || s.Status == run.Blocked && !s.Denied() }) {
		verb = "blocked by policy"
	}
	return fmt.Sprintf("%s %s for %d of %s", what, cmp.Or(verb, "failed"), failed, text.Plural(len(s.Stacks), "stack"))
}
