package broker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"

	"github.com/stepform/stepform/internal/job"
)

// The provider store has the packages that engines downloaded. An engine checks each
// against its lock file, so whoever overwrites one causes a download and no more.

// addsProviders is true of the jobs that run the default branch.
func (c *call) addsProviders() bool {
	return c.job.Kind == job.Plan || c.job.Kind == job.Drift || c.job.Kind.Runner() == job.Apply
}

func (c describer) providers() *job.Providers {
	if !c.SharesProviders {
		return nil
	}
	return &job.Providers{Add: c.addsProviders()}
}

func (c *call) provider(ctx context.Context, in job.ProviderRequest) (job.Link, error) {
	switch {
	case !c.SharesProviders:
		return job.Link{}, refuse(http.StatusNotFound, "this deployment keeps its providers on disk")
	case c.job.Kind == job.Checkout || in.Write && !c.addsProviders():
		return job.Link{}, refuse(http.StatusForbidden, "a %s job may not do this with the provider store", c.job.Kind)
	case in.Key() == "":
		return job.Link{}, refuse(http.StatusBadRequest, "that is not a provider's address, version, platform and hash")
	}
	s, err := c.openStack(ctx)
	if err != nil {
		return job.Link{}, err
	}
	method := http.MethodGet
	if in.Write {
		method = http.MethodPut
	}
	// A name is easy to guess, so each repository has its own: a provider may be private.
	return c.link(ctx, method, fmt.Sprintf("providers/%.16x/%s", sha256.Sum256([]byte(c.DB.RepositoryID(s.Repository))), in.Key()))
}
