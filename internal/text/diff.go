package text

import (
	"slices"
	"unicode/utf8"

	"github.com/sergi/go-diff/diffmatchpatch"
)

// Hunk says that after[NewStart:NewEnd] takes the place of before[Start:End].
type Hunk struct{ Start, End, NewStart, NewEnd int }

// maxExact bounds the items that are compared at once, which can take time quadratic in their number.
// A deadline would do instead, but each page of a diff must come from the same comparison.
const maxExact = 10_000

// Diff returns the fewest removals and additions that turn one sequence into another.
// Only where thousands of items have moved or repeat can it return more.
func Diff(before, after []string) (hunks []Hunk) {
	i, j := 0, 0
	keep := func(a, b item) {
		if a.at > i || b.at > j {
			hunks = append(hunks, Hunk{i, a.at, j, b.at})
		}
		i, j = a.at+1, b.at+1
	}
	match(shared(before, after), shared(after, before), keep)
	keep(item{at: len(before)}, item{at: len(after)})
	return hunks
}

type item struct {
	text string
	at   int
}

// shared leaves out what the other side lacks, which for most edits leaves two equal sequences.
func shared(own, other []string) (items []item) {
	has := make(map[string]bool, len(other))
	for _, text := range other {
		has[text] = true
	}
	for at, text := range own {
		if has[text] {
			items = append(items, item{text, at})
		}
	}
	return items
}

// match calls keep, in order, with each item that stays.
func match(a, b []item, keep func(a, b item)) {
	for ; len(a) > 0 && len(b) > 0 && a[0].text == b[0].text; a, b = a[1:], b[1:] {
		keep(a[0], b[0])
	}
	n, m := len(a), len(b)
	for n > 0 && m > 0 && a[n-1].text == b[m-1].text {
		n, m = n-1, m-1
	}
	switch {
	case n == 0 || m == 0:
	case n+m <= maxExact:
		matchExactly(a[:n], b[:m], keep)
	default:
		i, j := split(a[:n], b[:m])
		match(a[:i], b[:j], keep)
		match(a[i:n], b[j:m], keep)
	}
	for k := range a[n:] {
		keep(a[n+k], b[m+k])
	}
}

// matchExactly spells each item as one character, since the library compares those.
func matchExactly(a, b []item, keep func(a, b item)) {
	letters := map[string]rune{}
	spell := func(items []item) (word []rune) {
		for _, it := range items {
			if letters[it.text] == 0 {
				letters[it.text] = rune(len(letters) + 1)
			}
			word = append(word, letters[it.text])
		}
		return word
	}
	myers := diffmatchpatch.New()
	myers.DiffTimeout = 0
	for _, d := range myers.DiffMainRunes(spell(a), spell(b), false) {
		n := utf8.RuneCountInString(d.Text)
		switch d.Type {
		case diffmatchpatch.DiffDelete:
			a = a[n:]
		case diffmatchpatch.DiffInsert:
			b = b[n:]
		case diffmatchpatch.DiffEqual:
			for k := range n {
				keep(a[k], b[k])
			}
			a, b = a[n:], b[n:]
		}
	}
}

// split finds a place near the middle at which both sides are in step: of the items
// there that each side has once, the one that has shifted by the median distance.
func split(a, b []item) (i, j int) {
	places := func(items []item) map[string]int {
		only := make(map[string]int, len(items))
		for at, it := range items {
			if _, repeated := only[it.text]; repeated {
				at = -1
			}
			only[it.text] = at
		}
		return only
	}
	inA, inB := places(a), places(b)
	var anchors [][2]int
	for i := len(a)/4 + 1; i < len(a)*3/4; i++ {
		if j, ok := inB[a[i].text]; ok && j >= 0 && inA[a[i].text] >= 0 {
			anchors = append(anchors, [2]int{i, j})
		}
	}
	if len(anchors) == 0 {
		return len(a) / 2, len(b) / 2
	}
	slices.SortStableFunc(anchors, func(p, q [2]int) int { return p[1] - p[0] - (q[1] - q[0]) })
	median := anchors[len(anchors)/2]
	return median[0], median[1]
}
