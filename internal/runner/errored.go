package runner

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// erroredFile is where the engine leaves a state that its backend did not take.
func (a applyJob) erroredFile() string {
	return filepath.Join(a.stackDir, string(job.ObjectErroredState))
}

// unwritten returns the state that the engine could not write to its backend, if there is one.
func (a applyJob) unwritten(failure error) []byte {
	if unsaved, _ := engine.Unsaved(failure); unsaved && json.Valid(a.journal.dump) {
		return a.journal.dump
	}
	state, _ := os.ReadFile(a.erroredFile())
	return state
}

// keepUnwritten has kept state take what the engine could not write to its file,
// as on a full disk. If nothing else failed, the apply then has not.
func (a applyJob) keepUnwritten(failure error) error {
	if a.kept == nil || failure == nil {
		return failure
	}
	state := a.unwritten(failure)
	if !json.Valid(state) {
		return failure
	}
	a.kept.unwritten = state
	a.log.Say("the engine could not write the state to its file, so the runner stores it")
	if _, only := engine.Unsaved(failure); only {
		failure = nil
	}
	return errors.Join(failure, os.RemoveAll(a.erroredFile()))
}

// afterFailure marks the state that a failed apply left, saved or not.
func (a applyJob) afterFailure(failure error) error {
	var errored []byte
	if a.kept == nil {
		errored = a.unwritten(failure)
	} else if a.kept.ahead() {
		errored = a.kept.latest
	}
	if len(errored) > 0 {
		a.result.State.StateMark = plan.MarkOf(errored)
		return a.saveErrored(errored, failure)
	} else if errors.Is(failure, errStale) {
		return failure
	}
	state, err := a.markLeft()
	if err != nil {
		// Whatever failed the apply may have failed this too.
		return failure
	}
	return a.explainUnsaved(failure, state)
}

// saveErrored uploads the state that could not be saved, and adds to the failure how to recover.
func (a applyJob) saveErrored(state []byte, failure error) error {
	name := text.ShellQuote(a.Work.Stack.Name)
	push := fmt.Sprintf("`stepform state push %s FILE`", name)
	if a.kept == nil {
		push = fmt.Sprintf("`%s state push FILE` in %s", filepath.Base(a.cli.Path), a.Work.Stack.Dir)
	}
	// The causes are only quoted, so that none of them can change the outcome or hide the advice.
	advise := func(advice string) error {
		return errors.New("the state could not be saved, and applying again would fork it. " + advice + "\n\n" + failure.Error())
	}
	err := a.broker.Upload(a.lasting, job.ObjectErroredState, state)
	if err == nil {
		a.result.ErroredState = true
		_, _ = os.Remove(a.erroredFile()), os.Remove(filepath.Join(a.dir, unstoredLink))
		return advise(fmt.Sprintf("Put it back with `stepform state migrate %s`, or read it with `stepform state pull %[1]s --errored %s`", name, a.Run))
	}
	var written error
	if left, _ := os.ReadFile(a.erroredFile()); !bytes.Equal(left, state) {
		written = os.WriteFile(a.erroredFile(), state, 0o600)
	}
	if written == nil {
		_ = os.Remove(filepath.Join(a.dir, unstoredLink))
	}
	kept, keepErr := a.rescue(a.dir)
	return advise(fmt.Sprintf("It could not be uploaded either (%v). Take %s from the runner's machine as FILE, then run %s",
		errors.Join(err, written, keepErr), cmp.Or(kept, a.erroredFile()), push))
}
