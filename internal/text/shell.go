package text

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`^[\w/.:@+=,-]+$`)

// ShellQuote returns text as one word of a command, in quotes only if it needs them.
func ShellQuote(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
