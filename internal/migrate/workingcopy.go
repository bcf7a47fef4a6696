package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

// WorkingCopy is the directory that a command adds files to.
type WorkingCopy struct {
	// Root is the repository's, or outside Git the directory itself.
	Root string
	// Repo is nil outside Git, and NoRepo then says why.
	Repo   *git.Repo
	NoRepo error
	// Config is the text of stepform.yaml, or nil when there is none.
	Config []byte
}

// Open finds the working copy that holds dir.
func Open(ctx context.Context, dir string) (w WorkingCopy, err error) {
	w.Root = dir
	if w.Repo, w.NoRepo = git.Open(ctx, dir); w.NoRepo == nil {
		if w.Root = w.Repo.Root(); w.Repo.Bare() {
			return w, fmt.Errorf("%s has no working copy to write in", w.Root)
		}
	} else if _, err := os.Stat(dir); err != nil {
		return w, w.NoRepo
	}
	if w.Config, err = bounded.ReadFile(filepath.Join(w.Root, repoconfig.FileName), stack.MaxFileSize); errors.Is(err, fs.ErrNotExist) {
		return w, nil
	}
	return w, err
}

// Stacks finds the stacks as they would be with these files written, and with
// config, which may be nil, as stepform.yaml unless they have one. Outside Git it finds none.
func (w WorkingCopy) Stacks(ctx context.Context, config []byte, files []File) (stack.Catalog, error) {
	if w.Repo == nil {
		return stack.Catalog{}, nil
	}
	draft, err := w.Repo.Draft(ctx)
	if err != nil {
		return stack.Catalog{}, fmt.Errorf("reading the working copy: %w", err)
	}
	defer draft.Remove()
	contents := map[string][]byte{}
	if config != nil {
		contents[repoconfig.FileName] = config
	}
	for _, file := range files {
		contents[file.Path] = file.Content
	}
	if err := draft.Amend(ctx, repoconfig.FileName, contents); err != nil {
		return stack.Catalog{}, err
	}
	return discover.Stacks(ctx, draft.Repo, draft.Commit)
}
