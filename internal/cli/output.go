package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/charmbracelet/x/ansi"
	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/text"
)

// output is what a command prints, and its exit status.
type output struct {
	out, errs *screen
	json      bool
	// document is printed at the end under --json, even after an error.
	document any
	// printed is true when a command has written its document itself.
	printed bool
	status  int
}

func (o *output) finish(cmd *cobra.Command, err error) int {
	if err != nil {
		o.status = exitFailed
		o.errs.Linef("%s %s", o.errs.Paint(toneBad, "stepform:"), text.SafeLines(strings.TrimSpace(err.Error())))
		if _, ok := errors.AsType[usageError](err); ok {
			o.errs.Linef("See `%s --help`.", cmd.CommandPath())
		}
		switch document := o.document.(type) {
		case nil:
			o.document = failure{Error: err.Error()}
		case api.Run:
			o.document = runWithFailure{Run: document, CommandError: err.Error()}
		}
	}
	if o.json && o.document != nil && !o.printed {
		if err := writeJSON(o.out, o.document); err != nil {
			o.errs.Linef("stepform: writing the result: %v", err)
			return exitFailed
		}
	}
	return o.status
}

// help keeps the promise of one document for --json --help.
func (o *output) help(standard func(*cobra.Command, []string)) func(*cobra.Command, []string) {
	return func(cmd *cobra.Command, args []string) {
		if !o.json {
			standard(cmd, args)
			return
		}
		var text strings.Builder
		cmd.SetOut(&text)
		standard(cmd, args)
		o.document = struct {
			Help string `json:"help"`
		}{text.String()}
	}
}

// view is where text for people goes.
func (o *output) view() *screen {
	if o.json {
		return o.errs
	}
	return o.out
}

// result gives a command's document, and writes it for people unless --json was given.
func (o *output) result(document any, text func(*screen)) error {
	if o.document = document; o.json {
		return nil
	}
	if text(o.out); o.out.Err() != nil {
		return fmt.Errorf("writing the result: %w", o.out.Err())
	}
	return nil
}

// resultOf is result for the answer to a call, which may have failed.
func (o *output) resultOf(document any, err error, text func(*screen)) error {
	if err != nil {
		return err
	}
	return o.result(document, text)
}

func (o *output) warnf(format string, args ...any) {
	o.errs.Linef("%s %s", o.errs.Paint(toneCaution, "Warning:"), text.SafeLines(fmt.Sprintf(format, args...)))
}

func (o *output) warnAll(warnings []string) {
	for _, warning := range warnings {
		o.warnf("%s", warning)
	}
}

// failure is the document of a command that has no other.
type failure struct {
	Error string `json:"error"`
}

// runWithFailure keeps the command's own error apart from the run's.
type runWithFailure struct {
	api.Run
	CommandError string `json:"command_error"`
}

func writeJSON(w io.Writer, document any) error { return encodeJSON(w, document, "  ") }

// encodeJSON also escapes the controls that encoding/json lets through, since
// the document may be read on a terminal.
func encodeJSON(w io.Writer, document any, indent string) error {
	var raw, escaped bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(document); err != nil {
		return err
	}
	for _, r := range raw.String() {
		if r > '~' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	_, err := escaped.WriteTo(w)
	return err
}

// list makes a nil slice print as [].
func list[T any](items []T) []T { return lo.CoalesceSliceOrEmpty(items) }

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
	return safe(text.Prefix(strings.TrimPrefix(digest, "sha256:"), 12))
}

// clock is empty for what has not happened.
func clock(t time.Time) string { return lo.Ternary(t.IsZero(), "", t.Local().Format(time.DateTime)) }

// keepEnd shortens text to width from the left, since a path's end says most.
func keepEnd(text string, width int) string {
	if excess := ansi.StringWidth(text) - width; excess > 0 {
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
			widths[i] = max(widths[i], ansi.StringWidth(cell))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			if widths[i] > 0 {
				line.WriteString(cell + strings.Repeat(" ", widths[i]-ansi.StringWidth(cell)+2))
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
