// Package text makes text fit where it goes: short enough for a record, harmless
// on a terminal, and one word in a shell.
package text

import "strings"

// Cut shortens text visibly to about limit bytes.
func Cut(text string, limit int) string { return shorten(text, limit, " [cut]") }

// Clip is Cut with an ellipsis, for pages and comments.
func Clip(text string, limit int) string { return shorten(text, limit, "…") }

func shorten(text string, limit int, mark string) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + mark
}
