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

	"github.com/stepform/stepform/internal/job"
)

func (r *runner) uploadJSON(ctx context.Context, object job.Object, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("writing %s: %w", object, err)
	}
	return r.broker.Upload(ctx, object, content)
}

// uploadStream uploads what write writes, and returns its digest. It goes by
// way of a file in dir, because a presigned PUT needs the length first.
func (r *runner) uploadStream(ctx context.Context, dir string, object job.Object, write func(io.Writer) error) (string, error) {
	file := filepath.Join(dir, string(object))
	sum, err := writeDigested(file, write)
	if err != nil {
		return "", err
	}
	return sum, r.broker.UploadFile(ctx, object, file)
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

// download fetches an object by way of dir, and returns it with its digest, which
// must be want if that is set. The file is gone once it is closed.
func (r *runner) download(ctx context.Context, object job.Object, want, dir string) (*os.File, string, error) {
	file := filepath.Join(dir, string(object))
	if err := r.broker.Download(ctx, object, file); err != nil {
		return nil, "", err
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
