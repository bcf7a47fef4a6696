package git

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/archive"
)

// maxLinkDepth bounds the links to directories on the way to one file.
const maxLinkDepth = 20

var (
	errModuleSize  = archive.Invalidf("the module's files are larger than %d MiB in all", archive.MaxModuleUnpacked>>20)
	errModuleFiles = archive.Invalidf("the module has more than %d files", archive.MaxModuleFiles)
)

// ModuleSource is a commit or a working copy, from which modules are cut.
type ModuleSource struct {
	files *Tree
	// read streams the files with those ids, as Repo.Blobs does.
	read func(ctx context.Context, ids []string, each func(i int, size int64, content io.Reader) error) error
}

// ModulesAt lists a commit.
func ModulesAt(ctx context.Context, repo *Repo, commit string) (*ModuleSource, error) {
	files, err := repo.ReadTree(ctx, commit)
	return &ModuleSource{files, repo.Blobs}, err
}

// Directories lists those that have configuration files, sorted.
func (t *ModuleSource) Directories() (dirs []string) {
	for _, entry := range t.files.Entries {
		if archive.IsConfiguration(entry.Path) {
			dirs = append(dirs, path.Dir(entry.Path))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func leftOut(name string) bool {
	return archive.LeftByEngine(name) || slices.Contains(strings.Split(name, "/"), ".git")
}

// Module reads a directory. The engines unpack a link as an empty file, so
// each is replaced by what it points to, which must be in the tree.
func (t *ModuleSource) Module(ctx context.Context, dir string) (archive.Module, error) {
	found := map[string]Entry{}
	if err := t.gather(found, ".", dir, 0); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(found))
	if _, isFile := found["."]; isFile || len(names) == 0 {
		return nil, archive.Invalidf("%s is not a directory with files in it", dir)
	}
	ids := lo.Map(names, func(name string, _ int) string { return found[name].ID })
	files, room := archive.Module{}, int64(archive.MaxModuleUnpacked)
	err := t.read(ctx, ids, func(i int, size int64, r io.Reader) error {
		if room -= size; room < 0 {
			return errModuleSize
		}
		content := make([]byte, size)
		if _, err := io.ReadFull(r, content); err != nil {
			return fmt.Errorf("reading %s: %w", found[names[i]].Path, err)
		}
		files[names[i]] = archive.ModuleFile{Content: content, Executable: found[names[i]].Mode == Executable}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return files, files.CheckNames()
}

// gather adds what is at the tree's path from, under the name as.
func (t *ModuleSource) gather(found map[string]Entry, as, from string, depth int) error {
	place := t.files.Resolve(path.Clean(from))
	switch {
	case place.Kind == Outside || depth > maxLinkDepth:
		return archive.Invalidf("the link %s leads out of the repository, or round in a circle", from)
	case place.Kind == InSubmodule:
		return archive.Invalidf("%s is a Git submodule, whose files are not in the repository", place.Path)
	case place.Kind == AtFile && len(found) == archive.MaxModuleFiles:
		return errModuleFiles
	case place.Kind == AtFile:
		found[as] = t.files.Entry(place)
		return nil
	case depth > 0 && (place.Kind == AtNothing || leftOut(place.Path)):
		return archive.Invalidf("the link %s points to nothing that can be published", from)
	}
	for _, entry := range t.files.Below(place.Path) {
		if rest := strings.TrimPrefix(entry.Path, place.Path+"/"); !leftOut(rest) {
			if err := t.gather(found, path.Join(as, rest), entry.Path, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// ModuleOnDisk reads a module from disk. In a working copy it leaves out what
// Git ignores, and a link may lead anywhere in that copy.
func ModuleOnDisk(ctx context.Context, dir string) (archive.Module, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, archive.Invalidf("%s is not a directory", dir)
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	root, names, err := listOnDisk(ctx, dir)
	if err != nil {
		return nil, err
	}
	t, err := onDisk(root, names)
	if err != nil {
		return nil, err
	}
	within, _ := filepath.Rel(root, dir) // Both are absolute.
	return t.Module(ctx, filepath.ToSlash(within))
}

func listOnDisk(ctx context.Context, dir string) (root string, names []string, err error) {
	for root = dir; ; root = filepath.Dir(root) {
		// A copy that Git cannot read is an error, or its ignored files would be published.
		if _, err := os.Lstat(filepath.Join(root, ".git")); err == nil {
			repo, err := Open(ctx, root)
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
func onDisk(root string, names []string) (*ModuleSource, error) {
	files := &Tree{Targets: map[string]string{}}
	for i, name := range names {
		names[i] = path.Clean(name)
	}
	// Git lists a file with a conflict more than once.
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		entry := Entry{Path: name, ID: name}
		info, err := os.Lstat(filepath.Join(root, name))
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
			continue
		case err != nil:
			return nil, err
		case info.IsDir():
			entry.Mode = Submodule
		case info.Mode().Type() == fs.ModeSymlink:
			entry.Mode = Symlink
			if files.Targets[name], err = os.Readlink(filepath.Join(root, name)); err != nil {
				return nil, err
			}
		case !info.Mode().IsRegular():
			continue
		case info.Mode()&0o100 != 0:
			entry.Mode = Executable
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
	return &ModuleSource{files, read}, nil
}
