package plantext

import (
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"

	"github.com/stepform/stepform/internal/plan"
)

// context is how many unchanged lines are shown on each side of a change.
const context = 2

type edit struct {
	sign, text string
	style      style
}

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

// compare lists the lines that differ, amid a few that do not.
func compare(before, after []string) []edit {
	// A final line break is worth a line only when it is what changes.
	ended := func(lines []string) bool { return len(lines) == 0 || lines[len(lines)-1] == "" }
	if ended(before) && ended(after) {
		before, after = before[:max(0, len(before)-1)], after[:max(0, len(after)-1)]
	}
	var edits []edit
	add := func(sign string, s style, lines []string) {
		for _, line := range lines {
			edits = append(edits, edit{sign, line, s})
		}
	}
	unchanged := func(lines []string, head, tail int) {
		if hidden := len(lines) - head - tail; hidden > 1 {
			add(" ", normal, lines[:head])
			add(" ", dim, []string{fmt.Sprintf("(%d unchanged lines)", hidden)})
			lines = lines[len(lines)-tail:]
		}
		add(" ", normal, lines)
	}
	at, head := 0, 0
	for _, d := range lcs.DiffLines(before, after) {
		unchanged(before[at:d.Start], head, context)
		add("-", red, before[d.Start:d.End])
		add("+", green, after[d.ReplStart:d.ReplEnd])
		at, head = d.End, context
	}
	unchanged(before[at:], head, 0)
	return edits
}
