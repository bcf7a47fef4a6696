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

// maxHops bounds the links on the way to one file.
const maxHops = 20

// Tree is a commit or a working copy, from which modules are cut.
type Tree struct {
	entries map[string]git.Entry
	// paths has the keys of entries, sorted.
	paths []string
	// targets says where each link points.
	targets map[string]string
	read    func(ctx context.Context, entries []git.Entry, each func(i int, size int64, content io.Reader) error) error
}

// OfCommit lists a commit.
func OfCommit(ctx context.Context, repo *git.Repo, commit string) (*Tree, error) {
	entries, err := repo.Tree(ctx, commit)
	if err != nil {
		return nil, err
	}
	t := newTree(entries)
	t.read = func(ctx context.Context, entries []git.Entry, each func(int, int64, io.Reader) error) error {
		var ids []string
		for _, entry := range entries {
			ids = append(ids, entry.ID)
		}
		return repo.Blobs(ctx, ids, each)
	}
	links := slices.DeleteFunc(entries, func(e git.Entry) bool { return e.Mode != git.Symlink })
	return t, t.read(ctx, links, func(i int, _ int64, content io.Reader) error {
		target, err := io.ReadAll(io.LimitReader(content, maxName))
		t.targets[links[i].Path] = string(target)
		return err
	})
}

func newTree(entries []git.Entry) *Tree {
	t := &Tree{entries: map[string]git.Entry{}, targets: map[string]string{}}
	for _, entry := range entries {
		t.entries[entry.Path] = entry
	}
	t.paths = slices.Sorted(maps.Keys(t.entries))
	return t
}

// Directories lists those that have configuration files, sorted.
func (t *Tree) Directories() (dirs []string) {
	for _, name := range t.paths {
		if IsConfiguration(name) {
			dirs = append(dirs, path.Dir(name))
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
	var entries []git.Entry
	for _, name := range names {
		entries = append(entries, found[name])
	}
	files, room := Files{}, int64(MaxUnpacked)
	err := t.read(ctx, entries, func(i int, size int64, r io.Reader) error {
		if room -= size; room < 0 {
			return errUnpacked
		}
		content := make([]byte, size)
		if _, err := io.ReadFull(r, content); err != nil {
			return fmt.Errorf("reading %s: %w", entries[i].Path, err)
		}
		files[names[i]] = File{Content: content, Executable: entries[i].Mode == git.Executable}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return files, files.checkNames()
}

// gather adds what is at the tree's path from, under the name as.
func (t *Tree) gather(found map[string]git.Entry, as, from string, depth int) error {
	resolved, ok := t.resolve(from)
	if !ok || depth > maxHops {
		return Invalidf("the link %s leads out of the repository, or round in a circle", from)
	}
	if entry, isFile := t.entries[resolved]; isFile {
		if entry.Mode == git.Submodule {
			return Invalidf("%s is a Git submodule, whose files are not in the repository", resolved)
		} else if len(found) == MaxFiles {
			return errFiles
		}
		found[as] = entry
		return nil
	}
	prefix := strings.TrimPrefix(resolved+"/", "./")
	first, _ := slices.BinarySearch(t.paths, prefix)
	last := first
	for ; last < len(t.paths) && strings.HasPrefix(t.paths[last], prefix); last++ {
		if rest := t.paths[last][len(prefix):]; !leftOut(rest) {
			if err := t.gather(found, path.Join(as, rest), t.paths[last], depth+1); err != nil {
				return err
			}
		}
	}
	if last == first && depth > 0 || depth > 0 && leftOut(resolved) {
		return Invalidf("the link %s points to nothing that can be published", from)
	}
	return nil
}

// resolve follows every link on a path.
func (t *Tree) resolve(name string) (string, bool) {
	at, rest := ".", strings.Split(name, "/")
	for hops := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		target, isLink := t.targets[next]
		switch {
		case next == ".." || isLink && (hops == maxHops || path.IsAbs(target)):
			return "", false
		case isLink:
			hops, rest = hops+1, append(strings.Split(target, "/"), rest...)
		default:
			at = next
		}
	}
	return at, true
}
