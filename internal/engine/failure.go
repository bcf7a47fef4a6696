package engine

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// configWarning is what the engine says before every command when its CLI configuration is missing.
var configWarning = regexp.MustCompile(`(?s)\AThere are some problems with the CLI configuration:\n[^\n]*\n[^\n]*Warning: .*?╵\n`)

// commandError is a command that failed, in the engine's own words once they are censored.
type commandError struct {
	command string
	ended   *os.ProcessState
	// said is the text, which has the errors among much else.
	said   string
	errors []Diagnostic
}

func onlyErrors(all []Diagnostic) []Diagnostic {
	return lo.Filter(all, func(d Diagnostic, _ int) bool { return d.Severity == plan.SeverityError })
}

// Explain gives the failure of a plan or an apply the errors among its events, once the caller has censored them.
func Explain(err error, censored []Diagnostic) {
	if failed, ok := errors.AsType[*commandError](err); ok {
		added := onlyErrors(censored)
		failed.said = strings.Join(append(lo.Map(added, func(d Diagnostic, _ int) string { return d.String() }), failed.said), "\n")
		failed.errors = append(added, failed.errors...)
	}
}

func (e *commandError) text() string {
	said := strings.TrimSpace(e.said)
	if said == "" || !e.ended.Exited() {
		return strings.TrimSpace(fmt.Sprintf("The engine ended with %s.\n\n%s", e.ended, said))
	}
	return said
}

// Error starts with a line that can stand alone, as in a list of stacks.
func (e *commandError) Error() string {
	heading := text.FirstLine(e.text())
	if len(e.errors) > 0 {
		if heading = text.FirstLine(e.errors[0].Summary); e.errors[0].File != "" {
			heading += " (" + e.errors[0].Place() + ")"
		}
	}
	return fmt.Sprintf("%s failed: %s\n\n%s", e.command, heading, e.text())
}

// Diagnostics returns what the engine said of a failure, if err is one.
func Diagnostics(err error) string {
	if failed, ok := errors.AsType[*commandError](err); ok {
		return failed.text()
	}
	return ""
}

// Errors returns the same as data.
func Errors(err error) []Diagnostic {
	if failed, ok := errors.AsType[*commandError](err); ok {
		return failed.errors
	}
	return nil
}

// The summaries of a saved plan that is refused because the state has moved, and of an apply whose last write failed.
var (
	staleFailures = []string{"Saved plan is stale", "Saved plan does not match the given state"}
	saveFailures  = []string{"Failed to save state", "Failed to create local state file", "Failed to persist state to backend"}
)

// Decisive reports whether IsStale or Unsaved go by a summary, which must then be left as it is.
func Decisive(summary string) bool {
	return slices.Contains(staleFailures, summary) || slices.Contains(saveFailures, summary)
}

// IsStale reports whether the engine refused a saved plan because the state has moved.
func IsStale(err error) bool {
	first, _ := lo.Find(Errors(err), func(d Diagnostic) bool { return d.Summary != "Inconsistent dependency lock file" })
	return slices.Contains(staleFailures, first.Summary)
}

// Unsaved reports whether an apply could not write its last state, and whether that was its only failure.
func Unsaved(err error) (unsaved, only bool) {
	all := Errors(err)
	count := lo.CountBy(all, func(d Diagnostic) bool { return slices.Contains(saveFailures, d.Summary) })
	return count > 0, count > 0 && count == len(all)
}
