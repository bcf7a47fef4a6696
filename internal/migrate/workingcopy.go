// Package migrate adds files to a working copy: a repository's first configuration,
// a new service's stacks from its template, and what Atlantis, HCP Terraform and
// Terrakube have, as stepform.yaml, var files and suggested rules.
package migrate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

type File struct {
	// Path is relative to the root, with slashes.
	Path    string
	Content []byte
	// Mode is the permission. Zero keeps that of a replaced file, and is 0644 for a new one.
	Mode fs.FileMode
}

type WriteOptions struct{ DryRun, Force bool }

type Action string

const (
	Create    Action = "create"
	Replace   Action = "replace"
	Unchanged Action = "unchanged"
)

// Change is what was done to one file, or would be in a dry run.
type Change struct {
	Path   string `json:"path"`
	Action Action `json:"action"`
}

// ExistsError lists the files that exist with other content.
type ExistsError struct{ Paths []string }

func (e *ExistsError) Error() string {
	return "nothing was written, because other content is in " + text.List(e.Paths, 10) + ": pass --force to overwrite"
}

// Write puts files under dir, and returns a change for each, in order. Without Force,
// files with other content give an *ExistsError along with the changes, in a dry run too.
//
// It looks at every path before it writes any, so a refusal changes nothing. A file that
// already has the wanted content is no obstacle, so an interrupted command can be run again.
func Write(dir string, files []File, options WriteOptions) ([]Change, error) {
	files, err := cleaned(files)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the directory to write: %w", err)
	}
	defer root.Close()
	changes, err := compareFiles(root, files)
	if err != nil {
		return nil, err
	}
	taken := lo.FilterMap(changes, func(c Change, _ int) (string, bool) { return c.Path, c.Action == Replace })
	if len(taken) > 0 && !options.Force {
		return changes, &ExistsError{taken}
	}
	if options.DryRun {
		return changes, nil
	}
	files = lo.Reject(files, func(_ File, i int) bool { return changes[i].Action == Unchanged })
	if err := writeFiles(root, files); err != nil {
		return nil, err
	}
	return changes, nil
}

// cleaned checks the paths by themselves and against each other. It ignores
// case, since the files go into a repository that someone will clone on a Mac.
func cleaned(files []File) ([]File, error) {
	files = slices.Clone(files)
	seen := map[string]string{}
	for i, file := range files {
		name := path.Clean(file.Path)
		folded := strings.ToLower(name)
		switch {
		case !filepath.IsLocal(name) || name == ".":
			return nil, fmt.Errorf("%q is not a file inside the directory being written", file.Path)
		case strings.ContainsFunc(name, unicode.IsControl):
			return nil, fmt.Errorf("the path %q has a control character", file.Path)
		case slices.Contains(strings.Split(folded, "/"), ".git"):
			return nil, fmt.Errorf("%q is among Git's own files", file.Path)
		case seen[folded] != "":
			return nil, fmt.Errorf("%s and %s would be the same file", seen[folded], name)
		}
		files[i].Path, seen[folded] = name, name
	}
	for _, file := range files {
		for dir := path.Dir(file.Path); dir != "."; dir = path.Dir(dir) {
			if other := seen[strings.ToLower(dir)]; other != "" {
				return nil, fmt.Errorf("%s would be both a file and the directory of %s", other, file.Path)
			}
		}
	}
	return files, nil
}

// compareFiles compares files with what is in root, and settles their modes.
func compareFiles(root *os.Root, files []File) ([]Change, error) {
	changes := lo.Map(files, func(file File, _ int) Change { return Change{file.Path, Create} })
	for i, file := range files {
		info, err := root.Lstat(file.Path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			return nil, fmt.Errorf("cannot write %s: %w", file.Path, err)
		case !info.Mode().IsRegular():
			return nil, fmt.Errorf("cannot write %s: a directory, a link or a device is in its place", file.Path)
		}
		files[i].Mode, changes[i].Action = cmp.Or(file.Mode, info.Mode().Perm()), Replace
		if info.Size() != int64(len(file.Content)) {
			continue
		}
		content, err := root.ReadFile(file.Path)
		if err != nil {
			return nil, fmt.Errorf("comparing %s: %w", file.Path, err)
		}
		if bytes.Equal(content, file.Content) {
			changes[i].Action = Unchanged
		}
	}
	return changes, nil
}

// writeFiles writes every file under a passing name before it renames any, so a full
// disk leaves the old files as they were.
func writeFiles(root *os.Root, files []File) error {
	staged := make([]string, len(files))
	for i, file := range files {
		parent := path.Dir(file.Path)
		if err := root.MkdirAll(parent, 0o755); err != nil {
			return fmt.Errorf("writing %s: %w", file.Path, err)
		}
		staged[i] = path.Join(parent, ".stepform-"+rand.Text()+".tmp")
		defer func() { _ = root.Remove(staged[i]) }() // It is gone once renamed.
		if err := root.WriteFile(staged[i], file.Content, cmp.Or(file.Mode.Perm(), 0o644)); err != nil {
			return fmt.Errorf("writing %s: %w", file.Path, err)
		}
	}
	for i, file := range files {
		if err := root.Rename(staged[i], file.Path); err != nil {
			return fmt.Errorf("writing %s: %w", file.Path, err)
		}
	}
	return nil
}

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
	return discover.Outside{}.Stacks(ctx, draft.Repo, draft.Commit)
}

// CheckStacks compares discovery before and after files are added. It refuses
// unless each new directory is a sound stack with a state of its own, and every
// earlier stack is still one. It returns the new stacks.
func CheckStacks(before, after stack.Catalog, dirs []string) (added []stack.Stack, warnings []string, err error) {
	var faults []error
	for _, dir := range dirs {
		found := slices.DeleteFunc(slices.Clone(after.Stacks), func(s stack.Stack) bool { return s.Dir != dir })
		if _, err := after.Find(dir); len(found) == 0 {
			faults = append(faults, err)
		}
		for _, s := range found {
			switch other := sharer(after, s); {
			case s.Error != "":
				faults = append(faults, fmt.Errorf("%s would not be valid: %s", s.Name, s.Error))
			case other != "":
				faults = append(faults, fmt.Errorf("%s would use the same state as %s: put the stack's path in the state's key", s.Name, other))
			case s.Held != "":
				warnings = append(warnings, s.Name+" is held: "+s.Held)
			case s.State.Key == "":
				warnings = append(warnings, "Git does not say where the state of "+s.Name+" is: make sure that it is the stack's own")
			}
			added = append(added, s)
		}
	}
	for _, s := range before.Stacks {
		if _, err := after.Find(s.Name); err != nil {
			faults = append(faults, fmt.Errorf("with the new stacks, %w", err))
		}
	}
	const most = 5
	if len(faults) > most {
		faults = append(faults[:most], fmt.Errorf("and %d more", len(faults)-most))
	}
	return added, warnings, errors.Join(faults...)
}

// sharer names a stack, or a directory that is left out, which has the same state as s.
func sharer(c stack.Catalog, s stack.Stack) string {
	for _, other := range c.Stacks {
		sameKey := s.State.Key != "" && s.State.Key == other.State.Key
		// Without a bucket in Git, one name is as much of a collision as can be seen.
		sameName := (s.State.Key == "" || other.State.Key == "") && s.State.Address != "" &&
			s.State.Address == other.State.Address && s.Workspace == other.Workspace
		if other.Name != s.Name && (sameKey || sameName) {
			return other.Name
		}
	}
	if s.Workspace == "" && s.State.Address != "" {
		return c.Unlisted[s.State.Address]
	}
	return ""
}
