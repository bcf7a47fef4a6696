// Package shellword quotes text for a POSIX shell.
package shellword

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`^[\w/.:@+=,-]+$`)

// Quote returns text as one word of a command, in quotes only if it needs them.
func Quote(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
