package view

import (
	"slices"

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
	{Name: "output", Verb: "output", Sign: "»", ASCII: "?", Tone: "info"},
	{Name: "drift", Verb: "drift", Sign: "≠", ASCII: "?", Tone: "quiet"},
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

// Notes says what a resource's action leaves out.
func Notes(r plan.Resource) (notes []string) {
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
	return notes
}
