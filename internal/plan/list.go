package plan

import (
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

// A JSON plan does not tell a set from a list, so what is shown must be true of both. The engines
// write every set in one order. The members that stay are thus a common subsequence, as in a list.

// member is one of a list's or a set's.
type member struct {
	side
	index int
}

// members also returns a key for each, which two share only if they are the same.
func members(s side) (all []member, keys []string) {
	list, _ := s.value.([]any)
	for i := range list {
		m := member{s.atIndex(i), i}
		key := compact(m.value)
		if marked(m.unknown) {
			key = Unknown
		}
		all, keys = append(all, m), append(keys, key)
	}
	return all, keys
}

func (d *differ) list(path string, before, after side) {
	old, oldKeys := members(before)
	now, nowKeys := members(after)
	at := func(m member) string { return path + "[" + strconv.Itoa(m.index) + "]" }
	// A removed member has no successor, unless the whole is unknown.
	gone := side{unknown: after.unknown == true}
	set := ascending(old) && ascending(now)
	for _, h := range text.Diff(oldKeys, nowKeys) {
		removed, added := old[h.Start:h.End], now[h.NewStart:h.NewEnd]
		i, j := 0, 0
		upTo := func(endRemoved, endAdded int) {
			for ; i < endRemoved; i++ {
				d.member(at(removed[i]), removed[i].side, gone)
			}
			for ; j < endAdded; j++ {
				d.member(at(added[j]), side{}, added[j].side)
			}
		}
		for _, pair := range align(removed, added) {
			from, to := removed[pair[0]], added[pair[1]]
			// A pair hides what a secret replaces, and leaves alone what an object keeps.
			if !set && len(removed) == len(added) || !scalar(from.value) && !scalar(to.value) || d.secret(from.side) || d.secret(to.side) {
				upTo(pair[0], pair[1])
				d.member(at(to), from.side, to.side)
				i, j = i+1, j+1
			}
		}
		upTo(len(removed), len(added))
	}
}

// member is walk, which also says what an edited object keeps: an index does not tell which rule opens a port, or to whom.
func (d *differ) member(path string, before, after side) {
	before.block, after.block = d.blocks, d.blocks
	before.member = true
	d.walk(path, before, after)
}

// context adds a value that stays, if it is plain enough to tell its object from the others.
func (d *differ) context(path string, before, after side) {
	list, _ := after.value.([]any)
	flat := scalar(after.value) || len(list) > 0 && !slices.ContainsFunc(list, func(item any) bool { return !scalar(item) })
	if !flat || after.value == nil || after.value == "" || d.hideValues || d.secret(before) || d.secret(after) {
		return
	}
	if value := render(after.value); !strings.HasPrefix(value, TextOpen) {
		d.rows = append(d.rows, Attribute{Path: path, Before: value, After: value, Unchanged: true})
	}
}

// align finds, in order, for each member of the shorter run the most alike of the longer.
func align(removed, added []member) (pairs [][2]int) {
	if len(removed) > len(added) {
		for _, pair := range align(added, removed) {
			pairs = append(pairs, [2]int{pair[1], pair[0]})
		}
		return pairs
	}
	const lookAhead = 100
	next := 0
	for i, m := range removed {
		best, most := next, -1
		for j := next; j <= min(next+lookAhead, len(added)-len(removed)+i); j++ {
			if n := alike(m.value, added[j].value); n > most {
				best, most = j, n
			}
		}
		pairs, next = append(pairs, [2]int{i, best}), best+1
	}
	return pairs
}

// alike counts the attributes in which two objects agree.
func alike(a, b any) (n int) {
	other := asMap(b)
	for key, value := range asMap(a) {
		if reflect.DeepEqual(value, other[key]) {
			n++
		}
	}
	return n
}

func scalar(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return false
	}
	return true
}

// ascending reports whether members are in the order of a set of strings or of numbers.
func ascending(all []member) bool {
	for i := 1; i < len(all); i++ {
		ordered := marked(all[i].unknown)
		switch previous := all[i-1].value.(type) {
		case string:
			next, ok := all[i].value.(string)
			ordered = ordered || ok && previous < next
		case json.Number:
			next, _ := all[i].value.(json.Number)
			x, _ := previous.Float64()
			y, err := next.Float64()
			ordered = ordered || err == nil && x < y
		}
		if !ordered {
			return false
		}
	}
	return true
}
