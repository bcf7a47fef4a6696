// Package plan reads the engines' JSON plan into what people and rules need:
// counts, changed addresses, and a diff in which sensitive values are masked.
// It reads their state files too.
package plan

import (
	"fmt"
	"regexp"
	"strings"
)

// What an Attribute's side says in place of a value. Strings are always
// quoted, so no value can be taken for one of these.
const (
	Sensitive = "(sensitive value)"
	Unknown   = "(known after apply)"
)

// The lines that enclose a value of several lines.
const (
	TextOpen  = "<<EOT\n"
	TextClose = "\nEOT"
)

// Counts totals a plan. A replacement is one add and one destroy.
type Counts struct {
	Add     int `json:"add"`
	Change  int `json:"change"`
	Destroy int `json:"destroy"`
	Import  int `json:"import"`
	Move    int `json:"move"`
	Forget  int `json:"forget"`
	Outputs int `json:"outputs"`
	// State counts the changes that touch only the state.
	State int `json:"state,omitempty"`
}

func (c Counts) Plus(o Counts) Counts {
	return Counts{
		Add: c.Add + o.Add, Change: c.Change + o.Change, Destroy: c.Destroy + o.Destroy,
		Import: c.Import + o.Import, Move: c.Move + o.Move, Forget: c.Forget + o.Forget,
		Outputs: c.Outputs + o.Outputs, State: c.State + o.State,
	}
}

// String names the totals that are not zero: "2 to add, 1 to destroy".
func (c Counts) String() string {
	outputs := "outputs to change"
	if c.Outputs == 1 {
		outputs = "output to change"
	}
	var parts []string
	for _, total := range []struct {
		n    int
		what string
	}{
		{c.Add, "to add"}, {c.Change, "to change"}, {c.Destroy, "to destroy"},
		{c.Import, "to import"}, {c.Move, "to move"}, {c.Forget, "to forget"}, {c.Outputs, outputs},
		{c.State, "to record in the state"},
	} {
		if total.n != 0 {
			parts = append(parts, fmt.Sprintf("%d %s", total.n, total.what))
		}
	}
	if len(parts) == 0 {
		return "no changes"
	}
	return strings.Join(parts, ", ")
}

// Facts is the part of a plan that rules decide on. It is small and holds no values.
type Facts struct {
	Counts Counts `json:"counts"`
	// Changes is true when applying the plan would do anything at all.
	Changes bool `json:"changes"`
	// Unusual names what Counts cannot express, such as an unknown action or a
	// partial plan. Such a plan always goes to a person.
	Unusual []string `json:"unusual,omitempty"`
	// EmptyState is true when the state held no managed resources before the plan.
	EmptyState bool `json:"empty_state,omitempty"`
}

// Summary is a plan as people read it. Values marked sensitive are not in it.
type Summary struct {
	Facts
	// Resources has destroys and replacements first.
	Resources []Resource  `json:"resources"`
	Outputs   []Attribute `json:"outputs"`
	// Hidden says why no value is shown, if none is.
	Hidden string `json:"hidden,omitempty"`
	// Drift lists what changed outside the engine.
	Drift []Resource `json:"drift,omitempty"`
	// Warnings are the engine's, failed check blocks included.
	Warnings Diagnostics `json:"warnings,omitzero"`
}

// Resource is the planned change to one address.
type Resource struct {
	Address string `json:"address"`
	// Action is create, update, replace, delete, read, forget, import, move, invoke
	// or record. An action that this package does not know keeps the engine's words.
	Action     string      `json:"action"`
	MovedFrom  string      `json:"moved_from,omitempty"`
	Imported   bool        `json:"imported,omitempty"`
	Reason     string      `json:"reason,omitempty"`
	Attributes []Attribute `json:"attributes,omitempty"`
}

// Attribute is one changed value, rendered whole as text. An empty side is absent.
type Attribute struct {
	Path          string `json:"path"`
	Before        string `json:"before,omitempty"`
	After         string `json:"after,omitempty"`
	ForcesReplace bool   `json:"forces_replace,omitempty"`
	// Unchanged is true for what an edited member of a list or a set keeps, which tells it from the others.
	Unchanged bool `json:"unchanged,omitempty"`
}

var cutMark = regexp.MustCompile(`^(?:"|<<EOT\n)?\(\d+ bytes cut\) \.\.\.|\.\.\. \(\d+ bytes cut\)(?:"|\nEOT)?$`)

// Cut reports whether this stands for more than it has. Format 1 cut long values, and long lists of them.
func (a Attribute) Cut() bool {
	cut := func(side string) bool { return strings.Contains(side, " bytes cut)") && cutMark.MatchString(side) }
	return a.Path == "(cut)" || cut(a.Before) || cut(a.After)
}

// Name returns the first step of the path. Later steps can be keys of a map or
// of a JSON string, so show only this much to those not entitled to values.
func (a Attribute) Name() string {
	if i := strings.IndexAny(a.Path, ".["); i > 0 {
		return a.Path[:i]
	}
	return a.Path
}
