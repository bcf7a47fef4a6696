package plan

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/text"
)

// FailedCheck tells an assertion of a check block that has failed from the engine's other warnings.
func (d Diagnostic) FailedCheck() bool { return d.Summary == "Check block assertion failed" }

// Where is the address and the place, as far as there are any. It holds no value.
func (d Diagnostic) Where() string {
	if d.Address == "" || d.Place() == "" {
		return d.Address + d.Place()
	}
	return fmt.Sprintf("%s (%s)", d.Address, d.Place())
}

// FailedChecks returns those of the warnings that are.
func (d Diagnostics) FailedChecks() []Diagnostic {
	return lo.Filter(d.List, func(one Diagnostic, _ int) bool { return one.FailedCheck() })
}

// ChecksFirst returns the list, with the failed checks ahead of the rest.
func (d Diagnostics) ChecksFirst() []Diagnostic {
	return append(d.FailedChecks(), slices.DeleteFunc(slices.Clone(d.List), Diagnostic.FailedCheck)...)
}

// Tally counts warnings, and has none of their text: "1 failed check and 2 warnings". It is empty for none.
func (d Diagnostics) Tally() string {
	failed := len(d.FailedChecks())
	checks, others := text.Plural(failed, "failed check"), text.Plural(d.Count()-failed, "warning")
	switch {
	case d.Count() == 0:
		return ""
	case failed == 0:
		return others
	case failed < len(d.List):
		return checks + " and " + others
	case d.More > 0:
		// Those that were left out may be checks too.
		return checks + " " + text.More(d.More)
	}
	return checks
}
