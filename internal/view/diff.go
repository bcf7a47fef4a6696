package view

import (
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// A page of a diff ends at whichever limit comes first. Escaping can make text
// five times as long, and the page must still be under MaxPageSize.
const (
	pageEntries = 200
	pageWeight  = 400 << 10
	// lineWeight stands for the markup around a line.
	lineWeight = 40
)

// Diff is one page of a plan, for the template "diff". It holds values, so
// show it only to someone who is entitled to them.
type Diff struct {
	// Hidden says why the plan shows no value.
	Hidden string
	Query  string
	// Kinds has what the plan holds, for the filter.
	Kinds []DiffKind
	// Kept has the address's other parameters, which a search must keep.
	Kept    url.Values
	Entries []Entry
	// Matched counts the entries on all pages, and Total those before the search.
	Matched, Total int
	Pager          Pager
}

type DiffKind struct {
	Action
	Count  int
	Chosen bool
}

// Entry is a resource or an output, or as much of one as fits on a page.
type Entry struct {
	Action     Action
	Address    string
	Notes      []string
	Open       bool
	attributes []plan.Attribute
}

func newEntry(action string, r plan.Resource) Entry {
	e := Entry{Action: ActionOf(action), Address: r.Address, Notes: Notes(r), attributes: r.Attributes}
	if action == "drift" && r.Action == "delete" {
		e.Notes = append(e.Notes, "deleted outside the engine")
	} else if action == "drift" {
		e.Notes = append(e.Notes, "changed outside the engine")
	}
	return e
}

// Entries lists all that a plan changes, with destroys first, then its outputs and its drift.
func Entries(s plan.Summary) []Entry {
	all := make([]Entry, 0, len(s.Resources)+len(s.Outputs)+len(s.Drift))
	for _, r := range s.Resources {
		all = append(all, newEntry(r.Action, r))
	}
	for _, output := range s.Outputs {
		all = append(all, newEntry("output", plan.Resource{Address: "output." + output.Path, Attributes: []plan.Attribute{output}}))
	}
	for _, r := range s.Drift {
		all = append(all, newEntry("drift", r))
	}
	slices.SortStableFunc(all, func(a, b Entry) int { return a.Action.Rank - b.Action.Rank })
	return all
}

// NewDiff returns the page of a plan that an address asks for, by its
// parameters q, action and page. A web page has room for one Diff.
func NewDiff(s plan.Summary, address *url.URL) Diff {
	all, query := Entries(s), address.Query()
	d := Diff{Query: strings.TrimSpace(query.Get("q")), Total: len(all), Hidden: s.Hidden, Kept: query}
	action, words := query.Get("action"), strings.Fields(strings.ToLower(d.Query))
	for _, own := range []string{"q", "action", "page"} {
		query.Del(own)
	}
	for _, alike := range lo.PartitionBy(all, func(e Entry) Action { return e.Action }) {
		d.Kinds = append(d.Kinds, DiffKind{Action: alike[0].Action, Count: len(alike), Chosen: alike[0].Action.Name == action})
	}
	all = slices.DeleteFunc(all, func(e Entry) bool { return action != "" && e.Action.Name != action || !e.has(words) })
	pages := paginate(all)
	d.Matched, d.Pager = len(all), NewPager(address, len(pages))
	d.Entries = pages[d.Pager.Page-1]
	const few = 12
	for i, e := range d.Entries {
		d.Entries[i].Open = len(d.Entries) <= few || i < few && e.Action.Destroys()
	}
	return d
}

// has reports whether each word is somewhere in the entry.
func (e Entry) has(words []string) bool {
	return lo.EveryBy(words, func(word string) bool {
		in := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
		inValue := func(a plan.Attribute) bool { return in(a.Path) || in(a.Before) || in(a.After) }
		return in(e.Address) || slices.ContainsFunc(e.Notes, in) || slices.ContainsFunc(e.attributes, inValue)
	})
}

// paginate returns at least one page. A huge resource goes on over several, so nothing is left out.
func paginate(entries []Entry) [][]Entry {
	pages, weight := [][]Entry{nil}, 0
	add := func(e Entry) { pages[len(pages)-1] = append(pages[len(pages)-1], e) }
	turn := func() { pages, weight = append(pages, nil), 0 }
	for _, e := range entries {
		if len(pages[len(pages)-1]) >= pageEntries || weight >= pageWeight {
			turn()
		}
		weight += weigh(e.Address) + weigh(e.Notes...)
		attributes, from := e.attributes, 0
		for i, a := range attributes {
			if weight >= pageWeight && i > 0 {
				part := e
				part.attributes, part.Notes = attributes[from:i], append(slices.Clone(e.Notes), "continued on the next page")
				add(part)
				turn()
				from, e.Notes = i, []string{"continued from the previous page"}
			}
			weight += weigh(a.Path, a.Before, a.After)
		}
		e.attributes = attributes[from:]
		add(e)
	}
	return pages
}

func weigh(texts ...string) (weight int) {
	for _, text := range texts {
		weight += len(text) + lineWeight*(1+strings.Count(text, "\n"))
	}
	return weight
}

// Name is the entry's whole address, made safe to read.
func (e Entry) Name() string { return text.Clip(text.Safe(e.Address), maxLines) }

// DiffValue is a changed attribute: its two sides or, for a text of several lines, the lines that differ.
type DiffValue struct {
	plan.Attribute
	Lines []DiffLine
}

// Values returns the entry's attributes, made safe to read.
func (e Entry) Values() []DiffValue {
	values := make([]DiffValue, len(e.attributes))
	for i, a := range e.attributes {
		lines, _ := DiffLines(a)
		for j, line := range lines {
			lines[j].Text = text.SafeLines(line.Text)
		}
		a.Path, a.Before, a.After = text.Safe(a.Path), text.Safe(a.Before), text.Safe(a.After)
		values[i] = DiffValue{a, lines}
	}
	return values
}
