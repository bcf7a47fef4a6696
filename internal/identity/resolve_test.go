package identity

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func entry(name, address string) Entry {
	address, branch, _ := strings.Cut(address, "@")
	return Entry{Name: name, Place: Place{address, branch}, OnForge: strings.HasPrefix(address, "hub/")}
}

func (e Entry) with(id string) Entry { e.ID = id; return e }

func known(id, name, address, forge string) Identity {
	return Identity{ID: id, Name: name, Place: entry(name, address).Place, Forge: forge, Deployed: true}
}

func seen(forge string, shares ...string) Sight {
	return Sight{Forge: forge, Head: "c0ffee", Shares: shares}
}

type (
	sights = map[string]Sight
	// answers has each entry's id, or "?" and the ids that its hold offers.
	answers = map[string]string
)

var offered = regexp.MustCompile("`id: ([^`]+)`")

func answersOf(r Resolution) answers {
	got := maps.Clone(r.IDs)
	for name, hold := range r.Holds {
		got[name] = "?"
		for _, match := range offered.FindAllStringSubmatch(hold.Message, -1) {
			got[name] += " " + match[1]
		}
	}
	return got
}

func TestResolve(t *testing.T) {
	a, b, onHub := known("a", "a", "A", ""), known("b", "b", "B", ""), known("a", "a", "hub/a", "1")
	oldA, oldB := known("a", "a", "", ""), known("b", "b", "", "")
	for name, c := range map[string]struct {
		known   []Identity
		entries []Entry
		sights  sights
		want    answers
	}{
		"a first deployment":   {nil, []Entry{entry("a", "hub/a"), entry("b", "B").with("x")}, nil, answers{"a": "a", "b": "x"}},
		"one more":             {[]Identity{a}, []Entry{entry("a", "A"), entry("b", "B")}, nil, answers{"a": "a", "b": "b"}},
		"another branch":       {[]Identity{known("a", "a", "A@dev", "")}, []Entry{entry("a", "A@main")}, nil, answers{"a": "a"}},
		"a rename":             {[]Identity{a, b}, []Entry{entry("c", "A"), entry("b", "B")}, nil, answers{"c": "a", "b": "b"}},
		"a rename back":        {[]Identity{known("a", "c", "A", "")}, []Entry{entry("a", "A")}, nil, answers{"a": "a"}},
		"a forge's rename":     {[]Identity{onHub}, []Entry{entry("c", "hub/c")}, sights{"c": seen("1", "a")}, answers{"c": "a"}},
		"a fork on the forge":  {[]Identity{onHub}, []Entry{entry("c", "hub/c")}, sights{"c": seen("2", "a")}, answers{"c": "? a c"}},
		"a new address":        {[]Identity{a}, []Entry{entry("a", "C")}, sights{"a": seen("", "a")}, answers{"a": "a"}},
		"one not yet read":     {[]Identity{a}, []Entry{entry("a", "C")}, nil, answers{"a": "?"}},
		"one that is not read": {[]Identity{a}, []Entry{entry("c", "C")}, sights{"c": {Error: "down"}}, answers{"c": "?"}},
		"a mended address":     {[]Identity{{ID: "a", Name: "a", Place: Place{Address: "typo"}}}, []Entry{entry("a", "A")}, nil, answers{"a": "a"}},
		"both changed":         {[]Identity{a}, []Entry{entry("c", "C")}, sights{"c": seen("", "a")}, answers{"c": "? a c"}},
		"one for another":      {[]Identity{a}, []Entry{entry("c", "C")}, sights{"c": seen("")}, answers{"c": "c"}},
		"a name for another":   {[]Identity{a}, []Entry{entry("a", "C")}, sights{"a": seen("")}, answers{"a": "? a a-2"}},
		"a swap":               {[]Identity{a, b}, []Entry{entry("a", "B"), entry("b", "A")}, nil, answers{"a": "? b a a-2", "b": "? a b b-2"}},
		"half a swap answered": {[]Identity{a, b}, []Entry{entry("a", "B").with("b"), entry("b", "A")}, nil, answers{"a": "b", "b": "a"}},
		"a mistyped id":        {[]Identity{a}, []Entry{entry("c", "C").with("aa")}, sights{"c": seen("", "a")}, answers{"c": "? a c"}},
		"the new name as id":   {[]Identity{known("a", "c", "A", "")}, []Entry{entry("c", "A").with("c")}, nil, answers{"c": "? a c-2"}},
		"a rename and a reuse": {
			[]Identity{a}, []Entry{entry("a", "C"), entry("c", "A")}, sights{"a": seen("", "a")}, answers{"a": "? a a-2", "c": "? a c"},
		},
		"a reuse later": {
			[]Identity{known("a", "c", "A", "")}, []Entry{entry("a", "C"), entry("c", "A")}, nil, answers{"a": "? a-2", "c": "a"},
		},
		"a branch for another": {
			[]Identity{known("a", "a", "A@dev", "")}, []Entry{entry("c", "A@main")}, sights{"c": seen("", "a")}, answers{"c": "? a c"},
		},
		"two branches renamed": {
			[]Identity{a, known("b", "b", "A@dev", "")}, []Entry{entry("c", "A"), entry("d", "A@dev")}, nil, answers{"c": "a", "d": "b"},
		},
		"replaced on the forge": {[]Identity{onHub}, []Entry{entry("a", "hub/a")}, sights{"a": {Forge: "2"}}, answers{"a": "? a a-2"}},
		"moved aside on the forge": {
			[]Identity{onHub}, []Entry{entry("a", "hub/a"), entry("c", "hub/c")}, sights{"c": seen("1")}, answers{"a": "a", "c": "? a c"},
		},
		"an upgrade":            {[]Identity{oldA}, []Entry{entry("a", "A")}, nil, answers{"a": "a"}},
		"an upgrade and rename": {[]Identity{oldA}, []Entry{entry("c", "A")}, sights{"c": seen("", "a")}, answers{"c": "? a c"}},
		"an upgrade of two": {
			[]Identity{oldA, oldB}, []Entry{entry("a", "A"), entry("b", "B")}, sights{"a": seen("", "a"), "b": seen("", "b")}, answers{"a": "a", "b": "b"},
		},
		"an upgrade and swap": {
			[]Identity{oldA, oldB}, []Entry{entry("a", "B"), entry("b", "A")}, sights{"a": seen("", "b"), "b": seen("", "a")},
			answers{"a": "? b a a-2", "b": "? a b b-2"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			register := func() Register {
				r := Register{Known: slices.Clone(c.known), Sights: sights{}}
				for _, e := range c.entries {
					if sight, ok := c.sights[e.Name]; ok {
						sight.Place = e.Place
						r.Sights[e.Name] = sight
					}
				}
				return r
			}
			got := answersOf(Resolve(c.entries, register()))
			if !maps.Equal(got, c.want) {
				t.Fatalf("got %v, want %v", got, c.want)
			}
			// Each step that a hold offers ends it, and need not stay in the file.
			for i, e := range c.entries {
				for _, id := range strings.Fields(got[e.Name])[1:] {
					answered := slices.Clone(c.entries)
					answered[i].ID = id
					r := Resolve(answered, register())
					if r.IDs[e.Name] != id {
						t.Errorf("with id: %s, %s is %s", id, e.Name, answersOf(r)[e.Name])
					}
					r.Record(e, id)
					if later := Resolve(c.entries, r.Register); e.ID == "" && later.IDs[e.Name] != id {
						t.Errorf("after id: %s is taken out, %s is %s", id, e.Name, answersOf(later)[e.Name])
					}
				}
			}
		})
	}
}

func TestRecordingOneNewRepositoryHoldsNoOther(t *testing.T) {
	first, second := entry("a", "hub/a"), entry("b", "hub/b")
	register := Register{Sights: sights{"a": {Place: first.Place, Forge: "1"}, "b": {Place: second.Place, Forge: "2"}}}
	register.Record(first, "a")
	if r := Resolve([]Entry{first, second}, register); r.IDs["b"] != "b" {
		t.Errorf("got %v", r.Holds)
	}
}
