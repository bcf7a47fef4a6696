package broker

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/retention"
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
	var key string
	err := c.DB.Transact(ctx, func(tx records.Tx) error {
		// Retention finds a run's holds through its checkouts.
		j, err := tx.Job(ctx, c.job.ID)
		if !slices.Contains(j.Trees, in.Digest) {
			j.Trees = append(j.Trees, in.Digest)
		}
		if err != nil || len(j.Trees) > 2 {
			return cmp.Or(err, refuse(http.StatusBadRequest, "a checkout has two trees at most"))
		}
		tx.Put(records.JobKey(j.ID), j)
		key, err = retention.Trees{DB: c.DB}.Hold(ctx, tx, in.Digest, j.Ref.Run)
		return err
	})
	if err != nil {
		return job.Link{}, err
	}
	if in.Write {
		return c.link(ctx, http.MethodPut, key)
	}
	return c.link(ctx, http.MethodGet, key)
}
