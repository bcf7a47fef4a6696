package runner

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// longestLine keeps one huge line from crowding the rest out of an error.
const longestLine = 1 << 10

var escapeSequence = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))`)

// printable drops what a terminal would obey, and repairs invalid UTF-8. It
// comes before masking, so that a colour cannot split a secret.
func printable(text string) string {
	if strings.Contains(text, "\x1b") {
		text = escapeSequence.ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

// clip fits an error within job.MaxError, and shows where it was cut.
func clip(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = cutMiddle(line, longestLine)
	}
	return cutMiddle(strings.Join(lines, "\n"), job.MaxError)
}

func cutMiddle(message string, limit int) string {
	if len(message) <= limit {
		return message
	}
	room := limit - len(cutMark(len(message))) - 4
	head, tail := text.RuneStart(message, room*2/3), text.RuneStart(message, len(message)-room/3)
	return message[:head] + cutMark(tail-head) + message[tail:]
}

func cutMark(size int) string { return fmt.Sprintf("[... %d bytes cut ...]", size) }
