package cli

import (
	"strings"
	"time"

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
