package runner

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// logDiagnostics finishes an apply's journal. A diagnostic can quote a secret
// that the apply itself has made, which only the state that it left can tell.
func (a applyJob) logDiagnostics(failure error) error {
	a.journal.stop()
	nearSecret := func(d engine.Diagnostic) bool {
		return a.secrecy.tracer.At(d.File, d.Line, d.Address).Flat().Source >= plan.Near
	}
	if slices.ContainsFunc(a.journal.diagnostics, nearSecret) {
		state, err := a.latestState()
		a.secrecy.follow(plan.OpenState(state))
		a.secrecy.blind = err != nil
	}
	a.journal.finish(failure)
	return failure
}

// latestState returns, in clear, the last state that the engine wrote or tried to.
func (a applyJob) latestState() ([]byte, error) {
	state := a.journal.dump
	for _, file := range []string{a.erroredFile(), a.stateFile} {
		if len(state) == 0 {
			state, _ = os.ReadFile(file)
		}
	}
	if _, err := plan.StateOutputs(state); err == nil {
		return state, nil
	}
	ctx, cancel := context.WithTimeout(a.lasting, min(a.grace, engine.ShortGrace))
	defer cancel()
	return a.cli.PullState(ctx)
}

// logOutputs writes those of the state that the apply left, and hides its secrets from the scripts that follow.
func (a applyJob) logOutputs(state []byte) {
	left := plan.OpenState(state)
	a.secrecy.follow(left)
	summary, _ := left.Summary(a.secrets.Credentials()) // It has a format.
	if len(summary.Outputs) == 0 {
		return
	}
	var lines strings.Builder
	for _, output := range summary.Outputs {
		fmt.Fprintf(&lines, "%s = %s\n", output.Path, output.After)
	}
	a.log.queue([]byte("\nOutputs:\n\n" + text.SafeLines(lines.String())))
}
