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
	"github.com/stepform/stepform/internal/runner/statebackend"
)

// plan does a plan, a preview or a drift check. Only the first leaves something to apply.
func (r *runner) plan(ctx context.Context, dir string, result *job.Result) error {
	s, err := r.openSource(ctx, dir)
	if err != nil {
		return err
	}
	defer s.close()
	stateless, err := s.placeOutputs(ctx)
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
			func() (err error) { standIn, err = s.initPlan(ctx); return err },
			s.checkUncommittedLock,
			func() error { return f.runScripts(ctx, f.hooks.Before) },
			func() (err error) { document, err = s.makePlan(ctx, f.checkSeal); return err },
		)
		if err != nil {
			return s.explainPlan(err, stateless)
		}
		return inOrder(
			func() error { return s.deliver(ctx, document, standIn, result) },
			f.checkSeal,
			func() error { return f.afterPlan(ctx, document) },
		)
	})
}

// placeOutputs puts each upstream's outputs where terraform_remote_state will
// look for them. It returns the upstreams that have no state yet.
func (s *session) placeOutputs(ctx context.Context) (stateless []string, err error) {
	for _, read := range s.Work.Stack.Reads {
		var outputs job.Outputs
		err := s.broker.Call(ctx, job.RouteOutputs, job.OutputsRequest{Stack: read.Stack}, &outputs)
		switch {
		case err != nil:
		case len(outputs.State) == 0 || string(outputs.State) == "null":
			stateless, err = append(stateless, read.Stack), s.tree.RemoveAll(read.Path)
		default:
			err = s.put(read.Path, outputs.State)
		}
		if err != nil {
			return nil, fmt.Errorf("getting the outputs of %s: %w", read.Stack, err)
		}
	}
	return stateless, nil
}

// makePlan saves a plan, seals it, and returns it as JSON.
func (s *session) makePlan(ctx context.Context, seal func() error) (document []byte, err error) {
	options := engine.PlanOptions{Out: s.inBundle(planFile), Destroy: s.Work.Destroy, Targets: s.Work.Targets, Replace: s.Work.Replace}
	err = inOrder(
		func() error { return s.planMending(ctx, options) },
		seal,
		func() (err error) { document, err = s.show(ctx, options.Out); return err },
	)
	return document, err
}

// deliver reads the plan and uploads what the control plane and the apply need of it.
func (s *session) deliver(ctx context.Context, document []byte, standIn bool, result *job.Result) error {
	summary, err := plan.Read(document, s.secrets.Forms())
	if err == nil {
		result.Bindings, err = s.addStateChanges(ctx, document, &summary)
	}
	if err == nil && !summary.Changes {
		result.Outputs, err = plan.PlannedOutputsHash(document)
	}
	if err != nil {
		return fmt.Errorf("reading the plan: %w", err)
	}
	result.Facts = summary.Facts

	uploads, ctx := errgroup.WithContext(ctx)
	uploads.Go(func() error { return s.uploadJSON(ctx, job.ObjectSummary, summary) })
	uploads.Go(func() error { return s.uploadUnmarked(ctx, document) })
	uploads.Go(func() error {
		_, err := s.uploadStream(ctx, s.dir, job.ObjectPlan, func(w io.Writer) error {
			zipped := gzip.NewWriter(w)
			_, err := zipped.Write(document)
			return errors.Join(err, zipped.Close())
		})
		return err
	})
	if s.Kind == job.Plan && summary.Changes {
		m := manifest{EmptyState: summary.EmptyState, StandIn: standIn, HasData: s.hasData}
		if s.backend != nil {
			m.KeptState = statebackend.Version(s.backend.State())
		}
		uploads.Go(func() (err error) {
			result.Digest, err = s.uploadBundle(ctx, m)
			return err
		})
	}
	return uploads.Wait()
}

// explainPlan adds to a failure the likely causes that the engine cannot know.
func (s *session) explainPlan(err error, stateless []string) error {
	said := engine.Diagnostics(err)
	if said == "" {
		return err
	}
	if s.backend != nil && s.backend.Report().Err != nil {
		err = fmt.Errorf("%w\n\n%w", s.backend.Report().Err, err)
	}
	if len(stateless) > 0 && (strings.Contains(said, "remote_state") || strings.Contains(said, "remote state")) {
		err = fmt.Errorf("this stack reads the outputs of %s, which has not been applied yet\n\n%w", strings.Join(stateless, " and "), err)
	}
	const why = "a preview runs unreviewed code, so it gets only what the rule in deployment.yaml gives as `preview`"
	named := slices.DeleteFunc(slices.Clone(s.Work.Withheld), func(name string) bool {
		variable := regexp.QuoteMeta(strings.TrimPrefix(name, varPrefix))
		asEnv := name == strings.ToUpper(name) && strings.Contains(said, name)
		return !asEnv && !regexp.MustCompile(`variable\s+"`+variable+`"|\bvar\.`+variable+`\b`).MatchString(said)
	})
	switch {
	case len(named) > 0:
		return fmt.Errorf("this preview lacks %s: %s\n\n%w", strings.Join(named, ", "), why, err)
	case len(s.Work.Withheld) > 0:
		return fmt.Errorf("%w\n\nThis preview ran without %s: %s", err, strings.Join(s.Work.Withheld, ", "), why)
	}
	return err
}
