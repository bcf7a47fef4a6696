package modulefiles

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/git"
)

// maxDepth bounds the links to directories on the way to one file.
const maxDepth = 20

// Tree is a commit or a working copy, from which modules are cut.
type Tree struct {
	files *git.Tree
	// read streams the files with those ids, as git.Repo.Blobs does.
	read func(ctx context.Context, ids []string, each func(i int, size int64, content io.Reader) error) error
}

// OfCommit lists a commit.
func OfCommit(ctx context.Context, repo *git.Repo, commit string) (*Tree, error) {
	files, err := repo.ReadTree(ctx, commit)
	return &Tree{files, repo.Blobs}, err
}

// Directories lists those that have configuration files, sorted.
func (t *Tree) Directories() (dirs []string) {
	for _, entry := range t.files.Entries {
		if IsConfiguration(entry.Path) {
			dirs = append(dirs, path.Dir(entry.Path))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// IsConfiguration reports whether an engine would load the file.
func IsConfiguration(name string) bool {
	ext := path.Ext(strings.TrimSuffix(name, ".json"))
	return (ext == ".tf" || ext == ".tofu") && !strings.HasPrefix(path.Base(name), ".")
}

func leftOut(name string) bool {
	return leftByEngine(name) || slices.Contains(strings.Split(name, "/"), ".git")
}

// leftByEngine is what a run leaves behind, which can hold secrets.
func leftByEngine(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == ".terraform" || strings.Contains(part, ".tfstate") || strings.HasSuffix(part, ".tfplan")
	})
}

// Module reads a directory. The engines unpack a link as an empty file, so
// each is replaced by what it points to, which must be in the tree.
func (t *Tree) Module(ctx context.Context, dir string) (Files, error) {
	found := map[string]git.Entry{}
	if err := t.gather(found, ".", dir, 0); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(found))
	if _, isFile := found["."]; isFile || len(names) == 0 {
		return nil, Invalidf("%s is not a directory with files in it", dir)
	}
	var ids []string
	for _, name := range names {
		ids = append(ids, found[name].ID)
	}
	files, room := Files{}, int64(MaxUnpacked)
	err := t.read(ctx, ids, func(i int, size int64, r io.Reader) error {
		if room -= size; room < 0 {
			return errUnpacked
		}
		content := make([]byte, size)
		if _, err := io.ReadFull(r, content); err != nil {
			return fmt.Errorf("reading %s: %w", found[names[i]].Path, err)
		}
		files[names[i]] = File{Content: content, Executable: found[names[i]].Mode == git.Executable}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return files, files.checkNames()
}

// gather adds what is at the tree's path from, under the name as.
func (t *Tree) gather(found map[string]git.Entry, as, from string, depth int) error {
	place := t.files.Resolve(path.Clean(from))
	switch {
	case place.Kind == git.Outside || depth > maxDepth:
		return Invalidf("the link %s leads out of the repository, or round in a circle", from)
	case place.Kind == git.InSubmodule:
		return Invalidf("%s is a Git submodule, whose files are not in the repository", place.Path)
	case place.Kind == git.AtFile && len(found) == MaxFiles:
		return errFiles
	case place.Kind == git.AtFile:
		found[as] = t.files.Entry(place)
		return nil
	case depth > 0 && (place.Kind == git.AtNothing || leftOut(place.Path)):
		return Invalidf("the link %s points to nothing that can be published", from)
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
