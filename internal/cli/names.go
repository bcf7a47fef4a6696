package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// unknownStack is a name that fits no stack.
type unknownStack struct {
	// name is the likeliest reading of what was typed.
	name, message string
}

func (e unknownStack) Error() string { return e.message }

// resolveEach turns names as typed into the known ones, without repeats.
func resolveEach(typed []string, resolve func(string) (string, error)) ([]string, error) {
	names, err := lo.MapErr(typed, func(word string, _ int) (string, error) { return resolve(word) })
	return lo.Uniq(names), err
}

// resolveStack reads a name from the repository's root and from the current
// directory, and refuses to choose when both readings are stacks.
func (s *session) resolveStack(word string, known []string, where string) (string, error) {
	fromRoot, fromHere := stack.CleanName(word), s.fromHere(word)
	if filepath.IsAbs(word) && fromHere != "" {
		fromRoot = fromHere
	}
	atRoot, atHere := slices.Contains(known, fromRoot), slices.Contains(known, fromHere)
	switch {
	case atRoot && atHere && fromRoot != fromHere:
		return "", fmt.Errorf("%q could be the stack %s or the stack %s: give an absolute path, or run this from the repository's root", word, fromRoot, fromHere)
	case atRoot:
		return fromRoot, nil
	case atHere:
		return fromHere, nil
	}
	within := slices.DeleteFunc(slices.Clone(known), func(name string) bool {
		return !slices.ContainsFunc([]string{fromRoot + "@", fromRoot + "/", fromHere + "@", fromHere + "/"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	hint := cmp.Or(didYouMean(fromRoot, known), didYouMean(fromHere, known))
	if len(within) > 0 {
		hint = ": did you mean " + text.List(within, 5) + "?"
	} else if hint == "" && len(known) > 0 {
		hint = ": it has " + text.List(known, 5)
	}
	return "", unknownStack{name: fromRoot, message: fmt.Sprintf("%s has no stack %q%s", where, word, hint)}
}

// resolveInRepository knows a commit's stacks and the store's, and why a directory is not a stack.
func (s *session) resolveInRepository(word string, catalog stack.Catalog, stored []api.KnownStack, where string) (string, error) {
	known := stackNames(catalog.Stacks)
	for _, k := range stored {
		known = append(known, k.Path)
	}
	slices.Sort(known)
	name, err := s.resolveStack(word, slices.Compact(known), where)
	unknown, ok := errors.AsType[unknownStack](err)
	if !ok {
		return name, err
	}
	for _, reading := range []string{unknown.name, cmp.Or(s.fromHere(word), unknown.name)} {
		found, err := catalog.Find(reading)
		if err == nil {
			return found.Name, nil
		}
		if slices.ContainsFunc(catalog.LeftOut, func(l stack.LeftOut) bool { return l.Dir == reading }) {
			unknown.message = err.Error()
		}
	}
	return "", unknown
}

// fromHere reads a name as a path on disk. It is empty for one outside the working copy.
func (s *session) fromHere(word string) string {
	if s.copy == nil {
		return ""
	}
	root, err := filepath.EvalSymlinks(s.copy.Root())
	if err != nil {
		return ""
	}
	path := strings.TrimSpace(word)
	if !filepath.IsAbs(path) {
		here, err := filepath.Abs(cmp.Or(s.repo, "."))
		if err != nil {
			return ""
		}
		path = filepath.Join(physical(here), path)
	}
	name, err := filepath.Rel(root, physical(path))
	if err != nil || !filepath.IsLocal(name) {
		return ""
	}
	return stack.CleanName(filepath.ToSlash(name))
}

// physical follows the symlinks in as much of path as exists.
func physical(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(physical(dir), filepath.Base(path))
	}
	return path
}
