package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"regexp"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

var uploadID = regexp.MustCompile(`^[A-Z2-7]{26}$`)

// UploadTree returns a link at which to PUT a working tree, and the id by which a preview names it.
func (c *Control) UploadTree(ctx context.Context, actor access.Actor, repository string) (id, link string, err error) {
	if repository, err = c.ResolveRepository(ctx, actor, repository); err != nil {
		return "", "", err
	}
	if err := c.mayUpload(actor, repository); err != nil {
		return "", "", err
	}
	id = rand.Text()[:26]
	link, err = c.DB.Objects.Link(ctx, http.MethodPut, records.TreeUploadKey(actor.Name, repository, id), records.LinkLife)
	return id, link, err
}

func (c *Control) mayUpload(actor access.Actor, repository string) error {
	return cmp.Or(c.Access.Require(actor, deployment.Planner, repository, ""), c.Access.RequirePreviews(repository))
}

// permitUpload says why a request cannot have the working tree that it names, if it names one.
func (c *Control) permitUpload(ctx context.Context, actor access.Actor, r run.Request, origin run.Origin) error {
	switch {
	case r.Upload == "":
		return nil
	case r.Kind != run.Preview || origin.Pull != nil:
		return access.Refuse(access.Invalid, "an uploaded working tree can only be previewed: merge it to deploy it")
	case r.Commit != "" && r.Dir == "":
		return access.Refuse(access.Invalid, "a preview is of a commit or of an upload, and not of both")
	case !uploadID.MatchString(r.Upload):
		return access.Refuse(access.Invalid, "upload must be an id from POST /uploads")
	}
	if err := c.mayUpload(actor, r.Repository); err != nil {
		return err
	}
	tree, err := c.DB.Objects.Open(ctx, records.TreeUploadKey(actor.Name, r.Repository, r.Upload))
	if errors.Is(err, store.ErrNotFound) {
		return access.Refuse(access.NotFound, "%s has no such upload: it has expired or is someone else's, so run `stepform plan` again", actor.Name)
	} else if err != nil {
		return err
	}
	defer tree.Close()
	// A signed link cannot bound what is sent to it.
	size, err := io.Copy(io.Discard, io.LimitReader(tree, job.MaxUpload+1))
	if size > job.MaxUpload {
		return access.Refuse(access.Invalid, "the upload is over the limit of %d MiB", job.MaxUpload>>20)
	}
	return err
}
