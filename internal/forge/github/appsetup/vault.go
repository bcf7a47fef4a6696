package appsetup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
)

var errTaken = errors.New("it already holds something: choose another --secret, or replace it with --overwrite")

// vault is the place of one secret.
type vault interface {
	// reserve proves, by writing, that save will work. It loses nothing.
	reserve(ctx context.Context) error
	save(ctx context.Context, value string) error
}

func checkSecret(name deployment.Secret) error {
	if err := name.Check(); err != nil {
		return fmt.Errorf("--secret %w", err)
	}
	switch scheme, id, key := name.Parts(); {
	case scheme == deployment.SchemeEnv:
		return errors.New("--secret needs a place that can be written: file:PATH, secretsmanager:ID or ssm:NAME")
	case key != "":
		return errors.New("--secret takes a whole secret: remove the # and what follows it")
	case scheme == deployment.SchemeSSM && strings.HasPrefix(id, "arn:"):
		return errors.New("--secret takes a parameter by its name, such as ssm:/stepform/github-app, since an ARN cannot be written to")
	}
	return nil
}

func openVault(ctx context.Context, name deployment.Secret, overwrite bool) (vault, error) {
	scheme, id, _ := name.Parts()
	if scheme == deployment.SchemeFile {
		return file{path: id, overwrite: overwrite}, nil
	}
	return openAWS(ctx, scheme, id, overwrite)
}

type file struct {
	path      string
	overwrite bool
}

func (f file) reserve(context.Context) error {
	switch info, err := os.Lstat(f.path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case !f.overwrite:
		return errTaken
	}
	probe, err := f.draft("probe")
	if err != nil {
		return err
	}
	return os.Remove(probe)
}

func (f file) draft(value string) (string, error) {
	return writeNew(filepath.Dir(f.path), ".github-app-*", value)
}

func (f file) save(_ context.Context, value string) error {
	draft, err := f.draft(value)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	if f.overwrite {
		return os.Rename(draft, f.path)
	}
	// Unlike a rename, a link never replaces a file.
	if err = os.Link(draft, f.path); errors.Is(err, fs.ErrExist) {
		return errTaken
	}
	return err
}

// writeNew writes a file that only its owner can read, and returns its path.
func writeNew(dir, pattern, value string) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	out, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = out.WriteString(value + "\n")
	if err = errors.Join(err, out.Sync(), out.Close()); err != nil {
		return "", errors.Join(err, os.Remove(out.Name()))
	}
	return out.Name(), nil
}
