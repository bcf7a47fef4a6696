package cli

import (
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/stepform/stepform/internal/text"
)

// safe makes one line of others' text harmless on a terminal.
func safe(message string) string { return text.Safe(message) }

// indented makes a message of several lines harmless, under a heading.
func indented(message string) string {
	lines := strings.Split(text.SafeLines(strings.TrimSpace(message)), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight("  "+line, " ")
	}
	return strings.Join(lines, "\n")
}

func shortCommit(commit string) string { return safe(commit[:min(len(commit), 8)]) }

func shortDigest(digest string) string {
	digest = strings.TrimPrefix(digest, "sha256:")
	return safe(digest[:min(len(digest), 12)])
}

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }

// textWidth returns the columns that text takes.
func textWidth(text string) int { return ansi.StringWidth(text) }

// keepEnd shortens text to width from the left, since a path's end says most.
func keepEnd(text string, width int) string {
	if excess := textWidth(text) - width; excess > 0 {
		return ansi.TruncateLeft(text, excess+1, "…")
	}
	return text
}

// columns aligns rows of cells. Unlike text/tabwriter it measures colour and
// wide characters as a terminal does. A column that is empty throughout is dropped.
func columns(rows [][]string) []string {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], textWidth(cell))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			if widths[i] > 0 {
				line.WriteString(cell + strings.Repeat(" ", widths[i]-textWidth(cell)+2))
			}
		}
		lines[n] = strings.TrimRight(line.String(), " ")
	}
	return lines
}

// Table writes rows under a header, without the columns that no row fills.
func (s *screen) Table(header []string, rows [][]string) {
	top := make([]string, len(header))
	for _, row := range rows {
		for i, cell := range row {
			if cell != "" && top[i] == "" {
				top[i] = s.Paint(toneFaint, header[i])
			}
		}
	}
	s.Linef("%s", strings.Join(columns(append([][]string{top}, rows...)), "\n"))
}

// TableOr writes a table or, when there is no row, a sentence.
func (s *screen) TableOr(empty string, header []string, rows [][]string) {
	if len(rows) == 0 {
		s.Linef("%s", empty)
	} else {
		s.Table(header, rows)
	}
}
