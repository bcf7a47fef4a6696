// Package plantext turns a plan's summary into what people read: its entries, the
// lines of a text that differ, a search of both, and the whole as plain text. It
// sees only the summary, so it can neither show nor find a secret.
package plantext

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
)

// Action is a way in which something changes, as people are shown it.
type Action struct {
	// Name is the plan's word for it, and Verb ours.
	Name, Verb string
	// Sign is for pages, and ASCII for terminals.
	Sign, ASCII string
	Tone        string
	// Rank orders a diff.
	Rank int
}

// The entry without a name stands for any unknown action.
var actions = []Action{
	{Name: "delete", Verb: "destroy", Sign: "−", ASCII: "-", Tone: "bad"},
	{Name: "replace", Verb: "replace", Sign: "±", ASCII: "-/+", Tone: "bad"},
	{Sign: "?", ASCII: "?", Tone: "warn"},
	{Name: "invoke", Verb: "invoke", Sign: "!", ASCII: "!", Tone: "warn"},
	{Name: "forget", Verb: "forget", Sign: "·", ASCII: ".", Tone: "info"},
	{Name: "update", Verb: "update", Sign: "~", ASCII: "~", Tone: "warn"},
	{Name: "create", Verb: "create", Sign: "+", ASCII: "+", Tone: "good"},
	{Name: "import", Verb: "import", Sign: "←", ASCII: "<-", Tone: "info"},
	{Name: "move", Verb: "move", Sign: "→", ASCII: "->", Tone: "info"},
	{Name: plan.ActionRecord, Verb: "record", Sign: "≡", ASCII: "=", Tone: "info"},
	{Name: "read", Verb: "read", Sign: "=", ASCII: "<=", Tone: "quiet"},
	{Name: "output", Verb: "output", Sign: "»", ASCII: ">", Tone: "info"},
	{Name: "drift", Verb: "drift", Sign: "≠", ASCII: "?", Tone: "quiet"},
	{Name: "warning", Verb: "warning", Sign: "!", ASCII: "!", Tone: "warn"},
}

// ActionOf returns the action with that name, known or not.
func ActionOf(name string) Action {
	rank := slices.IndexFunc(actions, func(a Action) bool { return a.Name == name })
	if rank < 0 {
		unknown := ActionOf("")
		unknown.Name, unknown.Verb = name, name
		return unknown
	}
	action := actions[rank]
	action.Rank = rank
	return action
}

// Destroys reports whether the action loses a resource.
func (a Action) Destroys() bool { return a.Name == "delete" || a.Name == "replace" }

// notes says what a resource's action leaves out.
func notes(r plan.Resource) (notes []string) {
	if r.MovedFrom != "" {
		notes = append(notes, "moved from "+r.MovedFrom)
	}
	if r.Imported && r.Action != "import" {
		notes = append(notes, "imported first")
	}
	switch {
	case r.Action == plan.ActionRecord:
		notes = append(notes, "only in the state: "+r.Reason)
	case r.Action == "forget":
		notes = append(notes, "leaves the state, and is not destroyed")
	case r.Reason != "":
		notes = append(notes, r.Reason)
	}
	if slices.ContainsFunc(r.Attributes, plan.Attribute.Cut) {
		notes = append(notes, "an earlier release cut these values: plan again, or read the engine's diff in the log")
	}
	return notes
}

// Entry is a resource, an output or a warning.
type Entry struct {
	Action     Action
	Address    string
	Notes      []string
	Attributes []plan.Attribute
}

func newEntry(action string, r plan.Resource) Entry {
	e := Entry{Action: ActionOf(action), Address: r.Address, Notes: notes(r), Attributes: r.Attributes}
	if action == "drift" && r.Action == "delete" {
		e.Notes = append(e.Notes, "deleted outside the engine")
	} else if action == "drift" {
		e.Notes = append(e.Notes, "changed outside the engine")
	}
	return e
}

// Entries lists all that a plan changes, with destroys first, then its outputs and its drift.
func Entries(s plan.Summary) []Entry {
	all := make([]Entry, 0, len(s.Resources)+len(s.Drift))
	for _, r := range s.Resources {
		all = append(all, newEntry(r.Action, r))
	}
	for _, rows := range lo.PartitionBy(s.Outputs, plan.Attribute.Name) {
		all = append(all, newEntry("output", plan.Resource{Address: "output." + rows[0].Name(), Attributes: rows}))
	}
	for _, r := range s.Drift {
		all = append(all, newEntry("drift", r))
	}
	slices.SortStableFunc(all, func(a, b Entry) int { return a.Action.Rank - b.Action.Rank })
	return all
}

// WarningEntries lists the engine's warnings, so that they can be paged and searched as changes are.
func WarningEntries(s plan.Summary) []Entry {
	return lo.Map(s.Warnings.ChecksFirst(), func(w plan.Diagnostic, _ int) Entry {
		message := plan.TextOpen + strings.TrimSpace(w.Summary+"\n"+w.Detail) + plan.TextClose
		return Entry{
			Action: ActionOf("warning"), Address: cmp.Or(w.Where(), w.Summary),
			Attributes: []plan.Attribute{{Path: "message", Before: message, After: message, Unchanged: true}},
		}
	})
}
