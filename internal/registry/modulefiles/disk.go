package modulefiles

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/stepform/stepform/internal/git"
)

// OfDirectory reads a module from disk. In a working copy it leaves out what
// Git ignores, and a link may lead anywhere in that copy.
func OfDirectory(ctx context.Context, dir string) (Files, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, Invalidf("%s is not a directory", dir)
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	root, names, err := list(ctx, dir)
	if err != nil {
		return nil, err
	}
	t, err := onDisk(root, names)
	if err != nil {
		return nil, err
	}
	within, err := filepath.Rel(root, dir)
	if err != nil {
		return nil, err
	}
	return t.Module(ctx, filepath.ToSlash(within))
}

func list(ctx context.Context, dir string) (root string, names []string, err error) {
	for root = dir; ; root = filepath.Dir(root) {
		// A copy that Git cannot read is an error, or its ignored files would be published.
		if _, err := os.Lstat(filepath.Join(root, ".git")); err == nil {
			repo, err := git.Open(ctx, root)
			if err == nil {
				names, err = repo.Unignored(ctx)
			}
			return root, names, err
		} else if root == filepath.Dir(root) {
			break
		}
	}
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		} else if err == nil && leftOut(name) {
			return fs.SkipDir
		}
		return err
	})
	return dir, names, err
}

// onDisk gives each file its path for an id.
func onDisk(root string, names []string) (*Tree, error) {
	files := &git.Tree{Targets: map[string]string{}}
	for i, name := range names {
		names[i] = path.Clean(name)
	}
	// Git lists a file with a conflict more than once.
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		entry := git.Entry{Path: name, ID: name}
		info, err := os.Lstat(filepath.Join(root, name))
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
			continue
		case err != nil:
			return nil, err
		case info.IsDir():
			entry.Mode = git.Submodule
		case info.Mode().Type() == fs.ModeSymlink:
			entry.Mode = git.Symlink
			if files.Targets[name], err = os.Readlink(filepath.Join(root, name)); err != nil {
				return nil, err
			}
		case !info.Mode().IsRegular():
			continue
		case info.Mode()&0o100 != 0:
			entry.Mode = git.Executable
		}
		files.Entries = append(files.Entries, entry)
	}
	read := func(_ context.Context, ids []string, each func(int, int64, io.Reader) error) error {
		for i, name := range ids {
			f, err := os.OpenInRoot(root, name)
			if err != nil {
				return err
			}
			info, err := f.Stat()
			if err == nil {
				err = each(i, info.Size(), f)
			}
			if f.Close(); err != nil {
				return err
			}
		}
		return nil
	}
	return &Tree{files, read}, nil
}
