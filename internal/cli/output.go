package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/text"
)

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
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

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

// someOf names the first few items and counts the rest.
func someOf(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func shortCommit(commit string) string { return safe(commit[:min(len(commit), 8)]) }

func shortDigest(digest string) string {
	digest = strings.TrimPrefix(digest, "sha256:")
	return safe(digest[:min(len(digest), 12)])
}

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }
