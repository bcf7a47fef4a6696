package broker

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/retention"
	"github.com/stepform/stepform/internal/run"
)

func (c *call) link(ctx context.Context, method, key string) (job.Link, error) {
	url, err := c.DB.Objects.Link(ctx, method, key, records.LinkLife)
	return job.Link{URL: url}, err
}

func (c *call) object(ctx context.Context, in job.ObjectRequest) (job.Link, error) {
	// State is never turned away, even from a job that was given up for lost.
	if err := c.open(); err != nil && in.Object != job.ObjectErroredState {
		return job.Link{}, err
	}
	method, find := http.MethodGet, c.readable
	if in.Write {
		method, find = http.MethodPut, c.writable
	}
	key, err := find(ctx, in.Object)
	if err != nil {
		return job.Link{}, err
	} else if key == "" {
		return job.Link{}, refuse(http.StatusForbidden, "a %s job may not %s %q", c.job.Kind, method, in.Object)
	}
	return c.link(ctx, method, key)
}

func (c *call) writable(ctx context.Context, name job.Object) (string, error) {
	kind := c.job.Kind
	switch {
	case kind == job.Checkout && (name == job.ObjectSource || name == job.ObjectFormerSource):
		r, err := c.DB.Run(ctx, c.job.Ref.Run)
		return c.job.SourceKey(r.Request.Kind, name), err
	case kind == job.Checkout && (name == job.ObjectFindings || name == job.ObjectPolicies),
		kind == job.Plan && name == job.ObjectBundle,
		(kind == job.Apply || kind == job.Migrate) && name == job.ObjectErroredState,
		kind != job.Checkout && kind.Runner() != job.Apply && (name == job.ObjectPlan || name == job.ObjectSummary || name == job.ObjectUnmarked):
		return c.job.Key(name), nil
	case (kind == job.Plan || kind == job.Apply) && name == job.ObjectExports:
		return c.job.ExportsKey(), nil
	}
	return "", nil
}

func (c *call) readable(ctx context.Context, name job.Object) (string, error) {
	if name == job.ObjectUpload {
		return c.upload(ctx)
	}
	s, err := c.stack(ctx)
	switch {
	case err != nil:
		return "", err
	case name == job.ObjectSource:
		return s.Source.Key, nil
	case name == job.ObjectTree && s.Source.Tree != "":
		return retention.Trees{DB: c.DB}.Key(ctx, s.Source.Tree)
	case s.Migration != nil && s.Runs(c.job.ID):
		return c.former(ctx, *s.Migration, name)
	case s.Checking() && s.Runs(c.job.ID) && (name == job.ObjectBundle || name == job.ObjectPlan):
		return s.PlanKey(name), nil
	case c.job.Kind == job.Apply && (name == job.ObjectBundle || name == job.ObjectPlan):
		if err := c.applying(s); err != nil {
			return "", err
		}
		return s.PlanKey(name), nil
	}
	return "", nil
}

// former locates what a migration copies a state from.
func (c *call) former(ctx context.Context, m run.Migration, name job.Object) (string, error) {
	switch {
	case name == job.ObjectFormerState:
		return m.Object, nil
	case name == job.ObjectFormerSource:
		return m.From.Key, nil
	case name == job.ObjectFormerTree && m.From.Tree != "":
		return retention.Trees{DB: c.DB}.Key(ctx, m.From.Tree)
	}
	return "", nil
}

// upload locates the working tree that a checkout may read.
func (c *call) upload(ctx context.Context) (string, error) {
	r, err := c.DB.Run(ctx, c.job.Ref.Run)
	if err != nil || c.job.Kind != job.Checkout || r.Request.Upload == "" {
		return "", err
	}
	return records.TreeUploadKey(r.Actor, r.Request.Repository, r.Request.Upload), nil
}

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
