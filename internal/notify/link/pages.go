package link

import (
	"embed"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/stepform/stepform/internal/notify/brief"
	"github.com/stepform/stepform/internal/notify/offer"
	"github.com/stepform/stepform/internal/page"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

const (
	// perPage is the most stacks that one press decides.
	perPage = 200
	// detailed is how many of a page's plans are read for their addresses.
	detailed = 20
)

//go:embed templates
var templates embed.FS

var pages = page.NewSet(templates, "templates/*.html", nil)

// question is a page with a form.
type question struct {
	brief.Brief
	Person string
	// Path is the link itself.
	Path string
	// Waiting counts the link's plans that wait, on any page.
	Waiting int
	// Own is true when the visitor wrote one of the changes, and so can only reject.
	Own bool
	// Decisions are other people's, on the one plan of a page with a Diff.
	Decisions []run.Decision
	Diff      *page.Diff
	// Only is the stack of that one plan.
	Only   run.Stack
	Pager  page.Pager
	Others fates
	// Holds words the freezes under which an approval would wait.
	Holds []string
}

// fates lists plans that do not wait for the visitor.
type fates struct {
	Rows []fate
	More int
}

type fate struct {
	Name, Words, Tone string
	Decisions         []run.Decision
}

func (v *visit) fates(items []offer.Item) fates {
	f := fates{More: max(0, len(items)-perPage)}
	for _, it := range items[:len(items)-f.More] {
		row := fate{Name: it.Stack.Name(), Words: it.Fate(v.Now()), Decisions: it.Decisions(), Tone: "quiet"}
		if it.Current() {
			row.Tone = page.Tone(string(it.Stack.Status))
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
	waiting, others := v.split(v.items)
	q := question{Person: v.actor.Name, Path: v.r.URL.Path, Waiting: len(waiting), Others: v.fates(others)}
	if index := v.r.URL.Query().Get("plan"); index != "" {
		at := slices.IndexFunc(v.items, func(it offer.Item) bool { return strconv.Itoa(it.Index) == index })
		if at < 0 {
			return refuse(http.StatusNotFound, "This link has no such plan", "Open it again from the message.")
		}
		waiting, others = v.split(v.items[at : at+1])
		q.Others = fates{}
	}
	if len(waiting) == 0 {
		return v.outcome(v.spent(others), others)
	}
	stacks := offer.Stacks(waiting)
	read := detailed
	if len(stacks) == 1 {
		summary, err := v.Summary(v.r.Context(), stacks[0])
		if err != nil {
			return fmt.Errorf("reading the plan of %s: %w", stacks[0].Name(), err)
		}
		// A search must stay on this plan, whatever else comes to wait or is decided.
		address := &url.URL{RawQuery: page.With(v.r.URL, "plan", strconv.Itoa(stacks[0].Index))[1:]}
		q.Only = stacks[0]
		q.Diff, q.Decisions, read = new(page.NewDiff(summary, address)), waiting[0].Decisions(), 0
	} else {
		slices.SortStableFunc(stacks, brief.ByDestroys)
		stacks, q.Pager = page.Slice(v.r.URL, stacks, perPage)
	}
	q.Own = slices.ContainsFunc(stacks, func(s run.Stack) bool { return s.Gate.Admits(v.actor.Name, v.actor.Teams, true) != nil })
	var err error
	if q.Holds, err = v.holds(stacks); err != nil {
		return err
	}
	if q.Brief, err = brief.Read(v.r.Context(), v.Pipeline, "", v.run, stacks, read); err != nil {
		return err
	}
	pages.Write(v.w, "question", page.Frame{Title: q.Question(), Narrow: q.Diff == nil}, q)
	return nil
}

// holds words each freeze that matches some of the stacks. A message leaves
// them out, since it would go on saying so once they are lifted.
func (v *visit) holds(stacks []run.Stack) (holds []string, err error) {
	freezes, err := v.Freezes(v.r.Context(), v.actor)
	for _, s := range stacks {
		if f := s.Frozen(freezes); f != nil {
			if text := fmt.Sprintf("the apply will wait, since %s is %s", f.Pattern, f); !slices.Contains(holds, text) {
				holds = append(holds, text)
			}
		}
	}
	return holds, err
}

// outcome answers with a message, and where each of the plans stands.
func (v *visit) outcome(m page.Message, items []offer.Item) error {
	m.Link = page.Link{Text: "Follow the run in the console", URL: "/runs/" + v.run.ID}
	waiting, _ := v.split(v.items)
	if len(waiting) > 0 {
		m.Link = page.Link{Text: "Go on to " + text.Plural(len(waiting), "waiting plan"), URL: v.r.URL.Path}
	}
	pages.Write(v.w, "outcome", page.Frame{Title: m.Title, Status: m.Status, Narrow: true}, struct {
		page.Message
		Fates   fates
		Waiting bool
	}{m, v.fates(items), len(waiting) > 0})
	return nil
}
