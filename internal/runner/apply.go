package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// stateLockWait lets a person's own short command finish before an apply gives up on the lock.
const stateLockWait = 30 * time.Second

var lockID = regexp.MustCompile(`(?s)Error acquiring the state lock.*?Lock Info:\s+ID:\s+(\S+)`)

// applyJob is a session that applies a saved plan.
type applyJob struct {
	*session
	journal *journal
}

// applyStack applies the approved plan, once.
func applyStack(ctx context.Context, s *session) error {
	a := applyJob{s, s.secrecy.newJournal()}
	if !s.manifest.own() && !s.manifest.InFile {
		// It names an http backend, which is no longer served.
		return outdated("Stepform was upgraded")
	}
	err := s.runFlow(ctx, func(f *flowJob) error { return a.apply(ctx, f) })
	if s.kept != nil && s.scripted() && !s.kept.ahead() && s.kept.changed() {
		// A script has written the state, as with terraform state rm.
		if stored := s.writing(s.lasting, func(context.Context) error { return nil }); errors.Is(stored, errStale) {
			// That must not pass for an apply that did nothing.
			err = errors.Join(err, errors.New("what a script wrote to the state was not stored, since somebody else had written it meanwhile"))
		} else {
			err = errors.Join(err, stored)
		}
		_, _ = a.markLeft()
	}
	return err
}

func (a applyJob) apply(ctx context.Context, f *flowJob) error {
	if a.manifest.StandIn {
		return a.replaceStandIn(ctx, f)
	}
	err := f.resume(ctx, func() error { return a.initApply(ctx) })
	if err == nil {
		// Scripts can set variables too.
		a.dropChangedVariables()
		err = f.checkSeal()
	}
	if _, scripted := errors.AsType[*scriptError](err); scripted {
		return fmt.Errorf("nothing was applied, because %w", err)
	} else if err != nil {
		return a.explainApply(err)
	}

	watch, err := a.watchFor(a.erroredFile())
	if err != nil {
		return err
	}
	defer watch.Close()
	err = a.writing(ctx, func(ctx context.Context) error {
		apply := func() error { return a.applySaved(ctx, watch) }
		return a.keepUnwritten(a.mustWrite(func() error { return a.logDiagnostics(runnerFiles{a.session}.applyUnseen(apply)) }))
	})
	if err != nil {
		return a.afterFailure(a.explainApply(err))
	}
	outputs, err := a.outputs()
	if a.result.Outputs = outputsHash(outputs); err != nil {
		// The apply is done and must be reported so. A hash like no other makes dependants plan.
		a.log.Say("the outputs could not be read: %v", text.FirstLine(err.Error()))
		a.result.Outputs = "unread:" + a.Work.Digest
	}
	return f.afterApply(ctx, outputs)
}

// mustWrite fails an apply that succeeds without writing kept state. The engines
// write it even if nothing has changed, so that one has put its state somewhere else.
func (a applyJob) mustWrite(apply func() error) error {
	if a.kept == nil {
		return apply()
	}
	never := time.Unix(1e9, 0)
	if err := inOrder(func() error { return os.Chtimes(a.stateFile, never, never) }, apply); err != nil {
		return err
	}
	if info, err := os.Stat(a.stateFile); err != nil || info.ModTime().Equal(never) || info.Size() == 0 {
		return errors.New("the engine reported success and did not write the state that Stepform keeps, so whatever it made is not on record: read the log, and import that")
	}
	return nil
}

// dropChangedVariables leaves to the plan a variable that has changed since, as
// a rotated secret has. Given another value, OpenTofu would refuse, and
// Terraform would print the old one.
func (s *session) dropChangedVariables() {
	for name := range s.env {
		if strings.HasPrefix(name, varPrefix) && s.manifest.Variables[name] != s.variableMark(name) {
			delete(s.env, name)
		}
	}
}

