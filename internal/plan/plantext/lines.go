package plantext

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// The kinds of a Line. A Gap stands for lines that are folded away.
const (
	Added   = "added"
	Removed = "removed"
	Same    = "same"
	Gap     = "gap"
)

// Line is a line of a text.
type Line struct {
	Kind, Text string
	// Continued is true for a later piece of a line that is too long for one page.
	Continued bool
}

// Value is an attribute as it is shown: its two sides or, for a text of several lines, Lines.
type Value struct {
	plan.Attribute
	Lines []Line
}

// values shows each text's changes, amid a few lines that stay.
func values(attributes []plan.Attribute) []Value {
	all := make([]Value, len(attributes))
	for i, a := range attributes {
		all[i] = Value{a, fold(allLines(a), func(line Line) bool { return line.Kind != Same || a.Unchanged })}
	}
	return all
}

// allLines compares the sides of an attribute. It returns nil if neither has several lines.
func allLines(a plan.Attribute) (lines []Line) {
	if !strings.HasPrefix(a.Before, plan.TextOpen) && !strings.HasPrefix(a.After, plan.TextOpen) {
		return nil
	}
	before, wasText := split(a.Before)
	after, isText := split(a.After)
	// A final line break is worth a line only when it is what changes.
	if (!wasText || before[len(before)-1] == "") && (!isText || after[len(after)-1] == "") {
		before, after = unended(before), unended(after)
	}
	hunks := []text.Hunk{{End: len(before), NewEnd: len(after)}}
	if wasText && isText {
		hunks = text.Diff(before, after)
	}
	add := func(kind string, texts []string) {
		for _, text := range texts {
			lines = append(lines, Line{Kind: kind, Text: text})
		}
	}
	at := 0
	for _, h := range hunks {
		removed, added := before[h.Start:h.End], after[h.NewStart:h.NewEnd]
		if wasText && isText {
			removed, added = toldApart(removed, added), toldApart(added, removed)
		}
		add(Same, before[at:h.Start])
		add(Removed, removed)
		add(Added, added)
		at = h.End
	}
	add(Same, before[at:])
	return lines
}

// split returns the lines of one side. A side that is no text, or an empty one, is as it is written.
func split(side string) (lines []string, isText bool) {
	if enclosed, ok := strings.CutPrefix(side, plan.TextOpen); ok {
		return strings.Split(strings.TrimSuffix(enclosed, plan.TextClose), "\n"), true
	} else if unquoted, err := strconv.Unquote(side); err == nil && unquoted != "" {
		return strings.Split(unquoted, "\n"), true
	} else if side == "" {
		return nil, false
	}
	return []string{side}, false
}

func unended(lines []string) []string {
	if n := len(lines); n > 0 && lines[n-1] == "" {
		return lines[:n-1]
	}
	return lines
}

func untabbed(line string) string { return strings.ReplaceAll(line, "\t", "    ") }

// toldApart quotes the lines that would look just like one of the others, as when a tab becomes spaces.
func toldApart(lines, others []string) []string {
	if len(lines) == 0 || len(others) == 0 {
		return lines
	}
	look := func(line string) string { return text.Safe(strings.Join(strings.Fields(line), " ")) + indent(line) }
	taken := make(map[string]bool, len(others))
	for _, line := range others {
		taken[look(line)] = true
	}
	lines = slices.Clone(lines)
	for i, line := range lines {
		if taken[look(line)] {
			lines[i] = strconv.Quote(line)
		}
	}
	return lines
}

// indent returns the blanks that a reader sees ahead of a line.
func indent(line string) string {
	line = strings.TrimRight(untabbed(line), " ")
	return line[:len(line)-len(strings.TrimLeft(line, " "))]
}

// contextLines is how many lines are shown on each side of one that is wanted.
const contextLines = 2

// fold keeps the lines that are wanted and those near them, and counts the rest.
func fold(lines []Line, wanted func(Line) bool) (kept []Line) {
	near := make([]bool, len(lines))
	for i, line := range lines {
		if wanted(line) {
			for j := max(0, i-contextLines); j <= min(len(lines)-1, i+contextLines); j++ {
				near[j] = true
			}
		}
	}
	for i := 0; i < len(lines); {
		end, changed := i, 0
		for ; end < len(lines) && !near[end]; end++ {
			if lines[end].Kind != Same {
				changed++
			}
		}
		switch {
		case end-i <= 1:
			kept, end = append(kept, lines[i]), i+1
		case changed == 0:
			kept = append(kept, Line{Kind: Gap, Text: fmt.Sprintf("(%d unchanged lines)", end-i)})
		default:
			kept = append(kept, Line{Kind: Gap, Text: fmt.Sprintf("(%d lines that do not match, %d of them changed)", end-i, changed)})
		}
		i = end
	}
	return kept
}
