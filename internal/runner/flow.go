package runner

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strconv"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// flowJob has the scripts, conditions and inputs that the repository gives a session.
type flowJob struct {
	*claimedJob
	session *session
	// inputs are those with which the plan is, or was, made.
	inputs job.Exports
	// facts has the STEPFORM_ variables that become known as the job goes on.
	facts map[string]string
	// runners has the names that starting the session set, which no script may.
	runners map[string]bool
	// sealed hashes the saved plan, once scripts could reach it.
	sealed string
}

// runFlow starts the session and does work. If that fails, it runs the on_failure scripts.
func (s *session) runFlow(ctx context.Context, work func(*flowJob) error) error {
	f := &flowJob{claimedJob: s.claimedJob, session: s, facts: map[string]string{}, runners: map[string]bool{}}
	before := maps.Clone(s.env)
	if err := inOrder(f.takeInputs, func() error { return s.start(ctx) }); err != nil {
		return err
	}
	s.result.Engine = job.Engine{Name: s.cli.Name, Version: s.cli.Version}
	for name, value := range s.env {
		f.runners[name] = before[name] != value
	}
	err := work(f)
	// A stale plan and an unmet condition are no failures: the job is tried again.
	if _, decided := errors.AsType[*ending](err); err != nil && !decided && ctx.Err() == nil {
		f.recoverWith(ctx, f.Work.Hooks.OnFailure, err)
	}
	return err
}

func (j *claimedJob) scripted() bool { return len(j.Work.Hooks.Scripts()) > 0 }

// beforeInit runs the scripts that may still write configuration.
func (f *flowJob) beforeInit(ctx context.Context) error {
	if len(f.Work.Hooks.BeforeInit) == 0 {
		return nil
	}
	err := f.runScripts(ctx, f.Work.Hooks.BeforeInit)
	f.session.cli.Ephemeral, f.session.cli.Constants = readModule(f.session.stackDir)
	return err
}

// afterPlan follows the upload, so nothing that its scripts do can reach the apply.
func (f *flowJob) afterPlan(ctx context.Context, document []byte) error {
	if f.Kind == job.Plan && !f.session.result.Facts.Changes {
		if err := f.exportPlanned(ctx, document); err != nil {
			return err
		}
	}
	if len(f.Work.Hooks.After)+len(f.Work.Hooks.OnFailure) == 0 {
		return nil
	}
	if err := f.offerPlan(document, f.session.result.Facts); err != nil {
		return err
	}
	return f.runScripts(ctx, f.Work.Hooks.After)
}

// offerPlan gives scripts the plan as JSON, its counts, and a copy of the saved plan.
func (f *flowJob) offerPlan(document []byte, facts plan.Facts) error {
	if !stack.ReleaseMarks(f.session.cli.Version) {
		hideValues(f.secrets, plan.SensitiveValues(document))
	}
	saved, err := os.ReadFile(f.session.inBundle(planFile))
	if err == nil {
		err = errors.Join(f.give(planFile, saved), f.give("plan.json", document))
	}
	if err != nil {
		return fmt.Errorf("giving the plan to scripts: %w", err)
	}
	maps.Copy(f.facts, map[string]string{
		"STEPFORM_PLAN": f.file(planFile), "STEPFORM_PLAN_JSON": f.file("plan.json"), "STEPFORM_CHANGES": strconv.FormatBool(facts.Changes),
		"STEPFORM_TO_ADD": strconv.Itoa(facts.Counts.Add), "STEPFORM_TO_CHANGE": strconv.Itoa(facts.Counts.Change), "STEPFORM_TO_DESTROY": strconv.Itoa(facts.Counts.Destroy),
	})
	return nil
}

// offerStoredPlan learns the secrets of a restored bundle's plan, and is offerPlan for it. It also seals the saved plan.
func (f *flowJob) offerStoredPlan(ctx context.Context) error {
	document, err := f.downloadPlan(ctx)
	if err != nil {
		return fmt.Errorf("getting the JSON plan: %w", err)
	}
	read := plan.Open(document)
	if f.session.secrecy.followPlan(read); !f.scripted() {
		return nil
	}
	summary, err := read.Summary(nil)
	if err != nil {
		return fmt.Errorf("getting the plan for scripts: %w", err)
	}
	// The plan's JSON lacks the changes that touch only the state.
	summary.Changes = summary.Changes || !f.Work.SavePlan
	return errors.Join(f.offerPlan(document, summary.Facts), f.checkSeal())
}

func (f *flowJob) downloadPlan(ctx context.Context) ([]byte, error) {
	file, _, err := f.broker.Open(ctx, job.ObjectPlan, "", f.session.dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(unzipped)
}

// checkSeal notes the saved plan's hash the first time, and afterwards refuses another.
func (f *flowJob) checkSeal() error {
	if !f.scripted() && len(f.Work.WaitFor) == 0 {
		return nil
	}
	saved, err := os.ReadFile(f.session.inBundle(planFile))
	sum := fmt.Sprintf("%x", sha256.Sum256(saved))
	if f.sealed == "" {
		f.sealed = sum
		return err
	} else if sum != f.sealed {
		return errors.New("a script changed the saved plan, so it will not be applied: scripts may only change their copy, $STEPFORM_PLAN")
	}
	return nil
}

// afterApply runs the scripts that follow an apply. Outputs is nil when they could not be read.
func (f *flowJob) afterApply(ctx context.Context, outputs job.Exports) error {
	if outputs != nil {
		if err := f.export(f.lasting, outputs); err != nil {
			f.log.Say("%v", err)
			f.note("", "Stacks that take inputs from this one cannot plan until it is run again: "+text.FirstLine(err.Error()))
		}
	}
	if len(f.Work.Hooks.After) == 0 {
		return nil
	}
	var err error
	if outputs != nil {
		err = f.offerValues("OUTPUT", outputs)
	}
	if err == nil {
		err = f.runScripts(ctx, f.Work.Hooks.After)
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("the apply itself succeeded, and the scripts after it did not finish")
	} else if err != nil {
		return fmt.Errorf("the apply itself succeeded, but %w", err)
	}
	return nil
}

// checkPlan runs the scripts that stand between two approvals, on the saved plan.
func checkPlan(ctx context.Context, s *session) error {
	return s.runFlow(ctx, func(f *flowJob) error {
		return inOrder(
			func() error { return f.resume(ctx, func() error { return backendChoice{s}.initAsPlanned(ctx) }) },
			func() error { return f.runScripts(ctx, f.Work.Hooks.After) },
			backendChoice{s}.checkStateUnchanged,
		)
	})
}

// resume takes a restored plan through init, and the scripts before and after that.
func (f *flowJob) resume(ctx context.Context, init func() error) error {
	return inOrder(
		func() error { return f.offerStoredPlan(ctx) },
		func() error { return f.beforeInit(ctx) },
		func() error { _, err := upstreams{f.session}.maskUpstreams(ctx); return err },
		init,
		func() error { return f.runScripts(ctx, f.Work.Hooks.Before) },
	)
}

// inOrder stops at the first step that fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
