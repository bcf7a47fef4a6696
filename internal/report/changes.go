package report

import (
	"cmp"
	"slices"
	"strings"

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
	var forcing, others []string
	for _, a := range attributes {
		if a.ForcesReplace && !slices.Contains(forcing, a.Name()) {
			forcing = append(forcing, a.Name())
		}
	}
	for _, a := range attributes {
		if !slices.Contains(forcing, a.Name()) && !slices.Contains(others, a.Name()) {
			others = append(others, a.Name())
		}
	}
	for i := range forcing {
		forcing[i] += " (forces replacement)"
	}
	return strings.Join(append(forcing, others...), ", ")
}
