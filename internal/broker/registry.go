package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/run"
)

// ModuleTokens returns the address at which jobs' tokens for the module registry are good.
type ModuleTokens func(context.Context) (string, error)

// moduleObject is written afresh for each module that a checkout publishes.
const moduleObject job.Object = "module.tar.gz"

// registry gives no token to a local run, which has its caller's own, nor to
// an apply, whose modules are in its bundle.
func (c describer) registry(ctx context.Context, r run.Run, s run.Stack) (*job.Registry, error) {
	if r.Local() || c.ModuleTokens == nil || len(c.Access.Config.Registry) == 0 || c.job.Kind == job.Apply {
		return nil, nil
	}
	address, err := c.ModuleTokens(ctx)
	if err != nil {
		return nil, fmt.Errorf("finding the registry's address: %w", err)
	}
	host := registry.HostOf(address)
	err = registry.Registry{DB: c.DB, Access: c.Access}.PermitCalls(ctx, s, host)
	if _, refused := errors.AsType[*access.Refusal](err); refused {
		err = &fault{err}
	}
	return &job.Registry{Host: host, Token: registry.JobToken(c.job)}, err
}

// publishing returns the run of a checkout that is publishing tags, and refuses any other job.
func (c *call) publishing(ctx context.Context) (run.Run, error) {
	if err := c.open(); err != nil {
		return run.Run{}, err
	}
	r, err := c.DB.Run(ctx, c.job.Ref.Run)
	if err == nil && (c.job.Kind != job.Checkout || r.Request.Kind != run.Publish) {
		err = refuse(http.StatusForbidden, "this job publishes no modules")
	}
	return r, err
}

func (c *call) uploadModule(ctx context.Context, _ empty) (job.Link, error) {
	if _, err := c.publishing(ctx); err != nil {
		return job.Link{}, err
	}
	return c.link(ctx, http.MethodPut, c.job.Key(moduleObject))
}

func (c *call) publishModule(ctx context.Context, in job.TaggedModule) (job.ModuleAnswer, error) {
	r, err := c.publishing(ctx)
	if err != nil {
		return job.ModuleAnswer{}, err
	}
	if in.Tag < 0 || in.Tag >= len(r.Origin.Tags) {
		return job.ModuleAnswer{}, refuse(http.StatusBadRequest, "the run has no such tag")
	}
	problem, err := registry.Registry{DB: c.DB, Access: c.Access}.PublishTag(ctx, r.Request.Repository, r.Origin.Tags[in.Tag], in, c.job.Key(moduleObject))
	return job.ModuleAnswer{Problem: problem}, err
}
