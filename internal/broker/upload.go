package broker

import (
	"context"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
)

// withUpload tells the checkout of a preview that a working tree stands in for the commit.
func withUpload(source *job.Source, r run.Run) *job.Source {
	if source != nil && r.Request.Upload != "" {
		source.Uploader = r.Actor
	}
	return source
}

// upload locates the working tree that a checkout may read.
func (c *call) upload(ctx context.Context) (string, error) {
	r, err := c.DB.Run(ctx, c.job.Ref.Run)
	if err != nil || c.job.Kind != job.Checkout || r.Request.Upload == "" {
		return "", err
	}
	return records.TreeUploadKey(r.Actor, r.Request.Repository, r.Request.Upload), nil
}
