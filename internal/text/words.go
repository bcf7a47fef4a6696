package text

import (
	"fmt"
	"strings"
)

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
