package view

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff/lcs"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// Action is a way in which something changes, as people are shown it.
type Action struct {
	// Name is the plan's word for it, and Verb ours.
	Name, Verb string
	// Sign is for pages, and ASCII for terminals.
	Sign, ASCII string
	Tone        string
	// Rank orders a diff.
	Rank int
}

// The entry without a name stands for any unknown action.
var actions = []Action{
	{Name: "delete", Verb: "destroy", Sign: "−", ASCII: "-", Tone: "bad"},
	{Name: "replace", Verb: "replace", Sign: "±", ASCII: "-/+", Tone: "bad"},
	{Sign: "?", ASCII: "?", Tone: "warn"},
	{Name: "invoke", Verb: "invoke", Sign: "!", ASCII: "!", Tone: "warn"},
	{Name: "forget", Verb: "forget", Sign: "·", ASCII: ".", Tone: "info"},
	{Name: "update", Verb: "update", Sign: "~", ASCII: "~", Tone: "warn"},
	{Name: "create", Verb: "create", Sign: "+", ASCII: "+", Tone: "good"},
	{Name: "import", Verb: "import", Sign: "←", ASCII: "<-", Tone: "info"},
	{Name: "move", Verb: "move", Sign: "→", ASCII: "->", Tone: "info"},
	{Name: plan.ActionRecord, Verb: "record", Sign: "≡", ASCII: "=", Tone: "info"},
	{Name: "read", Verb: "read", Sign: "=", ASCII: "<=", Tone: "quiet"},
	{Name: "output", Verb: "output", Sign: "»", ASCII: "?", Tone: "info"},
	{Name: "drift", Verb: "drift", Sign: "≠", ASCII: "?", Tone: "quiet"},
}

// ActionOf returns the action with that name, known or not.
func ActionOf(name string) Action {
	rank := slices.IndexFunc(actions, func(a Action) bool { return a.Name == name })
	if rank < 0 {
		unknown := ActionOf("")
		unknown.Name, unknown.Verb = name, name
		return unknown
	}
	action := actions[rank]
	action.Rank = rank
	return action
}

// Destroys reports whether the action loses a resource.
func (a Action) Destroys() bool { return a.Name == "delete" || a.Name == "replace" }

// Notes says what a resource's action leaves out.
func Notes(r plan.Resource) (notes []string) {
	if r.MovedFrom != "" {
		notes = append(notes, "moved from "+r.MovedFrom)
	}
	if r.Imported && r.Action != "import" {
		notes = append(notes, "imported first")
	}
	switch {
	case r.Action == plan.ActionRecord:
		notes = append(notes, "only in the state: "+r.Reason)
	case r.Action == "forget":
		notes = append(notes, "leaves the state, and is not destroyed")
	case r.Reason != "":
		notes = append(notes, r.Reason)
	}
	return notes
}

// style is an ANSI graphic rendition. The basic colours follow the terminal's theme.
type style string

const (
	normal style = ""
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
	danger style = "1;31"
	alert  style = "1;35"
)

// styles colours actions by their tone, and lines by their class.
var styles = map[string]style{
	"bad": danger, "good": green, "info": cyan, "quiet": dim, "added": green, "removed": red, "gap": dim,
}

// heading words an action. One that destroys stands out without colour too.
func heading(a Action) (sign, verb string, s style) {
	switch {
	case a.Destroys():
		a.Verb = strings.ToUpper(a.Verb)
	case a.Name == "update":
		return a.ASCII, a.Verb, yellow
	}
	return a.ASCII, a.Verb, cmp.Or(styles[a.Tone], alert)
}

// maxAligned keeps one long path from pushing every value off the screen.
const maxAligned = 40

