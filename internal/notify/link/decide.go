package link

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/view"
)

const mostForm = 64 << 10

// answers has the form's buttons.
var answers = map[string]approval.Decision{"approve": {Approve: true}, "waive": {Approve: true, Waiver: true}, "reject": {}}

// consequences says what follows from a decision, by its verb.
var consequences = map[string]string{
	"Approved": "Once a plan has all its approvals, exactly that plan is applied.",
	"Waived":   "The waiver holds for this plan alone, which now goes to its approvers.",
	"Rejected": "A rejected plan is never applied.",
}

var errIncomplete = refuse(http.StatusBadRequest, "The form is incomplete", "Nothing was decided. Open the link again, and use its buttons.")

func (v *visit) readForm() error {
	if base, err := v.URL(v.r.Context()); err != nil {
		return err
	} else if view.Foreign(v.r, base) {
		return refuse(http.StatusForbidden, "This came from another site", "Nothing was decided. Open the link itself, and decide there.")
	}
	// A second tap drops the first one's connection, which must not leave its plans half decided.
	v.r = v.r.WithContext(context.WithoutCancel(v.r.Context()))
	if v.r.Body = http.MaxBytesReader(v.w, v.r.Body, mostForm); v.r.ParseForm() != nil {
		return errIncomplete
	}
	return nil
}

// Comment tidies one that a browser has sent.
func Comment(typed string) string {
	return strings.TrimSpace(strings.ToValidUTF8(strings.ReplaceAll(typed, "\r\n", "\n"), "?"))
}

// formName names the form in a draft, which must not hold the link.
func (v *visit) formName() string { return Route + v.claim.run }

// decide records the visitor's answer for all the plans that the form showed, or for none.
// The form names stacks by index, and the link supplies their digests.
func (v *visit) decide() error {
	decision, indexes := v.r.PostForm["decision"], lo.Uniq(v.r.PostForm["plan"])
	items := v.pick(indexes)
	if len(items) == 0 || len(items) != len(indexes) || len(decision) != 1 || !lo.HasKey(answers, decision[0]) {
		return errIncomplete
	}
	answer := answers[decision[0]]
	answer.Comment = Comment(v.r.PostForm.Get("comment"))
	// The button that approves several plans does not count those that need a waiver.
	if others := lo.Reject(items, func(it Item, _ int) bool { return it.Stack.AwaitsWaiver() }); decision[0] == "approve" && len(others) > 0 {
		items = others
	}
	forms := control.Forms{Control: v.Control, Actor: v.actor}
	told, err := forms.AsRead(v.r.Context(), v.run, answer)
	if err != nil {
		return err
	} else if len(v.stale(items, told)) > 0 {
		return v.refused(&access.Refusal{Reason: access.Conflict}, items, told)
	}
	err = forms.Answer(v.r.Context(), v.run.ID, Refs(items), answer)
	if why, ok := errors.AsType[*access.Refusal](err); ok {
		// The page tells where the plans stand now, whoever got there first.
		if err := v.readPlans(); err != nil {
			return err
		}
		return v.refused(why, v.pick(indexes), told)
	} else if err != nil {
		return err
	}
	done := url.Values{"done": lo.Map(items, func(it Item, _ int) string { return strconv.Itoa(it.Index) })}
	http.Redirect(v.w, v.r, v.r.URL.Path+"?"+done.Encode(), http.StatusSeeOther)
	return nil
}

// stale returns the plans that neither wait for the visitor nor have that very answer.
func (v *visit) stale(items []Item, answer approval.Decision) []Item {
	_, others := v.split(items)
	return slices.DeleteFunc(others, func(it Item) bool { return run.Answered(it.Stack, it.ref(), answer) })
}

func (v *visit) refused(why *access.Refusal, items []Item, answer approval.Decision) error {
	m := view.Message{Status: http.StatusConflict, Title: "Nothing was decided", Text: why.Message}
	if stale := v.stale(items, answer); why.Reason == access.Conflict && len(stale) > 0 {
		m = v.whyNotWaiting(stale)
		m.Text = Unheard(items, answer) + ". " + m.Text
	} else if why.Reason == access.Forbidden {
		m.Status = http.StatusForbidden
	}
	return v.unheard(m, items)
}

// Unheard is the headline for an answer that was refused. In a race, some of its plans may have taken it.
func Unheard(items []Item, answer approval.Decision) string {
	if slices.ContainsFunc(items, func(it Item) bool { return run.Answered(it.Stack, it.ref(), answer) }) {
		return "Only some of the plans have your decision"
	}
	return "Nothing was decided"
}

// unheard answers a form that did not go through, and keeps its comment for the link's next page.
func (v *visit) unheard(m view.Message, items []Item) error {
	view.Draft{Forms: []string{v.formName()}, Fields: url.Values{"comment": v.r.PostForm["comment"]}}.Keep(v.w, v.r)
	return v.outcome(m, items)
}

// done follows a decision. It goes by the records, so that it is as true when it is reloaded.
func (v *visit) done(items []Item) error {
	for _, it := range items {
		if d, ok := lo.Find(it.Decisions(), func(d approval.Decision) bool { return d.Actor == v.actor.Name }); ok {
			return v.outcome(view.Message{Title: d.Verb(), Text: consequences[d.Verb()]}, items)
		}
	}
	if waiting, _ := v.split(items); len(items) == 0 || len(waiting) > 0 {
		http.Redirect(v.w, v.r, v.r.URL.Path, http.StatusSeeOther)
		return nil
	}
	// A stack forgets its decisions when it is planned again.
	m := v.whyNotWaiting(items)
	m.Status = http.StatusOK
	return v.outcome(m, items)
}
