package report

import (
	"fmt"
	"html"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

// maxText bounds one name or message, so that none can crowd out the rest.
const maxText = 400

// ticks returns a run of backticks that text does not hold.
func ticks(text string, least int) string {
	longest, length := 0, 0
	for _, c := range []byte(text) {
		if length++; c != '`' {
			length = 0
		}
		longest = max(longest, length)
	}
	return strings.Repeat("`", max(least, longest+1))
}

// code shows other people's text. In a code span it can mention nobody, link
// nowhere and open no markup.
func code(s string) string { return codeUpTo(s, maxText) }

func codeUpTo(s string, limit int) string {
	s = text.Clip(text.Safe(s), limit)
	if s == "" || strings.ContainsAny(s[:1]+s[len(s)-1:], "` ") {
		s = " " + s + " "
	}
	fence := ticks(s, 1)
	return fence + s + fence
}

// Parsers disagree on whether a bar after two backslashes ends a cell.
var bars = strings.NewReplacer(`\|`, `\\x7c`, `|`, `\|`)

func row(cells ...string) string {
	for i, cell := range cells {
		cells[i] = bars.Replace(cell)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

// htmlCode is code for the inside of an HTML element.
func htmlCode(s string) string {
	return "<code>" + strings.ReplaceAll(html.EscapeString(text.Clip(text.Safe(s), maxText)), "`", "&#96;") + "</code>"
}

func link(label, address string) string {
	if address == "" {
		return label
	}
	return "[" + label + "](" + address + ")"
}

// fenced shows as many whole lines as fit in room, and says how many do not.
func fenced(language string, lines []string, room int) string {
	const note = len("… and 1000000 more lines\n")
	var body strings.Builder
	fence := "```"
	for i, line := range lines {
		wider := ticks(line, len(fence))
		if body.Len()+len(line)+2*len(wider)+len(language)+note+4 > room {
			fmt.Fprintf(&body, "… and %s\n", text.Plural(len(lines)-i, "more line"))
			break
		}
		fence = wider
		body.WriteString(line + "\n")
	}
	return fence + language + "\n" + body.String() + fence + "\n\n"
}

func safeLines(s string) (lines []string) {
	for line := range strings.Lines(text.SafeLines(strings.TrimSpace(s))) {
		lines = append(lines, text.Clip(strings.TrimSuffix(line, "\n"), maxText))
	}
	return lines
}

// page takes only whole blocks, so markup is never cut open. It counts bytes,
// of which a text never has fewer than characters.
type page struct {
	strings.Builder
	limit int
}

func (p *page) room() int { return p.limit - p.Len() }

func (p *page) add(block string) bool {
	fits := len(block) <= p.room()
	if fits {
		p.WriteString(block)
	}
	return fits
}

// list adds n blocks within room, or as many as fit and then rest(how many do not).
func (p *page) list(n, room int, block func(i, room int) string, rest func(n int) string) {
	end := p.Len() + min(room, p.room()) - len(rest(n))
	for i := range n {
		if next := block(i, end-p.Len()); p.Len()+len(next) > end || !p.add(next) {
			p.add(rest(n - i))
			return
		}
	}
}
