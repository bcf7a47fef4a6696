package page

import (
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// Value is a changed attribute: its two sides or, for a text of several lines, the lines that differ.
type Value struct {
	plan.Attribute
	Lines []Line
}

// Line is a line of a text. Class is added, removed, same or gap.
type Line struct{ Class, Text string }

var lineClasses = map[udiff.OpKind]string{udiff.Insert: "added", udiff.Delete: "removed", udiff.Equal: "same"}

// Values returns the entry's attributes, made safe to read.
func (e Entry) Values() []Value {
	values := make([]Value, len(e.attributes))
	for i, a := range e.attributes {
		if strings.HasPrefix(a.Before, plan.TextOpen) || strings.HasPrefix(a.After, plan.TextOpen) {
			values[i].Lines = changedLines(a.Before, a.After)
		}
		a.Path, a.Before, a.After = text.Safe(a.Path), text.Safe(a.Before), text.Safe(a.After)
		values[i].Attribute = a
	}
	return values
}

func changedLines(before, after string) (lines []Line) {
	const context = 3
	before, after = unquote(before), unquote(after)
	// A final line break is worth a line only when it is what changes.
	ended := func(text string) bool { return text == "" || strings.HasSuffix(text, "\n\n") }
	if ended(before) && ended(after) {
		before, after = strings.TrimSuffix(before, "\n"), strings.TrimSuffix(after, "\n")
	}
	diff, err := udiff.ToUnifiedDiff("", "", before, udiff.Lines(before, after), context)
	if err != nil {
		return nil // Both sides are then shown whole.
	}
	for _, hunk := range diff.Hunks {
		if hunk.FromLine > 1 {
			lines = append(lines, Line{"gap", "⋯"})
		}
		for _, line := range hunk.Lines {
			lines = append(lines, Line{lineClasses[line.Kind], text.SafeLines(strings.TrimSuffix(line.Content, "\n"))})
		}
	}
	return lines
}

// unquote returns one side of an attribute as whole lines.
func unquote(side string) string {
	if text, ok := strings.CutPrefix(side, plan.TextOpen); ok {
		return strings.TrimSuffix(text, plan.TextClose) + "\n"
	}
	if side == "" {
		return ""
	}
	return side + "\n"
}
