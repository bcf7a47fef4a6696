package runner

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// planJob is a session that makes a plan.
type planJob struct {
	*session
	// hasData is true once the plan has met a terraform_data in a state that is not at hand.
	hasData bool
}

// plan does a plan, a preview or a drift check. Only the first leaves something to apply.
func (r *runner) plan(ctx context.Context, dir string, result *job.Result) error {
	s, err := r.openSource(ctx, dir)
	if err != nil {
		return err
	}
	defer s.close()
	p := &planJob{session: s}
	stateless, err := p.placeOutputs(ctx)
	if err != nil {
		return err
	}
	start := func() error { return s.start(ctx, r.Work.Stack.Engine, r.Work.Stack.Version, "") }
	return s.runFlow(ctx, result, start, func(f *flowJob) error {
		var standIn bool
		var document []byte
		err := inOrder(
			func() error { return f.tryConditions(ctx) },
			func() error { return f.beforeInit(ctx) },
			f.placeInputs,
			func() (err error) { standIn, err = p.initPlan(ctx); return err },
			p.checkUncommittedLock,
			func() error { return f.runScripts(ctx, f.hooks.Before) },
			func() (err error) { document, err = p.makePlan(ctx, f.checkSeal); return err },
		)
		if err != nil {
			return p.explainPlan(err, stateless)
		}
		return inOrder(
			func() error { return p.deliver(ctx, document, standIn, result) },
			f.checkSeal,
			func() error { return f.afterPlan(ctx, document) },
		)
	})
}

// placeOutputs puts each upstream's outputs where terraform_remote_state will
// look for them. It returns the upstreams that have no state yet.
func (p *planJob) placeOutputs(ctx context.Context) (stateless []string, err error) {
	for _, read := range p.Work.Stack.Reads {
		var outputs job.Outputs
		err := p.broker.Call(ctx, job.RouteOutputs, job.OutputsRequest{Stack: read.Stack}, &outputs)
		switch {
		case err != nil:
		case len(outputs.State) == 0 || string(outputs.State) == "null":
			stateless, err = append(stateless, read.Stack), p.tree.RemoveAll(read.Path)
		default:
			err = p.put(read.Path, outputs.State)
		}
		if err != nil {
			return nil, fmt.Errorf("getting the outputs of %s: %w", read.Stack, err)
		}
	}
	return stateless, nil
}

// makePlan saves a plan, seals it, and returns it as JSON.
func (p *planJob) makePlan(ctx context.Context, seal func() error) (document []byte, err error) {
	options := engine.PlanOptions{Out: p.inBundle(planFile), Destroy: p.Work.Destroy, Targets: p.Work.Targets, Replace: p.Work.Replace}
	err = inOrder(
		func() error { return p.planMending(ctx, options) },
		seal,
		func() (err error) { document, err = p.show(ctx, options.Out); return err },
	)
	return document, err
}

// deliver reads the plan and uploads what the control plane and the apply need of it.
func (p *planJob) deliver(ctx context.Context, document []byte, standIn bool, result *job.Result) error {
	summary, err := plan.Read(document, p.secrets.Forms())
	if err == nil {
		result.Bindings, err = p.addStateChanges(ctx, document, &summary)
	}
	if err == nil && !summary.Changes {
		result.Outputs, err = plan.PlannedOutputsHash(document)
	}
	if err != nil {
		return fmt.Errorf("reading the plan: %w", err)
	}
	result.Facts = summary.Facts

	uploads, ctx := errgroup.WithContext(ctx)
	uploads.Go(func() error { return p.uploadJSON(ctx, job.ObjectSummary, summary) })
	uploads.Go(func() error { return p.uploadUnmarked(ctx, document) })
	uploads.Go(func() error {
		_, err := p.uploadStream(ctx, p.dir, job.ObjectPlan, func(w io.Writer) error {
			zipped := gzip.NewWriter(w)
			_, err := zipped.Write(document)
			return errors.Join(err, zipped.Close())
		})
		return err
	})
	if p.Kind == job.Plan && (summary.Changes || p.Work.SavePlan) {
		m := manifest{EmptyState: summary.EmptyState, StandIn: standIn, HasData: p.hasData}
		if p.backend != nil {
			m.KeptState = stateVersion(p.backend.State())
		}
		uploads.Go(func() (err error) {
			result.Digest, err = p.uploadBundle(ctx, m)
			return err
		})
	}
	return uploads.Wait()
}

// explainPlan adds to a failure the likely causes that the engine cannot know.
func (p *planJob) explainPlan(err error, stateless []string) error {
	said := engine.Diagnostics(err)
	if said == "" {
		return err
	}
	if p.backend != nil && p.backend.Report().Err != nil {
		err = fmt.Errorf("%w\n\n%w", p.backend.Report().Err, err)
	}
	if len(stateless) > 0 && (strings.Contains(said, "remote_state") || strings.Contains(said, "remote state")) {
		err = fmt.Errorf("this stack reads the outputs of %s, which has not been applied yet\n\n%w", strings.Join(stateless, " and "), err)
	}
	const why = "a preview runs unreviewed code, so it gets only what the rule in deployment.yaml gives as `preview`"
	named := slices.DeleteFunc(slices.Clone(p.Work.Withheld), func(name string) bool {
		variable := regexp.QuoteMeta(strings.TrimPrefix(name, varPrefix))
		asEnv := name == strings.ToUpper(name) && strings.Contains(said, name)
		return !asEnv && !regexp.MustCompile(`variable\s+"`+variable+`"|\bvar\.`+variable+`\b`).MatchString(said)
	})
	switch {
	case len(named) > 0:
		return fmt.Errorf("this preview lacks %s: %s\n\n%w", strings.Join(named, ", "), why, err)
	case len(p.Work.Withheld) > 0:
		return fmt.Errorf("%w\n\nThis preview ran without %s: %s", err, strings.Join(p.Work.Withheld, ", "), why)
	}
	return err
}
