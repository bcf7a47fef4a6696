package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
)

// uploaded puts a commit of the uploaded working tree, if there is one, in place
// of head. That commit exists only in the job's directory.
func (c checkoutJob) uploaded(ctx context.Context, repo *git.Repo, head, dir string) (_ *git.Repo, _ string, err error) {
	source := c.Source
	if source.Uploader == "" {
		return repo, head, nil
	}
	parent := head
	if source.Base != "" {
		if parent, err = repo.FetchRev(ctx, source.Base); errors.Is(err, git.ErrUnknownRevision) {
			c.log.Say("%.12s has not been pushed, so the working tree is compared with the branch's head", source.Base)
			parent = head
		} else if err != nil {
			return nil, "", err
		}
		source.Base = parent
	}
	if source.Local {
		if repo, err = repo.Borrow(ctx, filepath.Join(dir, "git")); err != nil {
			return nil, "", err
		}
	}
	file := filepath.Join(dir, string(job.ObjectUpload))
	if err := c.broker.Download(ctx, job.ObjectUpload, file); err != nil {
		return nil, "", err
	}
	defer os.Remove(file)
	archive, err := os.Open(file)
	if err != nil {
		return nil, "", err
	}
	defer archive.Close()
	head, err = repo.Import(ctx, git.Upload{
		Archive: io.LimitReader(archive, job.MaxUpload), MaxBytes: job.MaxUploadUnpacked, MaxFiles: job.MaxUploadFiles,
		Parent: parent, Author: source.Uploader, Subject: "Working tree of " + source.Uploader,
	})
	if err != nil {
		return nil, "", fmt.Errorf("the uploaded working tree cannot be read: %w", err)
	}
	return repo, head, nil
}
