package discover

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

// group is a set of input files. Stacks share groups, so a large directory
// that thousands of them read is listed and hashed once.
type group struct {
	// entries indexes the tree, in order.
	entries []int
	hash    digest
	// absent says, with advice, what a job would not find of these files.
	absent string
	// filtered names the first of them that is under a Git filter, with advice.
	filtered string
}

type digest [sha256.Size]byte

func hashOf(parts ...string) digest {
	var data []byte
	for _, part := range parts {
		data = append(binary.AppendUvarint(data, uint64(len(part))), part...)
	}
	return sha256.Sum256(data)
}

// selector describes a group.
type selector struct {
	kind selection
	// path may have symlinks in it.
	path    string
	pattern string
	// owner is the reading stack's directory, when path is within it. Other
	// stacks nested there are then skipped.
	owner string
}

type selection uint8

const (
	// onePath is a file, or just the symlinks on the way to anything else.
	onePath selection = iota
	// moduleFiles is what a called module has directly in its directory.
	moduleFiles
	// wholeDir is everything below a directory.
	wholeDir
	// globbed is what matches a doublestar pattern below a directory.
	globbed
	// computed is what could match a pattern with holes below a directory.
	computed
)

func (s *snapshot) group(by selector) *group {
	if g := s.groups[by]; g != nil {
		return g
	}
	g, place := new(group), s.tree.Resolve(by.path)
	s.include(g, by.path, place, true)
	switch {
	case place.Kind != git.AtDir || by.kind == onePath:
	case by.kind == moduleFiles:
		for name, place := range s.tree.List(place.Path) {
			if !isBystander(name) && name != lockFile {
				s.include(g, name, place, false)
			}
		}
	default:
		s.tree.Walk(place.Path, func(name string, file git.Place) {
			if s.selects(by, name) {
				s.include(g, path.Join(by.path, name), file, by.kind != computed)
			}
		})
	}
	s.groups[by] = s.seal(g)
	return g
}

// include adds a place to a group. Needed is true when the engine is sure to read it.
func (s *snapshot) include(g *group, name string, place git.Place, needed bool) {
	g.entries = append(g.entries, place.Entries...)
	if g.filtered == "" {
		g.filtered = s.filtered(place)
	}
	if needed && g.absent == "" {
		g.absent = s.absence(name, place)
	}
}

// absence says why a job's copy of the repository would lack what a path leads to.
func (s *snapshot) absence(name string, place git.Place) string {
	switch {
	case place.Kind == git.InSubmodule:
		return fmt.Sprintf("it needs the Git submodule %s, which Stepform does not fetch: commit those files, or call the module by its Git URL", place.Path)
	case place.Kind == git.Outside && len(place.Entries) > 0:
		return fmt.Sprintf("it needs %s, which a symlink leads out of the repository: commit the file itself", name)
	case s.filtered(place) != "":
		return "it needs " + s.filtered(place)
	}
	return ""
}

func (s *snapshot) seal(g *group) *group {
	slices.Sort(g.entries)
	g.entries = slices.Compact(g.entries)
	parts := make([]string, 0, 3*len(g.entries))
	for _, i := range g.entries {
		entry := s.tree.Entries[i]
		parts = append(parts, entry.Path, entry.ID, string(rune('0'+entry.Mode))+s.attributes[entry.Path].Conversion)
	}
	g.hash = hashOf(parts...)
	return g
}

// selects reports whether a selector takes the file with this name below its directory.
func (s *snapshot) selects(by selector, name string) bool {
	switch by.kind {
	case wholeDir:
		return true
	case globbed:
		return stack.Glob(by.pattern, name)
	}
	if !fitsHoles(by.pattern, name) {
		return false
	}
	// Where nothing is known of the file's name, it is not one of these.
	if base := path.Base(name); strings.HasSuffix(by.pattern, tfconfig.Hole) && (isNotice(base) || isRunSetting(base) && (by.owner != "" || by.path == ".")) {
		return false
	}
	if by.owner != "" {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if s.stackDirs[path.Join(by.path, dir)] {
				return false
			}
		}
	}
	return true
}

// fitsHoles reports whether filling a pattern's holes could give name. A hole
// may be "." or empty, so the slashes next to one need not appear.
func fitsHoles(pattern, name string) bool {
	parts := strings.Split(pattern, tfconfig.Hole)
	rest, ok := strings.CutPrefix(name, parts[0])
	if !ok || !strings.HasSuffix("/"+name, parts[len(parts)-1]) {
		return false
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, rest, ok = strings.Cut(rest, strings.Trim(part, "/")); !ok {
			return false
		}
	}
	return true
}

const lockFile = ".terraform.lock.hcl"

func hasSuffix(name string, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// isBystander reports whether a file next to a module's configuration is no
// input for being there. It still becomes one when something names it.
func isBystander(name string) bool {
	return !tfconfig.IsConfig(name) && (isNotice(name) || isRunSetting(name) || name[0] == '.' && name != lockFile ||
		hasSuffix(strings.ToLower(name), ".md", ".markdown", ".rst", ".adoc", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".drawio", ".pdf", ".example", "_test.go", "tflint.hcl") ||
		hasSuffix(strings.TrimSuffix(strings.TrimSuffix(name, ".hcl"), ".json"), ".tftest", ".tofutest", ".tfmock"))
}

func isNotice(name string) bool {
	stem, _, _ := strings.Cut(strings.ToUpper(name), ".")
	switch stem {
	case "README", "CHANGELOG", "LICENSE", "NOTICE", "CONTRIBUTING", "CODEOWNERS", "OWNERS":
		return stem == name || strings.EqualFold(name, "README") || hasSuffix(strings.ToLower(name), ".md", ".markdown", ".rst", ".adoc", ".txt")
	}
	return false
}

// isRunSetting reports whether a file is one that counts only for the stacks that are set to use it.
func isRunSetting(name string) bool {
	return name == repoconfig.FileName || slices.Contains(toolFiles, name) || hasSuffix(name, ".tfvars", ".tfvars.json", ".tfbackend", ".tfstate", ".tfstate.backup")
}

func isPattern(s string) bool { return strings.ContainsAny(s, `*?[{\`) }

// filtered names a file that is under a Git filter, with advice. It is empty for anything else.
func (s *snapshot) filtered(place git.Place) string {
	switch filter := s.attributes[place.Path].Filter; {
	case filter == "" || place.Kind != git.AtFile:
		return ""
	case filter == "lfs":
		return place.Path + ", which is in Git LFS, and Stepform would get only the pointer: commit the file itself"
	default:
		return fmt.Sprintf("%s, which is under the Git filter %q, and Stepform runs no filters: commit the file without the filter, "+
			"or give a secret as a variable of the deployment", place.Path, filter)
	}
}

// holdFiltered holds the stack if a file that it reads is under a filter.
func (t *tracer) holdFiltered(place git.Place) bool {
	filtered := t.commit.filtered(place)
	if filtered != "" {
		t.hold("it needs %s", filtered)
	}
	return filtered != ""
}
