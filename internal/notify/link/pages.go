package link

import (
	"embed"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

const (
	// perPage is the most stacks that one press decides.
	perPage = 200
	// detailed is how many of a page's plans are read for their addresses.
	detailed = 20
)

//go:embed templates
var templates embed.FS

var pages = view.NewPages(templates, "templates/*.html", nil)

// question is a page with a form.
type question struct {
	view.Summary
	Person string
	// Path is the link itself.
	Path string
	// Waiting counts the link's plans that wait, on any page.
	Waiting int
	// Own is true when the visitor wrote one of the changes, and so can only reject.
	Own bool
	// Decisions are other people's, on the one plan of a page with a Diff.
	Decisions []approval.Decision
	Diff      *view.Diff
	// Only is the stack of that one plan.
	Only   run.Stack
	Pager  view.Pager
	Others statusList
	// Holds words the freezes under which an approval would wait.
	Holds []string
	// Comment was typed for a form that did not go through.
	Comment string
}

// statusList lists plans that do not wait for the visitor.
type statusList struct {
	Rows []statusRow
	More int
}

type statusRow struct {
	Name, Words, Tone string
	Decisions         []approval.Decision
}

func (v *visit) statusList(items []Item) statusList {
	f := statusList{More: max(0, len(items)-perPage)}
	for _, it := range items[:len(items)-f.More] {
		row := statusRow{Name: it.Stack.Name(), Words: it.Status(v.DB.Now()), Decisions: it.Decisions(), Tone: "quiet"}
		if it.Current() {
			row.Tone = view.Tone(string(it.Stack.Status))
		}
		if row.Words == "approved" || row.Words == "waived" {
			row.Tone = "good"
		}
		f.Rows = append(f.Rows, row)
	}
	return f
}

// show answers a GET with one plan in full, or with the list of several.
func (v *visit) show() error {
	if done := v.r.URL.Query()["done"]; len(done) > 0 {
		return v.done(v.pick(done))
	}
	waiting, others := v.split(v.items)
	q := question{Person: v.actor.Name, Path: v.r.URL.Path, Waiting: len(waiting), Others: v.statusList(others)}
	if index := v.r.URL.Query().Get("plan"); index != "" {
		at := slices.IndexFunc(v.items, func(it Item) bool { return strconv.Itoa(it.Index) == index })
		if at < 0 {
			return refuse(http.StatusNotFound, "This link has no such plan", "Open it again from the message.")
		}
		waiting, others = v.split(v.items[at : at+1])
		q.Others = statusList{}
	}
	if len(waiting) == 0 {
		return v.outcome(v.whyNotWaiting(others), others)
	}
	stacks := Stacks(waiting)
	read := detailed
	if len(stacks) == 1 && view.Refreshing(v.r) {
		// The script only looks at the buttons.
		q.Only = stacks[0]
	} else if len(stacks) == 1 {
		summary, err := v.DB.Summary(v.r.Context(), stacks[0])
		if err != nil {
			return fmt.Errorf("reading the plan of %s: %w", stacks[0].Name(), err)
		}
		// A search must stay on this plan, whatever else comes to wait or is decided.
		address := &url.URL{RawQuery: view.LinkWith(v.r.URL, "plan", strconv.Itoa(stacks[0].Index))[1:]}
		q.Only = stacks[0]
		q.Diff, q.Decisions, read = new(view.NewDiff(summary, address)), waiting[0].Decisions(), 0
	} else {
		slices.SortStableFunc(stacks, view.ByRisk)
		stacks, q.Pager = view.Paged(v.r.URL, stacks, perPage)
	}
	if view.Refreshing(v.r) {
		read = 0
	}
	q.Own = slices.ContainsFunc(stacks, func(s run.Stack) bool { return s.Gate.Admits(v.actor.Name, v.actor.Teams, true) != nil })
	freezes, err := v.Control.Freezes(v.r.Context(), v.actor)
	if err != nil {
		return err
	}
	q.Holds = view.Holds(freezes, stacks...)
	if q.Summary, err = Describe(v.r.Context(), v.DB, v.Access, "", v.run, stacks, read); err != nil {
		return err
	}
	frame := view.Frame{Title: q.Question(), Narrow: q.Diff == nil, Live: true}
	frame.Shown = strings.Join(lo.Map(stacks, func(s run.Stack, _ int) string { return strconv.Itoa(s.Index) }), " ")
	_, ended := v.split(v.pick(view.Shown(v.r)))
	frame.News = lo.Map(ended, func(it Item, _ int) view.Link { return view.Link{Text: it.News(v.DB.Now())} })
	q.Comment = view.ReadDraft(v.r).Take(v.w, v.formName()).Get("comment")
	pages.Write(v.w, "question", frame, q)
	return nil
}

// pick returns the link's plans that have those indexes.
func (v *visit) pick(indexes []string) []Item {
	return lo.Filter(v.items, func(it Item, _ int) bool { return slices.Contains(indexes, strconv.Itoa(it.Index)) })
}

// outcome answers with a message, and where each of the plans stands.
func (v *visit) outcome(m view.Message, items []Item) error {
	waiting, _ := v.split(v.items)
	if len(waiting) > 0 {
		m.Link = view.Link{Text: "Go on to " + text.Plural(len(waiting), "waiting plan"), URL: v.r.URL.Path}
	}
	primary := m.Link.URL != ""
	if !primary {
		m.Link = view.Link{Text: "Follow the run in the console", URL: view.RunURL("", v.claim.run)}
	}
	pages.Write(v.w, "outcome", view.Frame{Title: m.Title, Status: m.Status, Narrow: true}, struct {
		view.Message
		Statuses statusList
		Primary  bool
		Typed    string
	}{m, v.statusList(items), primary, view.Draft{Fields: v.r.PostForm}.Typed()})
	return nil
}
