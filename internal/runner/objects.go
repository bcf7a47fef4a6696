package runner

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
)

// UploadJSON stores a value as one of the job's objects.
func (c *brokerClient) UploadJSON(ctx context.Context, object job.Object, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("writing %s: %w", object, err)
	}
	return c.Upload(ctx, object, content)
}

// UploadStream uploads what write writes, and returns its digest. It goes by
// way of a file in dir, because a presigned PUT needs the length first.
func (c *brokerClient) UploadStream(ctx context.Context, dir string, object job.Object, write func(io.Writer) error) (string, error) {
	file := filepath.Join(dir, string(object))
	sum, err := writeDigested(file, write)
	if err != nil {
		return "", err
	}
	return sum, c.UploadFile(ctx, object, file)
}

// writeDigested fills a file, and returns its digest.
func writeDigested(file string, write func(io.Writer) error) (string, error) {
	f, err := os.Create(file)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(f, sum), 256<<10)
	if err := errors.Join(write(buffered), buffered.Flush(), f.Close()); err != nil {
		return "", fmt.Errorf("writing %s: %w", filepath.Base(file), err)
	}
	return digest(sum), nil
}

// Open fetches an object by way of dir, and returns it with its digest, which
// must be want if that is set. The file is gone once it is closed.
func (c *brokerClient) Open(ctx context.Context, object job.Object, want, dir string) (*os.File, string, error) {
	file := filepath.Join(dir, string(object))
	if err := c.retry(ctx, c.withLink(ctx, job.RouteObject, job.ObjectRequest{Object: object}, toFile(file))); err != nil {
		return nil, "", fmt.Errorf("downloading %s: %w", object, err)
	}
	defer os.Remove(file)
	f, err := os.Open(file)
	if err != nil {
		return nil, "", err
	}
	sum := sha256.New()
	if _, err = io.Copy(sum, whole(f)); err == nil && want != "" && digest(sum) != want {
		err = fmt.Errorf("the stored %s has been altered, so nothing was run: start a new run. Its digest is %s, and must be %s", object, digest(sum), want)
	}
	if err != nil {
		return nil, "", errors.Join(err, f.Close())
	}
	return f, digest(sum), nil
}

// whole reads a file from its start, however often that is done.
func whole(f *os.File) io.Reader { return io.NewSectionReader(f, 0, math.MaxInt64) }

func digest(sum hash.Hash) string { return fmt.Sprintf("sha256:%x", sum.Sum(nil)) }

// source has the digests of the two parts of a job's clone.
type source struct {
	Head string `json:"head,omitempty"`
	// Tree is empty for a source of format 1, whose one archive has the files themselves.
	Tree string `json:"tree,omitempty"`
}

// fewPaths is the size of a clone that is as quick to make again as to keep.
const fewPaths = 100

// clone is a job's checkout of its commit.
type clone struct {
	source
	// checkedOut is how the job found it.
	checkedOut git.Snapshot
}

// checkOut gives the job its clone. It refuses a part that has another digest than want, if that has one.
func (r *runner) checkOut(ctx context.Context, dir string, want source) error {
	root := filepath.Join(dir, bundleDir, treeDir)
	head, sum, err := r.broker.Open(ctx, lo.Ternary(r.former, job.ObjectFormerSource, job.ObjectSource), want.Head, dir)
	if err != nil {
		return err
	}
	defer head.Close()
	r.clone.source = source{Head: sum, Tree: want.Tree}
	spare, err := r.spares().Claim(r.spareKey(), root)
	if err == nil && spare == nil {
		err = r.unpackClone(ctx, head, dir, root)
	} else if err == nil && r.Kind == job.Apply {
		// What it publishes must look newer than whatever was published while it waited.
		err = spare.Touch(root)
	}
	if err == nil && want.Tree != "" {
		err = git.CheckOut(ctx, root)
	}
	if err == nil {
		r.clone.checkedOut, err = git.TakeSnapshot(root, spare, nil)
	}
	return err
}

func (r *runner) unpackClone(ctx context.Context, head io.Reader, dir, root string) error {
	if err := archive.Tree.Unpack(head, root); err != nil {
		return fmt.Errorf("unpacking %s: %w", job.ObjectSource, err)
	} else if r.clone.Tree == "" {
		return nil
	}
	tree, _, err := r.broker.Open(ctx, lo.Ternary(r.former, job.ObjectFormerTree, job.ObjectTree), r.clone.Tree, dir)
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := archive.Tree.Unpack(tree, root); err != nil {
		return fmt.Errorf("unpacking %s: %w", job.ObjectTree, err)
	}
	return nil
}

func (r *runner) spares() git.Spares {
	return git.Spares(filepath.Join(r.CacheDir, "clones"))
}

// spareKey keeps a clone within its run, and so a preview's from any deploy.
func (r *runner) spareKey() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, r.Run, r.clone.source)))
}

// spareClone leaves a finished job's clone to the next job of its run on this machine.
func (r *runner) spareClone(dir string) {
	if r.Shared && r.clone.Tree != "" && len(r.clone.checkedOut) > fewPaths {
		// A clone that is not kept goes with the job's directory.
		_ = r.spares().Add(r.spareKey(), filepath.Join(dir, bundleDir, treeDir), r.clone.checkedOut)
	}
}
