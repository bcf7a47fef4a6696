package tfconfig

import (
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/stack"
)

// Hole stands, within a text, for any run of characters. No path can contain it.
const Hole = stack.Unknown

// Checkout stands for the absolute path of the repository's root.
const Checkout = "/\x01"

// Past these sizes a value is widened, so that evaluation stays cheap whatever the input.
const (
	maxOptions = 2048
	maxText    = 32 << 10
)

// Value is the set of things that an expression could be. Null is the empty set.
type Value []option

// option is a text or, when it has a collection, a list or an object.
type option struct {
	text string
	*collection
	// origin is set on a Hole that is a file's content.
	origin *origin
}

type collection struct {
	members []member
	// exact is true when the members are precisely these, in this order.
	exact bool
	list  bool
	// decoded is true for data from jsondecode or yamldecode.
	decoded bool
}

// nothing is a null, or a missing attribute, in decoded data. The items of a loop
// are taken together, so without it one item's attribute would pass for every item's.
var nothing = option{collection: &collection{decoded: true}}

func absent() Value { return Value{nothing} }

func (v Value) mayBeAbsent() bool { return slices.Contains(v, nothing) }

type member struct{ key, value Value }

// Text returns the value that is exactly s.
func Text(s string) Value { return Value{{text: s}} }

func unknown() Value { return Text(Hole) }

func boolean(b bool) Value { return Text(strconv.FormatBool(b)) }

func listOf(exact bool, items ...Value) Value {
	c := &collection{exact: exact, list: true}
	for i, item := range items {
		key := unknown()
		if exact {
			key = Text(strconv.Itoa(i))
		}
		c.members = append(c.members, member{key, item})
	}
	return Value{{collection: c}}
}

// Known returns the text that v certainly is.
func (v Value) Known() (string, bool) {
	if len(v) != 1 || v[0].collection != nil || strings.Contains(v[0].text, Hole) {
		return "", false
	}
	return v[0].text, true
}

// Texts returns the texts that v could be, holes and all.
func (v Value) Texts() []string {
	return lo.FilterMap(v, func(o option, _ int) (string, bool) { return o.text, o.collection == nil })
}

// Leaves returns the texts that v could be or contain, at any depth.
func (v Value) Leaves() []string {
	var texts []string
	seen := map[*collection]bool{}
	var collect func(Value)
	collect = func(v Value) {
		for _, o := range v {
			if o.collection == nil {
				texts = append(texts, o.text)
			} else if !seen[o.collection] {
				seen[o.collection] = true
				for _, m := range o.members {
					collect(m.value)
				}
			}
		}
	}
	collect(v)
	return texts
}

// Field returns an attribute of v.
func (v Value) Field(name string) Value { return v.index(Text(name)) }

func (v Value) index(key Value) Value {
	var found []Value
	anyKey, isKey := slices.ContainsFunc(key, option.open), key.membership()
	for _, o := range v {
		if o.collection == nil {
			found = append(found, unknown())
			continue
		}
		before := len(found)
		for _, m := range o.members {
			if anyKey || slices.ContainsFunc(m.key, func(k option) bool { return isKey(k) || k.open() }) {
				found = append(found, m.value)
			}
		}
		// The keys can come from decoded data too, and only some be in a literal map.
		if none := len(found) == before; none && o.decoded || !none && len(key) > 1 && o.lacksOneOf(key) {
			found = append(found, absent())
		}
	}
	return union(found...)
}

func (o option) open() bool { return strings.Contains(o.text, Hole) }

// membership returns a test for v's options that is quick however many it has.
func (v Value) membership() func(option) bool {
	if len(v) <= 8 {
		return func(o option) bool { return slices.Contains(v, o) }
	}
	set := lo.Keyify(v)
	return func(o option) bool { return lo.HasKey(set, o) }
}

// lacksOneOf reports whether one of the keys is surely not in c.
func (c *collection) lacksOneOf(keys Value) bool {
	if !c.exact && !c.decoded {
		return false
	}
	own := Value(lo.FlatMap(c.members, func(m member, _ int) []option { return m.key }))
	has := own.membership()
	return !slices.ContainsFunc(own, option.open) && slices.ContainsFunc(keys, func(key option) bool { return !key.open() && !has(key) })
}

// entries returns every key and every value that iterating over v could give.
func (v Value) entries() (keys, values Value) {
	var ks, vs []Value
	for _, o := range v {
		if o.collection == nil {
			ks, vs = append(ks, unknown()), append(vs, unknown())
			continue
		}
		for _, m := range o.members {
			ks, vs = append(ks, m.key), append(vs, m.value)
		}
	}
	return union(ks...), union(vs...)
}

func union(values ...Value) Value {
	if len(values) == 1 {
		return values[0]
	}
	var all Value
	seen := map[option]bool{}
	for _, v := range values {
		for _, o := range v {
			if len(all) == maxOptions {
				return append(all[:maxOptions-1], option{text: Hole})
			}
			if !seen[o] {
				seen[o] = true
				all = append(all, o)
			}
		}
	}
	return all
}

func concat(parts ...Value) Value {
	result := Text("")
	for _, part := range parts {
		texts := part.Texts()
		if len(texts) == 0 || len(texts)*len(result) > maxOptions {
			texts = []string{Hole}
		}
		next := make(Value, 0, len(texts)*len(result))
		for _, before := range result {
			for _, text := range texts {
				if len(before.text)+len(text) > maxText {
					text = Hole
				}
				next = append(next, option{text: before.text + text})
			}
		}
		result = next
	}
	return result
}

// mapTexts applies f to each text that v could be.
func (v Value) mapTexts(f func(string) string) Value {
	var result Value
	for _, text := range v.Texts() {
		if text = f(text); len(text) > maxText {
			text = Hole
		}
		result = append(result, option{text: text})
	}
	return result
}
