// Package text makes text fit where it goes: short enough for a record, harmless
// on a terminal, and one word in a shell.
package text

import (
	"strings"
	"unicode/utf8"
)

// Prefix returns at most limit bytes from the start of text, in whole characters.
func Prefix(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Cut shortens text visibly to about limit bytes.
func Cut(text string, limit int) string { return shorten(text, limit, " [cut]") }

// Clip is Cut with an ellipsis, for pages and comments.
func Clip(text string, limit int) string { return shorten(text, limit, "…") }

func shorten(text string, limit int, mark string) string {
	if len(text) <= limit {
		return text
	}
	return Prefix(text, limit) + mark
}

// RuneStart moves an index back to the start of its character.
func RuneStart[T string | []byte](text T, at int) int {
	for at > 0 && !utf8.RuneStart(text[at]) {
		at--
	}
	return at
}

// FirstLine returns what comes before the first line break.
func FirstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