func (a applyJob) initApply(ctx context.Context) error {
	a.dropChangedVariables()
	switch err := (backendChoice{a.session}).initAsPlanned(ctx); {
	case errors.Is(err, errNoWorkspace), a.kept != nil && plan.StateVersion(a.kept.stored) != a.manifest.KeptState:
		return errStale
	case err != nil || a.kept != nil || !a.manifest.EmptyState:
		return err
	}
	// The engines can miss that somebody else made the first state: they compare
	// serials, and both no state and a pushed one may have serial 0.
	state, err := a.pullOnce(ctx)
	if err == nil && plan.StateManages(state) {
		return errStale
	}
	return err
}

// replaceStandIn creates the workspace, now that a plan for it is approved. That
// plan names a stand-in for the backend, so only a new one can be applied.
func (a applyJob) replaceStandIn(ctx context.Context, f *flowJob) error {
	a.result.State.Own = true
	// A bundle of format 1 has the stand-in's override.
	if err := a.tree.RemoveAll(a.inStack(overrideFile)); err != nil {
		return err
	}
	if err := inOrder(func() error { return f.offerStoredPlan(ctx) }, func() error { return f.beforeInit(ctx) }); err != nil {
		return err
	}
	if err := a.createWorkspace(ctx); err != nil && !strings.Contains(engine.Diagnostics(err), "already exists") {
		return err
	}
	return outdated(fmt.Sprintf("the workspace %s was created", a.workspace()))
}

// unhashedFile is in the bundle of a plan that an earlier release made beside a lock file without hashes.
const unhashedFile = "unhashed"

// applySaved applies a plan beside the lock file that it was made with, as the engine demands.
// Where that had no hashes, init has checked the providers against those in the bundle.
func (a applyJob) applySaved(ctx context.Context, watch *os.File) error {
	options := engine.ApplyOptions{Plan: a.inBundle(planFile), Hold: watch, Events: a.journal.take}
	if a.kept == nil {
		options.LockTimeout = a.lockWait
	}
	if _, err := os.Stat(a.inBundle(unhashedFile)); err != nil {
		return a.cli.Apply(ctx, options)
	}
	applied := false
	err := a.providers.WithoutHashes(func() error {
		err := a.cli.Apply(ctx, options)
		applied = err == nil
		return err
	})
	if applied {
		// It stands, even if the lock file could not be put back.
		return nil
	}
	return err
}

// explainApply tells a stale plan from a failure, and names any lock that is in the way.
func (s *session) explainApply(err error) error {
	if engine.IsStale(err) {
		return errStale
	}
	if id := lockID.FindStringSubmatch(engine.Diagnostics(err)); id != nil && s.kept == nil {
		return fmt.Errorf("the state is locked, with lock id %s. If its holder is gone, run `stepform state unlock %s --id %[1]s`\n\n%[3]w", id[1], text.ShellQuote(s.Work.Stack.Name), err)
	}
	return err
}

// markLeft reads and marks the state that was just written.
func (a applyJob) markLeft() ([]byte, error) {
	if a.kept != nil {
		// This spares a command, unless the state is encrypted.
		state := a.kept.stored
		if a.result.State.StateMark = plan.MarkOf(state); a.result.State.Objects != "" {
			return state, nil
		}
	}
	ctx, cancel := context.WithTimeout(a.lasting, a.grace)
	defer cancel()
	state, err := a.cli.PullState(ctx)
	if err == nil {
		a.result.State.StateMark = plan.MarkOf(state)
	}
	return state, err
}

// outputs returns those of the state that was just written.
func (a applyJob) outputs() (job.Exports, error) {
	state, err := a.markLeft()
	if err != nil || len(state) == 0 {
		return nil, err
	}
	a.logOutputs(state)
	return plan.StateOutputs(state)
}

func outputsHash(outputs job.Exports) string {
	values := map[string]json.RawMessage{}
	for name, output := range outputs {
		values[name] = output.Value
	}
	return plan.OutputsHash(values)
}
