package view

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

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
	var lost, kept []plan.Resource
	for _, r := range s.Resources {
		if ActionOf(r.Action).Destroys() {
			lost = append(lost, r)
		} else {
			kept = append(kept, r)
		}
	}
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
	if err := p.Flush(); err != nil {
		return fmt.Errorf("write the plan: %w", err)
	}
	return nil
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
