package stack

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/samber/lo"
	"golang.org/x/text/unicode/norm"

	"github.com/stepform/stepform/internal/text"
)

// DefaultWorkspace is the workspace whose stack is named by its directory alone.
const DefaultWorkspace = "default"

// DeclaresNothing is the Reason of a left-out directory that is as good as empty.
const DeclaresNothing = "it declares no resources, modules or outputs"

// CleanName turns a stack's name or pattern, as typed, into its usual form:
// ./envs/prod/ and envs\prod both become envs/prod.
func CleanName(name string) string {
	name = Slashes(name)
	if name == "" {
		return ""
	}
	// In envs/prod/@eu, the slash comes from a shell's completion. In
	// packages/@scope/x, the @ is part of a directory's name.
	if i := strings.LastIndex(name, "/@"); i > 0 && !strings.Contains(name[i+1:], "/") {
		return CleanName(name[:i]) + name[i+1:]
	}
	return CleanPath(name)
}

// CleanPath is CleanName for a path that names no workspace.
func CleanPath(name string) string {
	return path.Clean(strings.TrimLeft(Slashes(name), "/"))
}

// Slashes trims a path and replaces Windows separators, but not a pattern's escapes.
func Slashes(name string) string {
	text := []byte(strings.TrimSpace(name))
	for i, c := range text {
		if c == '\\' && (i+1 == len(text) || !strings.ContainsRune("[]{}?", rune(text[i+1]))) {
			text[i] = '/'
		}
	}
	return string(text)
}

// NameOf names the stack of a directory's workspace.
func NameOf(dir, workspace string) string {
	if workspace == "" || workspace == DefaultWorkspace {
		return dir
	}
	return dir + "@" + workspace
}

// SplitName separates a workspace, which can only be in a name's last part.
func SplitName(name string) (dir, workspace string) {
	if i := strings.LastIndexByte(name, '@'); i > 0 && name[i-1] != '/' && !strings.Contains(name[i:], "/") {
		return name[:i], name[i+1:]
	}
	return name, ""
}

// Match reports whether a doublestar pattern covers a stack's name. A pattern
// without @ covers all of a directory's workspaces.
func Match(pattern, name string) bool {
	if startsDifferently(pattern, name) {
		return false
	}
	pattern, name = norm.NFC.String(pattern), norm.NFC.String(name)
	dir, workspace := SplitName(name)
	if pattern == name || pattern == dir {
		return true
	}
	if workspace == "" && strings.Contains(pattern, "@") && Glob(pattern, name+"@"+DefaultWorkspace) {
		return true
	}
	// Without @, "*eu" is about directories and must not see a workspace named eu.
	return Glob(pattern, dir) || workspace != "" && strings.Contains(pattern, "@") && Glob(pattern, name)
}

// startsDifferently is a quick refusal, for repositories that have a pattern for each service.
func startsDifferently(pattern, name string) bool {
	for i := range min(len(pattern), len(name)) {
		switch p, n := pattern[i], name[i]; {
		case p == '*', p == '?', p == '[', p == '{', p == '\\', n == '@', p >= utf8.RuneSelf, n >= utf8.RuneSelf:
			return false
		case p != n:
			return true
		}
	}
	return false
}

// Glob reports whether a doublestar pattern matches a path. A malformed pattern matches nothing.
func Glob(pattern, name string) bool {
	ok, _ := doublestar.Match(pattern, name)
	return ok
}

// ExcludedBy returns the first pattern that excludes a stack, or "".
func ExcludedBy(patterns []string, name string) string {
	found, _ := lo.Find(patterns, func(pattern string) bool { return Match(pattern, name) || strings.HasPrefix(name, pattern+"/") })
	return found
}

// Find returns the stack that a user named, or an error that says why there is none.
func (c Catalog) Find(name string) (Stack, error) {
	for _, s := range c.Stacks {
		if s.Name == name {
			return s, nil
		}
	}
	name = strings.TrimSuffix(norm.NFC.String(CleanName(name)), "@"+DefaultWorkspace)
	dir, _ := SplitName(name)
	var all, siblings []string
	for _, s := range c.Stacks {
		if norm.NFC.String(s.Name) == name {
			return s, nil
		}
		if all = append(all, s.Name); s.Dir == dir || s.Dir == name {
			siblings = append(siblings, s.Name)
		}
	}
	for _, l := range c.LeftOut {
		if l.Dir == name || l.Dir == dir && len(siblings) == 0 {
			return Stack{}, fmt.Errorf("%q is not a stack: %s", l.Dir, l.Reason)
		}
	}
	if len(siblings) > 0 {
		return Stack{}, fmt.Errorf("unknown stack %q: the stacks of that directory are %s", name, text.Safe(strings.Join(siblings, ", ")))
	}
	if module := c.submodule(dir); module != "" {
		return Stack{}, fmt.Errorf("unknown stack %q: %q is a Git submodule, which Stepform does not fetch", name, module)
	}
	return Stack{}, fmt.Errorf("unknown stack %q%s", name, Suggestion(name, all))
}

// Suggestion returns ": did you mean ...?", or nothing.
func Suggestion(name string, names []string) string {
	near := text.Suggest(name, names)
	if near == "" {
		near, _ = lo.Find(names, func(n string) bool { return path.Base(n) == path.Base(name) })
	}
	if near == "" {
		return ""
	}
	return fmt.Sprintf(": did you mean %q?", near)
}

// Gone reports whether a formerly known stack was really removed: its
// directory declares nothing any more, or its workspace is no longer
// configured. True leads to a destroy plan, so a stack that is excluded,
// unreadable or left out for another reason is not gone.
func (c Catalog) Gone(name, dir string) bool {
	if dir == "" {
		dir, _ = SplitName(name)
	}
	return ExcludedBy(c.Exclude, name) == "" && c.submodule(dir) == "" &&
		!slices.ContainsFunc(c.Stacks, func(s Stack) bool { return s.Name == name || s.Dir == dir && s.unsure() }) &&
		!slices.ContainsFunc(c.LeftOut, func(l LeftOut) bool { return (l.Dir == dir || l.Dir == name) && l.Reason != DeclaresNothing })
}

// unsure reports whether it cannot be told which states the stack's directory has.
func (s Stack) unsure() bool { return s.Error != "" || s.Held != "" && s.State.Key == "" }

func (c Catalog) submodule(dir string) string {
	return lo.FindOrElse(c.Submodules, "", func(module string) bool { return strings.HasPrefix(dir+"/", module+"/") })
}

// CleanNames is CleanName for each.
func CleanNames(names []string) (clean []string) {
	for _, name := range names {
		clean = append(clean, CleanName(name))
	}
	return clean
}
