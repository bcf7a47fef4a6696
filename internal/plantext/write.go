// Package plantext writes a plan for a terminal. What is destroyed comes first,
// and stands out without colour too.
package plantext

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

// Options says how to write a plan. The zero value is plain text.
type Options struct {
	Color bool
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

type look struct {
	sign, verb string
	style      style
}

var looks = map[string]look{
	"delete":  {"-", "DESTROY", danger},
	"replace": {"-/+", "REPLACE", danger},
	"create":  {"+", "create", green},
	"update":  {"~", "update", yellow},
	"invoke":  {"!", "invoke", alert},
	"forget":  {".", "forget", cyan},
	"import":  {"<-", "import", cyan},
	"move":    {"->", "move", cyan},
	"record":  {"=", "record", cyan},
	"read":    {"<=", "read", dim},
}

// maxAligned keeps one long path from pushing every value off the screen.
const maxAligned = 40

// Write shows a plan, and ends with its totals.
func Write(w io.Writer, s plan.Summary, opts Options) error {
	p := printer{Writer: bufio.NewWriter(w), color: opts.Color}
	var lost, kept []plan.Resource
	for _, r := range s.Resources {
		if looks[r.Action].style == danger {
			lost = append(lost, r)
		} else {
			kept = append(kept, r)
		}
	}
	for _, r := range slices.Concat(lost, kept) {
		l, known := looks[r.Action]
		if !known {
			l = look{"?", r.Action, alert}
		}
		p.resource(l, r)
	}
	if len(s.Outputs) > 0 {
		p.line(p.paint(bold, "Outputs:"))
		p.attributes(s.Outputs)
		p.line("")
	}
	if len(s.Drift) > 0 {
		p.line(p.paint(bold, "Changed outside the engine:"))
		for _, r := range s.Drift {
			l := look{"~", "changed", dim}
			if r.Action == "delete" {
				l = look{"-", "gone", dim}
			}
			p.resource(l, r)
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

func (p printer) resource(l look, r plan.Resource) {
	var notes []string
	if r.MovedFrom != "" {
		notes = append(notes, "moved from "+r.MovedFrom)
	}
	if r.Imported && r.Action != "import" {
		notes = append(notes, "imported first")
	}
	if r.Action == plan.ActionRecord {
		notes = append(notes, "only in the state: "+r.Reason)
	} else if r.Action == "forget" {
		notes = append(notes, "leaves the state, and is not destroyed")
	} else if r.Reason != "" {
		notes = append(notes, r.Reason)
	}
	head := p.paint(l.style, fmt.Sprintf("%3s %s %s", l.sign, l.verb, r.Address))
	if len(notes) > 0 {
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
		before, longBefore := textLines(a.Before)
		after, longAfter := textLines(a.After)
		if !longBefore && !longAfter {
			p.line(head + " " + p.paint(normal, value) + note)
			continue
		}
		p.line(head + note)
		for _, e := range compare(before, after) {
			p.line("          " + p.paint(e.style, strings.TrimSuffix(e.sign+" "+strings.ReplaceAll(e.text, "\t", "    "), " ")))
		}
	}
}

// totals repeats what is lost, since a long plan's top has scrolled away by the question.
func (p printer) totals(s plan.Summary, lost []plan.Resource) {
	const maxRepeated = 10
	for _, r := range lost[:min(len(lost), maxRepeated)] {
		p.line(p.paint(danger, "!! "+looks[r.Action].verb+" "+r.Address))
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
