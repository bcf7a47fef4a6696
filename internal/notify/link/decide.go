package link

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/page"
)

const mostForm = 64 << 10

// The form's buttons.
const (
	approve = "approve"
	waive   = "waive"
	reject  = "reject"
)

// chosen reads the form. It names stacks by index, and the link supplies their digests.
func (v *visit) chosen() (items []Item, answer string, err error) {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, mostForm)
	bad := refuse(http.StatusBadRequest, "The form is incomplete", "Nothing was decided. Open the link again, and use its buttons.")
	if v.r.ParseForm() != nil {
		return nil, "", bad
	}
	decision, indexes := v.r.PostForm["decision"], slices.Compact(slices.Sorted(slices.Values(v.r.PostForm["plan"])))
	for _, it := range v.items {
		if slices.Contains(indexes, strconv.Itoa(it.Index)) {
			items = append(items, it)
		}
	}
	if len(items) == 0 || len(items) != len(indexes) || len(decision) != 1 || !slices.Contains([]string{approve, waive, reject}, decision[0]) {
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
	if others := slices.DeleteFunc(slices.Clone(items), func(it Item) bool { return it.Stack.AwaitsWaiver() }); answer == approve && len(others) > 0 {
		items = others
	}
	if answer == waive {
		err = v.Control.Waive(v.r.Context(), v.actor, v.run.ID, Refs(items), comment)
	} else {
		err = v.Control.Decide(v.r.Context(), v.actor, v.run.ID, answer == approve, Refs(items), comment)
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
	case wasRefused && refused.Reason == access.Conflict && len(others) > 0:
		return v.outcome(v.whyNotWaiting(others), items)
	case wasRefused && refused.Reason == access.Forbidden:
		return v.outcome(page.Message{Status: http.StatusForbidden, Title: "You cannot decide this", Text: refused.Message}, items)
	case wasRefused:
		return v.outcome(page.Message{Status: http.StatusConflict, Title: "Nothing was decided", Text: refused.Message}, items)
	case answer == waive:
		return v.outcome(page.Message{Title: "Waived", Text: "The waiver holds for this plan alone, which now goes to its approvers."}, items)
	case answer == approve:
		return v.outcome(page.Message{Title: "Approved", Text: "Once a plan has all its approvals, exactly that plan is applied."}, items)
	}
	return v.outcome(page.Message{Title: "Rejected", Text: "A rejected plan is never applied."}, items)
}
