// Package migrate adds files to a working copy: a repository's first configuration,
// a new service's stacks from its template, and what the packages below it convert.
package migrate

import (
	"bytes"
	"cmp"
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

	"github.com/stepform/stepform/internal/text"
)

// File is one file to write.
type File struct {
	// Path is relative to the root, with slashes.
	Path    string
	Content []byte
	// Mode is the permission. Zero keeps that of a replaced file, and is 0644 for a new one.
	Mode fs.FileMode
}

// WriteOptions are a command's --dry-run and --force.
type WriteOptions struct{ DryRun, Force bool }

// Action is what happens to a file.
type Action string

// The actions.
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
	const most = 10
	return "nothing was written, because other content is in " + text.List(e.Paths, most) + ": pass --force to overwrite"
}

// Write puts files under dir, which it creates if need be, and returns a change
// for each, in order. Without Force, files with other content give an
// *ExistsError along with the changes, in a dry run too.
//
// It looks at every path before it writes any, so a refusal changes nothing. A file that
// already has the wanted content is no obstacle, so an interrupted command can be run again.
func Write(dir string, files []File, options WriteOptions) ([]Change, error) {
	files, err := cleaned(files)
	if err != nil {
		return nil, err
	}
	changes, err := compareFiles(dir, files)
	if err != nil {
		return nil, err
	}
	var taken []string
	for _, change := range changes {
		if change.Action == Replace {
			taken = append(taken, change.Path)
		}
	}
	if len(taken) > 0 && !options.Force {
		return changes, &ExistsError{taken}
	}
	if options.DryRun || len(files) == 0 {
		return changes, nil
	}
	if err := writeFiles(dir, files, changes); err != nil {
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

// compareFiles compares files with what is in dir, and settles their modes.
func compareFiles(dir string, files []File) ([]Change, error) {
	changes := make([]Change, len(files))
	for i, file := range files {
		changes[i] = Change{file.Path, Create}
	}
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return changes, nil
	} else if err != nil {
		return nil, fmt.Errorf("opening the directory to write: %w", err)
	}
	defer root.Close()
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
func writeFiles(dir string, files []File, changes []Change) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("creating the directory to write: %w", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return fmt.Errorf("opening the directory to write: %w", err)
	}
	defer root.Close()
	staged := make([]string, len(files))
	defer func() {
		for _, name := range staged {
			if name != "" {
				_ = root.Remove(name)
			}
		}
	}()
	for i, file := range files {
		if changes[i].Action == Unchanged {
			continue
		}
		parent := path.Dir(file.Path)
		if err := root.MkdirAll(parent, 0o755); err != nil {
			return fmt.Errorf("writing %s: %w", file.Path, err)
		}
		staged[i] = path.Join(parent, ".stepform-"+rand.Text()+".tmp")
		if err := root.WriteFile(staged[i], file.Content, cmp.Or(file.Mode.Perm(), 0o644)); err != nil {
			return fmt.Errorf("writing %s: %w", file.Path, err)
		}
	}
	for i, name := range staged {
		if name == "" {
			continue
		}
		if err := root.Rename(name, files[i].Path); err != nil {
			return fmt.Errorf("writing %s: %w", files[i].Path, err)
		}
		staged[i] = ""
	}
	return nil
}