// WritePlan writes a plan for a terminal: what is destroyed first, and the totals last.
func WritePlan(w io.Writer, s plan.Summary, color bool) error {
	p := printer{Writer: bufio.NewWriter(w), color: color}
	lost, kept := lo.FilterReject(s.Resources, func(r plan.Resource, _ int) bool { return ActionOf(r.Action).Destroys() })
	for _, r := range slices.Concat(lost, kept) {
		sign, verb, s := heading(ActionOf(r.Action))
		p.resource(sign, verb, s, r)
	}
	if len(s.Outputs) > 0 {
		p.line(p.paint(bold, "Outputs:"))
		p.attributes(s.Outputs)
		p.line("")
	}
	if len(s.Drift) > 0 {
		p.line(p.paint(bold, "Changed outside the engine:"))
		for _, r := range s.Drift {
			if r.Action == "delete" {
				p.resource("-", "gone", dim, r)
			} else {
				p.resource("~", "changed", dim, r)
			}
		}
	}
	p.totals(s, lost)
	return p.Flush()
}

// printer leaves errors to Flush. All text from a plan goes through paint.
type printer struct {
	*bufio.Writer
	color bool
}

func (p printer) line(text string) { _, _ = p.WriteString(text + "\n") }

func (p printer) paint(s style, message string) string {
	if !p.color || s == normal {
		return text.Safe(message)
	}
	return "\x1b[" + string(s) + "m" + text.Safe(message) + "\x1b[0m"
}

func (p printer) resource(sign, verb string, s style, r plan.Resource) {
	head := p.paint(s, fmt.Sprintf("%3s %s %s", sign, verb, r.Address))
	if notes := Notes(r); len(notes) > 0 {
		head += " " + p.paint(dim, "("+strings.Join(notes, "; ")+")")
	}
	p.line(head)
	p.attributes(r.Attributes)
	p.line("")
}

func (p printer) attributes(attributes []plan.Attribute) {
	width := 0
	for _, a := range attributes {
		if n := utf8.RuneCountInString(a.Path); n <= maxAligned {
			width = max(width, n)
		}
	}
	for _, a := range attributes {
		sign, value := p.paint(yellow, "~"), a.Before+" -> "+a.After
		switch {
		case a.Before == "":
			sign, value = p.paint(green, "+"), a.After
		case a.After == "":
			sign, value = p.paint(red, "-"), a.Before
		}
		note := ""
		if a.ForcesReplace {
			note = "  " + p.paint(danger, "# forces replacement")
		}
		head := "      " + sign + " " + p.paint(normal, fmt.Sprintf("%-*s", width, a.Path)) + " ="
		lines, multiline := DiffLines(a)
		if !multiline {
			p.line(head + " " + p.paint(normal, value) + note)
			continue
		}
		p.line(head + note)
		for _, line := range lines {
			mark := cmp.Or(map[string]string{"added": "+", "removed": "-"}[line.Class], " ")
			p.line("          " + p.paint(styles[line.Class], strings.TrimSuffix(mark+" "+strings.ReplaceAll(line.Text, "\t", "    "), " ")))
		}
	}
}

// totals repeats what is lost, since a long plan's top has scrolled away by the question.
func (p printer) totals(s plan.Summary, lost []plan.Resource) {
	const maxRepeated = 10
	for _, r := range text.First(lost, maxRepeated) {
		p.line(p.paint(danger, "!! "+strings.ToUpper(ActionOf(r.Action).Verb)+" "+r.Address))
	}
	if more := len(lost) - maxRepeated; more > 0 {
		p.line(p.paint(danger, fmt.Sprintf("!! and %d more, listed above", more)))
	}
	for _, what := range s.Unusual {
		p.line(p.paint(alert, "!! Needs a person: "+what))
	}
	if s.Hidden != "" && s.Changes {
		p.line(s.Hidden)
	}
	var total string
	switch {
	case s.Counts != plan.Counts{}:
		total = "Plan: " + s.Counts.String() + "."
	case s.Changes:
		total = "Plan: no counted changes, but applying it may have effects."
	}
	p.line(p.paint(bold, cmp.Or(total, "No changes.")))
}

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
