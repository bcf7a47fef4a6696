package plantext

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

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

// styles colours actions by their tone, and lines by their kind.
var styles = map[string]style{
	"bad": danger, "good": green, "info": cyan, "quiet": dim, Added: green, Removed: red, Gap: dim,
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

// Write writes a whole plan for a terminal or a log: what is destroyed first, and the totals last.
// It leaves out the engine's warnings, whose text may not go to a pull request.
func Write(w io.Writer, s plan.Summary, color bool) error {
	p := printer{Writer: bufio.NewWriter(w), color: color}
	lost, kept := lo.FilterReject(s.Resources, func(r plan.Resource, _ int) bool { return ActionOf(r.Action).Destroys() })
	for _, r := range slices.Concat(lost, kept) {
		sign, verb, s := heading(ActionOf(r.Action))
		p.resource(sign, verb, s, r)
	}
	if len(s.Outputs) > 0 {
		p.line(p.paint(bold, "Outputs:"))
		p.values(values(s.Outputs))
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

// WriteFound writes what a search finds in a plan.
func WriteFound(w io.Writer, s plan.Summary, q Query, color bool) error {
	p := printer{Writer: bufio.NewWriter(w), color: color}
	all, matched := append(Entries(s), WarningEntries(s)...), 0
	for _, e := range all {
		if found, ok := q.Find(e); ok {
			sign, verb, s := heading(e.Action)
			p.entry(sign, verb, s, found)
			matched++
		}
	}
	p.line(p.paint(bold, fmt.Sprintf("%d of %d match.", matched, len(all))))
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
	p.entry(sign, verb, s, Found{Address: r.Address, Notes: notes(r), Values: values(r.Attributes)})
}

func (p printer) entry(sign, verb string, s style, e Found) {
	head := p.paint(s, fmt.Sprintf("%3s %s %s", sign, verb, e.Address))
	if len(e.Notes) > 0 {
		head += " " + p.paint(dim, "("+strings.Join(e.Notes, "; ")+")")
	}
	p.line(head)
	p.values(e.Values)
	p.line("")
}

var marks = map[string]string{Added: "+", Removed: "-"}

func (p printer) values(all []Value) {
	width := 0
	for _, v := range all {
		if n := utf8.RuneCountInString(v.Path); n <= maxAligned {
			width = max(width, n)
		}
	}
	for _, v := range all {
		sign, value, s := p.paint(yellow, "~"), v.Before+" -> "+v.After, normal
		switch {
		case v.Unchanged:
			sign, value, s = " ", v.After, dim
		case v.Before == "":
			sign, value = p.paint(green, "+"), v.After
		case v.After == "":
			sign, value = p.paint(red, "-"), v.Before
		}
		note := ""
		if v.ForcesReplace {
			note = "  " + p.paint(danger, "# forces replacement")
		}
		head := "      " + sign + " " + p.paint(s, fmt.Sprintf("%-*s", width, v.Path)) + " ="
		if v.Lines == nil {
			p.line(head + " " + p.paint(s, value) + note)
			continue
		}
		p.line(head + note)
		for _, line := range v.Lines {
			p.line("          " + p.paint(styles[line.Kind], strings.TrimSuffix(cmp.Or(marks[line.Kind], " ")+" "+untabbed(line.Text), " ")))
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
