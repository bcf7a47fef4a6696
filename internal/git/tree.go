package git

import (
	"context"
	"io"
	"iter"
	"path"
	"slices"
	"sort"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/archive"
)

// Tree presents a commit's files as a file system would, symlinks included, and
// never leads outside the repository. Paths are clean and relative to its root, which is ".".
type Tree struct {
	// Entries is sorted by path.
	Entries []Entry
	// Targets has the content of each symlink, by blob id.
	Targets map[string]string
}

// ReadTree lists a commit's files, and reads its symlinks.
func (r *Repo) ReadTree(ctx context.Context, commit string) (*Tree, error) {
	entries, err := r.Tree(ctx, commit)
	if err != nil {
		return nil, err
	}
	links := lo.FilterMap(entries, func(e Entry, _ int) (string, bool) { return e.ID, e.Mode == Symlink })
	t := &Tree{Entries: entries, Targets: map[string]string{}}
	return t, r.Blobs(ctx, links, func(i int, _ int64, content io.Reader) error {
		// No system follows a longer one.
		target, err := io.ReadAll(io.LimitReader(content, archive.MaxPath))
		t.Targets[links[i]] = string(target)
		return err
	})
}

// Below returns the entries under dir, at any depth.
func (t *Tree) Below(dir string) []Entry {
	from, to, _ := t.span(dir)
	return t.Entries[from:to]
}

type PlaceKind uint8

const (
	AtNothing PlaceKind = iota
	AtFile
	AtDir
	// InSubmodule is a submodule or anything in one.
	InSubmodule
	Outside
)

// Place is where a path leads.
type Place struct {
	Kind PlaceKind
	// Path has no symlink in it.
	Path string
	// Entries indexes what the path depends on: each symlink on the way, and
	// last the file or submodule, if it ends at one.
	Entries []int
}

// Leaves reports whether a clean path is outside the repository.
func Leaves(p string) bool { return p == ".." || strings.HasPrefix(p, "../") || path.IsAbs(p) }

// Within reports whether p is dir or lies below it.
func Within(p, dir string) bool {
	return dir == "." || strings.HasPrefix(p, dir) && (len(p) == len(dir) || p[len(dir)] == '/')
}

// Entry returns the file or submodule at which a place ends.
func (t *Tree) Entry(p Place) Entry { return t.Entries[p.Entries[len(p.Entries)-1]] }

// Index finds an entry by its exact path.
func (t *Tree) Index(p string) (int, bool) {
	return slices.BinarySearchFunc(t.Entries, p, func(e Entry, p string) int { return strings.Compare(e.Path, p) })
}

// span returns the range of the entries below dir, and the length of their common prefix.
func (t *Tree) span(dir string) (from, to, prefix int) {
	if dir == "." {
		return 0, len(t.Entries), 0
	}
	from, _ = t.Index(dir + "/")
	// Most directories are small, so their end is sought from their start.
	reach := 1
	for from+reach < len(t.Entries) && Within(t.Entries[from+reach].Path, dir) {
		reach *= 2
	}
	rest := t.Entries[from:min(from+reach, len(t.Entries))]
	return from, from + sort.Search(len(rest), func(i int) bool { return !Within(rest[i].Path, dir) }), len(dir) + 1
}

// maxLinks is the number of symlinks after which Linux gives up on a path.
const maxLinks = 40

func (t *Tree) Resolve(p string) Place {
	if Leaves(p) {
		return Place{Kind: Outside, Path: p}
	}
	if i, ok := t.Index(p); ok && t.Entries[i].Mode <= Executable {
		return Place{AtFile, p, []int{i}}
	}
	if from, to, _ := t.span(p); from < to {
		return Place{Kind: AtDir, Path: p}
	}
	place := Place{Kind: AtDir, Path: "."}
	for rest := strings.Split(p, "/"); len(rest) > 0; {
		next := path.Join(place.Path, rest[0])
		rest = rest[1:]
		i, found := t.Index(next)
		if found {
			place.Entries = append(place.Entries, i)
		}
		switch {
		case Leaves(next):
			return Place{Outside, next, place.Entries}
		case !found:
			place.Path = next
		case t.Entries[i].Mode == Submodule:
			return Place{InSubmodule, next, place.Entries}
		case t.Entries[i].Mode == Symlink && len(place.Entries) <= maxLinks:
			target := t.Targets[t.Entries[i].ID]
			if path.IsAbs(target) {
				return Place{Outside, target, place.Entries}
			}
			rest = append(strings.Split(target, "/"), rest...)
		case t.Entries[i].Mode == Symlink || len(rest) > 0:
			return Place{AtNothing, next, place.Entries}
		default:
			return Place{AtFile, next, place.Entries}
		}
	}
	if from, to, _ := t.span(place.Path); from == to {
		place.Kind = AtNothing
	}
	return place
}

func (t *Tree) follow(i int) Place {
	if t.Entries[i].Mode <= Executable {
		return Place{AtFile, t.Entries[i].Path, []int{i}}
	}
	return t.Resolve(t.Entries[i].Path)
}

// List yields the name and place of each entry directly in dir.
func (t *Tree) List(dir string) iter.Seq2[string, Place] {
	return func(yield func(string, Place) bool) {
		for i, to, prefix := t.span(dir); i < to; i++ {
			name := t.Entries[i].Path[prefix:]
			if slash := strings.IndexByte(name, '/'); slash >= 0 {
				_, end, _ := t.span(t.Entries[i].Path[:prefix+slash])
				i = end - 1
			} else if !yield(name, t.follow(i)) {
				return
			}
		}
	}
}

// maxVisits bounds how often a walk enters one directory through symlinks.
const maxVisits = 64

// Walk calls visit for everything below dir but directories, with its path
// relative to dir. It enters symlinked directories.
func (t *Tree) Walk(dir string, visit func(name string, place Place)) {
	visits := map[string]int{}
	var walk func(dir, as string, via []int)
	walk = func(dir, as string, via []int) {
		for i, to, prefix := t.span(dir); i < to; i++ {
			name, place := as+t.Entries[i].Path[prefix:], t.follow(i)
			if via != nil {
				place.Entries = slices.Concat(via, place.Entries)
			}
			if place.Kind != AtDir {
				visit(name, place)
			} else if !slices.Contains(via, i) && visits[place.Path] < maxVisits {
				visits[place.Path]++
				walk(place.Path, name+"/", place.Entries)
			}
		}
	}
	walk(dir, "", nil)
}
