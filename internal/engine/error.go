package engine

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

var (
	errorHeading = regexp.MustCompile(`(?m)^Error: (.*)$`)
	// errorPlace is the file and line of a first error that has them.
	errorPlace = regexp.MustCompile(`\AError: .*\n\n(?:  with .*\n)?  on (.+) line (\d+)[,:]`)
	// configWarning is what the engine says before every command when its CLI configuration is missing.
	configWarning = regexp.MustCompile(`(?s)\AThere are some problems with the CLI configuration:\n[^\n]*\n[^\n]*Warning: .*?╵\n`)
)

// commandError is a command that failed, in the engine's own words.
type commandError struct {
	command     string
	diagnostics string
}

func newError(command, stderr string, exit *exec.ExitError) error {
	text := strings.TrimSpace(configWarning.ReplaceAllString(ansi.Strip(strings.ToValidUTF8(stderr, "\uFFFD")), ""))
	if text == "" || !exit.Exited() {
		text = strings.TrimSpace(fmt.Sprintf("The engine ended with %s.\n\n%s", exit.ProcessState, text))
	}
	return &commandError{command, text}
}

// Error starts with a line that can stand alone, as in a list of stacks.
func (e *commandError) Error() string {
	heading, _, _ := strings.Cut(e.diagnostics, "\n")
	if first := errorHeading.FindStringSubmatch(e.diagnostics); first != nil {
		heading = first[1]
	}
	if place := errorPlace.FindStringSubmatch(e.diagnostics); place != nil {
		heading += fmt.Sprintf(" (%s:%s)", place[1], place[2])
	}
	return fmt.Sprintf("%s failed: %s\n\n%s", e.command, heading, e.diagnostics)
}

// Diagnostics returns what the engine said of a failure, if err is one.
func Diagnostics(err error) string {
	if failed, ok := errors.AsType[*commandError](err); ok {
		return failed.diagnostics
	}
	return ""
}

// IsStale reports whether the engine refused a saved plan because the state has
// moved. Only the first errors count, since a provisioner's error can quote any other.
func IsStale(err error) bool {
	for _, heading := range errorHeading.FindAllStringSubmatch(Diagnostics(err), -1) {
		switch heading[1] {
		case "Saved plan is stale", "Saved plan does not match the given state":
			return true
		case "Inconsistent dependency lock file":
		default:
			return false
		}
	}
	return false
}
