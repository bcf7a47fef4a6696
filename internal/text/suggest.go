package text

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
)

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
