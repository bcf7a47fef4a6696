package text_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stepform/stepform/internal/text"
)

// edits checks that the hunks turn before into after, and counts the items in them.
func edits(t *testing.T, before, after []string) (n int) {
	t.Helper()
	var made []string
	at := 0
	for _, h := range text.Diff(before, after) {
		made, at = append(append(made, before[at:h.Start]...), after[h.NewStart:h.NewEnd]...), h.End
		n += h.End - h.Start + h.NewEnd - h.NewStart
	}
	if !slices.Equal(append(made, before[at:]...), after) {
		t.Fatalf("the hunks do not turn %.300v into %.300v", before, after)
	}
	return n
}

// fewest is the textbook's quadratic answer.
func fewest(a, b []string) int {
	row := make([]int, len(b)+1)
	for i := range a {
		next := make([]int, len(b)+1)
		for j := range b {
			if next[j+1] = max(next[j], row[j+1]); a[i] == b[j] {
				next[j+1] = row[j] + 1
			}
		}
		row = next
	}
	return len(a) + len(b) - 2*row[len(b)]
}

func TestDiffHasTheFewestEdits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		kinds := 2 + random.IntN(40)
		var sides [2][]string
		for i := range sides {
			for range random.IntN(300) {
				sides[i] = append(sides[i], strconv.Itoa(random.IntN(kinds)))
			}
		}
		if got, want := edits(t, sides[0], sides[1]), fewest(sides[0], sides[1]); got != want {
			t.Fatalf("%d edits, not %d, from %v to %v", got, want, sides[0], sides[1])
		}
	}
}

func TestDiffOfALongTextMarksOnlyWhatMoved(t *testing.T) {
	var before []string
	for i := range 20_000 {
		before = append(before, strconv.Itoa(i), "}")
	}
	after := slices.Concat(before[200:20_000], before[20_002:], before[:200], before[20_000:20_002])
	if got := edits(t, before, after); got != 2*202 {
		t.Errorf("%d edits", got)
	}
}
