package runner

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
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
	// journal is that of the last plan command.
	journal *journal
}

// planStack does a plan, a preview or a drift check. Only the first leaves something to apply.
func planStack(ctx context.Context, s *session) error {
	p := &planJob{session: s}
	stateless, err := upstreams{p.session}.placeOutputs(ctx)
	if err != nil {
		return err
	}
	options := engine.PlanOptions{Out: p.inBundle(planFile), Destroy: p.Work.Destroy, Targets: p.Work.Targets, Replace: p.Work.Replace}
	return s.runFlow(ctx, func(f *flowJob) error {
		var document []byte
		var sealed []string
		defer func() {
			// A plan that could not be read still has its warnings.
			if p.journal != nil {
				p.journal.finish(nil)
			}
		}()
		err := inOrder(
			func() error { return f.tryConditions(ctx) },
			func() error { return f.beforeInit(ctx) },
			f.placeInputs,
			func() (err error) { sealed, err = upstreams{p.session}.maskUpstreams(ctx); return err },
			func() error { return p.initPlan(ctx) },
			p.checkUncommittedLock,
			func() error { return p.secrecy.learnState(ctx) },
			func() error { return f.runScripts(ctx, f.Work.Hooks.Before) },
			backendChoice{p.session}.checkBackendUnchanged,
			backendChoice{p.session}.checkStateUnchanged,
			func() error { return p.planMending(ctx, options) },
			f.checkSeal,
			func() (err error) { document, err = p.show(ctx, options.Out); return err },
		)
		if err != nil {
			return p.explainPlan(err, stateless, sealed)
		}
		return inOrder(
			func() error { return p.deliver(ctx, document) },
			f.checkSeal,
			func() error { return f.afterPlan(ctx, document) },
			backendChoice{p.session}.checkStateUnchanged,
		)
	})
}

// deliver reads the plan and uploads what the control plane and the apply need of it.
func (p *planJob) deliver(ctx context.Context, document []byte) error {
	read := p.follow(ctx, document, false)
	summary, err := read.Summary(p.secrets.Credentials())
	if err == nil {
		p.result.Bindings, err = p.addStateChanges(ctx, document, &summary)
	}
	if err == nil {
		p.result.State.StateMark, err = p.markBegun(ctx, document)
	}
	if err == nil && !summary.Changes {
		p.result.Outputs, err = plan.PlannedOutputsHash(document)
	}
	if err != nil {
		return fmt.Errorf("reading the plan: %w", err)
	}
	p.result.SecretPaths = p.secrecy.tracer.Paths()
	p.logPlan(ctx, summary)
	summary.Warnings = p.journal.finish(nil).First(plan.MaxSummaryDiagnostics)
	p.result.Facts, p.result.Warnings = summary.Facts, summary.Warnings.First(plan.MaxRecordedDiagnostics)

	uploads, ctx := errgroup.WithContext(ctx)
	uploads.Go(func() error { return p.broker.UploadJSON(ctx, job.ObjectSummary, summary) })
	uploads.Go(func() error { return p.uploadUnmarked(ctx, document, read) })
	uploads.Go(func() error {
		_, err := p.broker.UploadStream(ctx, p.dir, job.ObjectPlan, func(w io.Writer) error {
			zipped := gzip.NewWriter(w)
			_, err := zipped.Write(document)
			return errors.Join(err, zipped.Close())
		})
		return err
	})
	if p.Kind == job.Plan && (summary.Changes || p.Work.SavePlan) {
		p.manifest.EmptyState = summary.EmptyState
		uploads.Go(func() (err error) {
			p.result.Digest, err = p.uploadBundle(ctx)
			return err
		})
	}
	return uploads.Wait()
}

// markBegun marks the state as it was stored when the plan began.
func (p *planJob) markBegun(ctx context.Context, document []byte) (plan.StateMark, error) {
	if p.manifest.StandIn {
		return plan.MarkOf(nil), nil
	} else if p.kept != nil {
		if mark := plan.MarkOf(p.kept.stored); mark.Objects != "" {
			return mark, nil
		}
	}
	// A saved plan has moved objects at their new addresses, and a destroy plan does not say which moved.
	if !p.Work.Destroy && !bytes.Contains(document, []byte(`"previous_address":`)) {
		saved, err := os.ReadFile(p.inBundle(planFile))
		if err != nil {
			return plan.StateMark{}, err
		}
		if mark, err := plan.SavedMark(saved); !errors.Is(err, plan.ErrEncrypted) {
			return mark, err
		}
	}
	state, err := p.pullOnce(ctx)
	return plan.MarkOf(state), err
}

// explainPlan adds to a failure the likely causes that the engine cannot know.
func (p *planJob) explainPlan(err error, stateless, sealed []string) error {
	said := engine.Diagnostics(err)
	if said == "" {
		return err
	}
	switch {
	case len(p.withheldUpstreams) > 0:
		err = fmt.Errorf("this preview lacks the sensitive outputs of %s: a preview gets those only of upstreams that its stack already reads on the default branch\n\n%w", strings.Join(p.withheldUpstreams, " and "), err)
	case !strings.Contains(said, "remote_state") && !strings.Contains(said, "remote state"):
	case len(sealed) > 0:
		err = fmt.Errorf("the state of %s is encrypted, and this stack has no key for it: give it the key in an encryption block, or take the outputs as inputs\n\n%w", strings.Join(sealed, " and "), err)
	case len(stateless) > 0:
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
