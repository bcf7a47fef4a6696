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

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// flowJob is a session with the scripts, conditions and inputs that the repository gives it.
type flowJob struct {
	*session
	result *job.Result
	hooks  flow.Hooks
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
func (s *session) runFlow(ctx context.Context, result *job.Result, start func() error, work func(*flowJob) error) error {
	f := &flowJob{session: s, result: result, hooks: s.Work.Hooks, facts: map[string]string{}, runners: map[string]bool{}}
	before := maps.Clone(s.env)
	if err := inOrder(f.takeInputs, start); err != nil {
		return err
	}
	result.Engine = s.engine()
	for name, value := range s.env {
		f.runners[name] = before[name] != value
	}
	err := work(f)
	// A stale plan and an unmet condition are no failures: the job is tried again.
	if _, decided := errors.AsType[*ending](err); err != nil && !decided && ctx.Err() == nil {
		f.recoverWith(ctx, f.hooks.OnFailure, err)
	}
	return err
}

func (f *flowJob) scripted() bool { return len(f.hooks.Scripts()) > 0 }

// beforeInit runs the scripts that may still write configuration.
func (f *flowJob) beforeInit(ctx context.Context) error {
	if len(f.hooks.BeforeInit) == 0 {
		return nil
	}
	err := f.runScripts(ctx, f.hooks.BeforeInit)
	f.module = readModule(f.stackDir)
	f.cli.Constants = f.module.constants
	return err
}

// afterPlan follows the upload, so nothing that its scripts do can reach the apply.
func (f *flowJob) afterPlan(ctx context.Context, document []byte) error {
	if f.Kind == job.Plan && !f.result.Facts.Changes {
		if err := f.exportPlanned(ctx, document); err != nil {
			return err
		}
	}
	if len(f.hooks.After)+len(f.hooks.OnFailure) == 0 {
		return nil
	}
	if err := f.offerPlan(document, f.result.Facts); err != nil {
		return err
	}
	return f.runScripts(ctx, f.hooks.After)
}

// offerPlan gives scripts the plan as JSON, its counts, and a copy of the saved plan.
func (f *flowJob) offerPlan(document []byte, facts plan.Facts) error {
	f.secrets.Add(plan.SensitiveValues(document)...)
	saved, err := os.ReadFile(f.inBundle(planFile))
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

// offerStoredPlan is offerPlan for a job that has restored a bundle. It also seals the saved plan.
func (f *flowJob) offerStoredPlan(ctx context.Context) error {
	if !f.scripted() {
		return nil
	}
	document, err := f.downloadPlan(ctx)
	var summary plan.Summary
	if err == nil {
		summary, err = plan.Read(document, nil)
	}
	if err != nil {
		return fmt.Errorf("getting the plan for scripts: %w", err)
	}
	// The plan's JSON lacks the changes that touch only the state.
	summary.Changes = summary.Changes || !f.Work.SavePlan
	return errors.Join(f.offerPlan(document, summary.Facts), f.checkSeal())
}

func (f *flowJob) downloadPlan(ctx context.Context) ([]byte, error) {
	file, _, err := f.download(ctx, job.ObjectPlan, "", f.dir)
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
	saved, err := os.ReadFile(f.inBundle(planFile))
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
	if len(f.hooks.After) == 0 {
		return nil
	}
	var err error
	if outputs != nil {
		err = f.offerValues("OUTPUT", outputs)
	}
	if err == nil {
		err = f.runScripts(ctx, f.hooks.After)
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("the apply itself succeeded, and the scripts after it did not finish")
	} else if err != nil {
		return fmt.Errorf("the apply itself succeeded, but %w", err)
	}
	return nil
}

// check runs the scripts that stand between two approvals, on the saved plan.
func (r *runner) check(ctx context.Context, dir string, result *job.Result) error {
	s, m, err := r.openBundle(ctx, dir)
	if err != nil {
		return err
	}
	defer s.close()
	start := func() error { return s.start(ctx, m.Engine.Name, "= "+m.Engine.Version, "") }
	return s.runFlow(ctx, result, start, func(f *flowJob) error {
		return inOrder(
			func() error { return f.offerStoredPlan(ctx) },
			func() error { return f.beforeInit(ctx) },
			func() error {
				if m.StandIn {
					return s.initStandIn(ctx)
				}
				return s.init(ctx, s.workspace(), s.backend == nil)
			},
			func() error { _, err := s.maskState(ctx, m.HasData); return err },
			func() error { return f.runScripts(ctx, f.hooks.Before) },
			func() error { return f.runScripts(ctx, f.hooks.After) },
		)
	})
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
