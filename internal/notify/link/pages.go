package link

import (
	"embed"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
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
	if len(stacks) == 1 {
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
	q.Own = slices.ContainsFunc(stacks, func(s run.Stack) bool { return s.Gate.Admits(v.actor.Name, v.actor.Teams, true) != nil })
	freezes, err := v.Control.Freezes(v.r.Context(), v.actor)
	if err != nil {
		return err
	}
	q.Holds = view.Holds(freezes, stacks...)
	if q.Summary, err = Describe(v.r.Context(), v.DB, v.Access, "", v.run, stacks, read); err != nil {
		return err
	}
	pages.Write(v.w, "question", view.Frame{Title: q.Question(), Narrow: q.Diff == nil}, q)
	return nil
}

// outcome answers with a message, and where each of the plans stands.
func (v *visit) outcome(m view.Message, items []Item) error {
	m.Link = view.Link{Text: "Follow the run in the console", URL: view.RunURL("", v.run.ID)}
	waiting, _ := v.split(v.items)
	if len(waiting) > 0 {
		m.Link = view.Link{Text: "Go on to " + text.Plural(len(waiting), "waiting plan"), URL: v.r.URL.Path}
	}
	pages.Write(v.w, "outcome", view.Frame{Title: m.Title, Status: m.Status, Narrow: true}, struct {
		view.Message
		Statuses statusList
		Waiting  bool
	}{m, v.statusList(items), len(waiting) > 0})
	return nil
}

const mostForm = 64 << 10

// answers has the form's buttons, and what each says once it has gone through.
var answers = map[string]view.Message{
	"approve": {Title: "Approved", Text: "Once a plan has all its approvals, exactly that plan is applied."},
	"waive":   {Title: "Waived", Text: "The waiver holds for this plan alone, which now goes to its approvers."},
	"reject":  {Title: "Rejected", Text: "A rejected plan is never applied."},
}

// chosen reads the form. It names stacks by index, and the link supplies their digests.
func (v *visit) chosen() (items []Item, answer string, err error) {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, mostForm)
	bad := refuse(http.StatusBadRequest, "The form is incomplete", "Nothing was decided. Open the link again, and use its buttons.")
	if v.r.ParseForm() != nil {
		return nil, "", bad
	}
	decision, indexes := v.r.PostForm["decision"], slices.Compact(slices.Sorted(slices.Values(v.r.PostForm["plan"])))
	items = lo.Filter(v.items, func(it Item, _ int) bool { return slices.Contains(indexes, strconv.Itoa(it.Index)) })
	if len(items) == 0 || len(items) != len(indexes) || len(decision) != 1 || !lo.HasKey(answers, decision[0]) {
		return nil, "", bad
	}
	return items, decision[0], nil
}

// decide records the visitor's answer for all the plans that the form showed, or for none.
func (v *visit) decide() error {
	items, answer, err := v.chosen()
	if err != nil {
		return err
	}
	if _, others := v.split(items); len(others) > 0 {
		m := v.whyNotWaiting(others)
		m.Text = "Nothing was changed. " + m.Text
		return v.outcome(m, others)
	}
	comment := strings.TrimSpace(strings.ToValidUTF8(strings.ReplaceAll(v.r.PostForm.Get("comment"), "\r\n", "\n"), "?"))
	// The button that approves several plans does not count those that need a waiver.
	if others := slices.DeleteFunc(slices.Clone(items), func(it Item) bool { return it.Stack.AwaitsWaiver() }); answer == "approve" && len(others) > 0 {
		items = others
	}
	if answer == "waive" {
		err = v.Control.Waive(v.r.Context(), v.actor, v.run.ID, Refs(items), comment)
	} else {
		err = v.Control.Decide(v.r.Context(), v.actor, v.run.ID, answer == "approve", Refs(items), comment)
	}
	refused, wasRefused := errors.AsType[*access.Refusal](err)
	if err != nil && !wasRefused {
		return err
	}
	// The page tells where the plans stand now, whoever got there first.
	if err := v.readPlans(); err != nil {
		return err
	}
	if items, _, err = v.chosen(); err != nil {
		return err
	}
	_, others := v.split(items)
	switch {
	case !wasRefused:
		return v.outcome(answers[answer], items)
	case refused.Reason == access.Conflict && len(others) > 0:
		return v.outcome(v.whyNotWaiting(others), items)
	case refused.Reason == access.Forbidden:
		return v.outcome(view.Message{Status: http.StatusForbidden, Title: "You cannot decide this", Text: refused.Message}, items)
	}
	return v.outcome(view.Message{Status: http.StatusConflict, Title: "Nothing was decided", Text: refused.Message}, items)
}
