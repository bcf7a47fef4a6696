package broker

import (
	"context"
	"net/http"
	"slices"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// tree is for checkouts alone, which run nothing from the repository. Every
// reader checks a tree against its digest all the same.
func (c *call) tree(ctx context.Context, in job.TreeRequest) (job.Link, error) {
	if err := c.open(); err != nil {
		return job.Link{}, err
	} else if c.job.Kind != job.Checkout {
		return job.Link{}, refuse(http.StatusForbidden, "a %s job may not store a tree", c.job.Kind)
	} else if !in.Valid() {
		return job.Link{}, refuse(http.StatusBadRequest, "that is not a tree's digest")
	}
	// Retention must be able to find every hold, so this comes first.
	_, err := c.Pipeline.UpdateJob(ctx, c.job.ID, func(j *run.Job) error {
		if slices.Contains(j.Trees, in.Digest) {
			return store.ErrKeep
		} else if len(j.Trees) == 2 {
			return refuse(http.StatusBadRequest, "a checkout has two trees at most")
		}
		j.Trees = append(j.Trees, in.Digest)
		return nil
	})
	if err != nil {
		return job.Link{}, err
	}
	key, err := c.Pipeline.Trees().Hold(ctx, in.Digest, c.job.Ref.Run)
	if err != nil {
		return job.Link{}, err
	}
	if in.Write {
		return c.link(ctx, http.MethodPut, key)
	}
	return c.link(ctx, http.MethodGet, key)
}
