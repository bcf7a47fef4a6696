package view

import (
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"

	"github.com/stepform/stepform/internal/plan"
)

// contextLines is how many unchanged lines are shown on each side of a change.
const contextLines = 2

// DiffLine is a line of a text. Class is added, removed, same or gap.
type DiffLine struct{ Class, Text string }

// textLines splits one side of an attribute, and reports whether it is a text of several lines.
func textLines(side string) ([]string, bool) {
	if side == "" {
		return nil, false
	}
	text, ok := strings.CutPrefix(side, plan.TextOpen)
	if !ok {
		return []string{side}, false
	}
	return strings.Split(strings.TrimSuffix(text, plan.TextClose), "\n"), true
}

// DiffLines lists the lines of an attribute that differ, amid a few that do
// not. It reports whether either side is a text of several lines.
func DiffLines(a plan.Attribute) (diff []DiffLine, multiline bool) {
	before, longBefore := textLines(a.Before)
	after, longAfter := textLines(a.After)
	if !longBefore && !longAfter {
		return nil, false
	}
	// A final line break is worth a line only when it is what changes.
	ended := func(lines []string) bool { return len(lines) == 0 || lines[len(lines)-1] == "" }
	if ended(before) && ended(after) {
		before, after = before[:max(0, len(before)-1)], after[:max(0, len(after)-1)]
	}
	add := func(class string, lines []string) {
		for _, line := range lines {
			diff = append(diff, DiffLine{class, line})
		}
	}
	unchanged := func(lines []string, head, tail int) {
		if hidden := len(lines) - head - tail; hidden > 1 {
			add("same", lines[:head])
			add("gap", []string{fmt.Sprintf("(%d unchanged lines)", hidden)})
			lines = lines[len(lines)-tail:]
		}
		add("same", lines)
	}
	at, head := 0, 0
	for _, d := range lcs.DiffLines(before, after) {
		unchanged(before[at:d.Start], head, contextLines)
		add("removed", before[d.Start:d.End])
		add("added", after[d.ReplStart:d.ReplEnd])
		at, head = d.End, contextLines
	}
	unchanged(before[at:], head, 0)
	return diff, true
}
