// Package text makes text fit where it goes: short enough for a record, harmless
// on a terminal, and one word in a shell.
package text

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/agext/levenshtein"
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

func FirstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// Plural counts a noun that takes an s.
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Capitalize raises a first letter that is ASCII.
func Capitalize(text string) string {
	first := Prefix(text, 1)
	return strings.ToUpper(first) + text[len(first):]
}

// First returns at most the first few items. Appending to them leaves the rest alone.
func First[T any](items []T, most int) []T {
	n := min(len(items), most)
	return items[:n:n]
}

// More counts what was left out, and is empty when nothing was.
func More(n int) string {
	if n <= 0 {
		return ""
	}
	return fmt.Sprintf("and %d more", n)
}

// Some keeps the first few lines, and adds one that counts the rest.
func Some(lines []string, most int) []string {
	if len(lines) <= most {
		return lines
	}
	return append(First(lines, most), More(len(lines)-most))
}

// List joins the first few names, and counts the rest.
func List(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:most], ", ") + " " + More(len(names)-most)
}

// Suggest returns the candidate that word most likely misspells, or "" when
// none is close. Of equally close candidates it takes the first.
func Suggest(word string, candidates []string) string {
	separators := strings.NewReplacer("_", "", "-", "", " ", "")
	fold := func(s string) string { return separators.Replace(strings.ToLower(s)) }
	word = fold(word)
	best, limit := "", min(3, max(1, (len(word)+2)/3))
	for _, candidate := range candidates {
		folded := fold(candidate)
		distance := levenshtein.Distance(word, folded, nil)
		if distance == 2 && swapped(word, folded) {
			distance = 1
		}
		if distance <= limit {
			best, limit = candidate, distance-1
		}
	}
	return best
}

// DidYouMean asks after the candidate that word misspells. When none is close it returns otherwise.
func DidYouMean(word string, candidates []string, otherwise string) string {
	if near := Suggest(word, candidates); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return otherwise
}

// swapped reports whether a and b differ only in the order of two neighbours.
func swapped(a, b string) bool {
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
}
