package view

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/text"
)

// A page of a diff ends at whichever limit comes first. Escaping can make text
// six times as long, and the page must still be under MaxPageSize.
const (
	pageEntries = 200
	pageWeight  = 400 << 10
	// lineWeight stands for the markup around a line.
	lineWeight = 40
	// maxPiece is the most of one line that must stay on one page.
	maxPiece = 32 << 10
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

// Whole links to the plan without the search.
func (d Diff) Whole() string { return "?" + d.Kept.Encode() }

type DiffKind struct {
	plantext.Action
	Count  int
	Chosen bool
}

// Entry is a resource or an output, or as much of one as fits on a page.
type Entry struct {
	plantext.Found
	Open bool
}

// NewDiff returns the page of a plan that an address asks for, by its
// parameters q, action and page. A web page has room for one Diff.
func NewDiff(s plan.Summary, address *url.URL) Diff {
	all, query := plantext.Entries(s), address.Query()
	// The template "remarks" shows the warnings above the diff, if they are few.
	if s.Warnings.Count() > plan.MaxRecordedDiagnostics || query.Get("q") != "" || query.Get("action") == "warning" {
		all = append(all, plantext.WarningEntries(s)...)
	}
	d := Diff{Query: strings.TrimSpace(query.Get("q")), Total: len(all), Hidden: s.Hidden, Kept: maps.Clone(query)}
	for _, own := range []string{"q", "action", "page"} {
		d.Kept.Del(own)
	}
	action, search := query.Get("action"), plantext.ParseQuery(d.Query)
	for _, alike := range lo.PartitionBy(all, func(e plantext.Entry) plantext.Action { return e.Action }) {
		d.Kinds = append(d.Kinds, DiffKind{Action: alike[0].Action, Count: len(alike), Chosen: alike[0].Action.Name == action})
	}
	pages := diffPages{all: [][]Entry{nil}}
	for _, e := range all {
		if action != "" && e.Action.Name != action {
			continue
		}
		if found, ok := search.Find(e); ok {
			pages.add(found)
			d.Matched++
		}
	}
	d.Pager = NewPager(address, len(pages.all))
	d.Entries = pages.all[d.Pager.Page-1]
	const few = 12
	for i, e := range d.Entries {
		d.Entries[i].Open = e.Open || d.Query != "" || len(d.Entries) <= few || i < few && e.Action.Destroys()
	}
	return d
}

// diffPages deals entries out to pages. An entry, a text and a line all go on over as many as they need.
type diffPages struct {
	all    [][]Entry
	weight int
}

func (p *diffPages) add(e plantext.Found) {
	if len(p.all[len(p.all)-1]) >= pageEntries || p.weight >= pageWeight {
		p.turn()
	}
	e = fitted(e)
	part := Entry{Found: e}
	part.Values = nil
	put := func() { p.all[len(p.all)-1] = append(p.all[len(p.all)-1], part) }
	turn := func() {
		part.Notes = append(slices.Clone(part.Notes), "continued on the next page")
		put()
		p.turn()
		part.Values, part.Notes, part.Open = nil, []string{"continued from the previous page"}, true
	}
	p.weigh(e.Address)
	p.weigh(e.Notes...)
	for _, v := range e.Values {
		if p.weight >= pageWeight && part.Values != nil {
			turn()
		}
		p.weigh(v.Path)
		if v.Lines == nil {
			p.weigh(v.Before, v.After)
		}
		lines, from := v.Lines, 0
		for i, line := range lines {
			if p.weight >= pageWeight && i > 0 {
				part.Values = append(part.Values, plantext.Value{Attribute: v.Attribute, Lines: lines[from:i]})
				turn()
				from = i
			}
			p.weigh(line.Text)
		}
		v.Lines = lines[from:]
		part.Values = append(part.Values, v)
	}
	put()
}

func (p *diffPages) turn() { p.all, p.weight = append(p.all, nil), 0 }

func (p *diffPages) weigh(texts ...string) {
	for _, text := range texts {
		p.weight += len(text) + lineWeight
	}
}

// fitted makes lines of whatever is too long to be shown in one piece. A long
// address, note or path keeps its start as a heading, and is given whole below it.
func fitted(e plantext.Found) plantext.Found {
	values := make([]plantext.Value, 0, len(e.Values))
	heading := func(what, whole string) string {
		if len(text.Safe(whole)) > maxLine {
			values = append(values, plantext.Value{Attribute: plan.Attribute{Path: what, Unchanged: true}, Lines: pieces(plantext.Line{Kind: plantext.Same, Text: whole})})
		}
		return text.Clip(whole, maxLine)
	}
	e.Address = heading("(address)", e.Address)
	e.Notes = lo.Map(e.Notes, func(note string, _ int) string { return heading("(note)", note) })
	for _, v := range e.Values {
		v.Path = heading("(path of the next value)", v.Path)
		switch {
		case v.Lines != nil:
			v.Lines = pieces(v.Lines...)
		case len(v.Before)+len(v.After) <= maxPiece:
		case v.Unchanged:
			v.Lines = pieces(plantext.Line{Kind: plantext.Same, Text: v.After})
		default:
			sides := []plantext.Line{{Kind: plantext.Removed, Text: v.Before}, {Kind: plantext.Added, Text: v.After}}
			v.Lines = pieces(slices.DeleteFunc(sides, func(side plantext.Line) bool { return side.Text == "" })...)
		}
		values = append(values, v)
	}
	e.Values = values
	return e
}

func pieces(lines ...plantext.Line) (all []plantext.Line) {
	for _, line := range lines {
		for len(line.Text) > maxPiece {
			piece, end := line, text.RuneStart(line.Text, maxPiece)
			if end == 0 {
				end = maxPiece // It is not UTF-8.
			}
			piece.Text, line.Text, line.Continued = line.Text[:end], line.Text[end:], true
			all = append(all, piece)
		}
		all = append(all, line)
	}
	return all
}

// Shown returns the entry's values, made safe to read.
func (e Entry) Shown() []plantext.Value {
	return lo.Map(e.Values, func(v plantext.Value, _ int) plantext.Value {
		if v.Path, v.Lines = text.Safe(v.Path), slices.Clone(v.Lines); v.Lines == nil {
			v.Before, v.After = text.Safe(v.Before), text.Safe(v.After)
		}
		for i, line := range v.Lines {
			v.Lines[i].Text = text.SafeLines(line.Text)
		}
		return v
	})
}
