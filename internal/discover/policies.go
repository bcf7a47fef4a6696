package discover

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/text"
)

// PoliciesAt reads the policies that a commit's own stepform.yaml lists. What
// is wrong with them is the set's Error, and the error is Git's.
func PoliciesAt(ctx context.Context, repo *git.Repo, commit string) (policy.Set, error) {
	files, err := repo.ReadTree(ctx, commit)
	if err != nil {
		return policy.Set{}, err
	}
	place := files.Resolve(repoconfig.FileName)
	if place.Kind != git.AtFile {
		return policy.Set{}, nil
	}
	raw, err := repo.ReadFile(ctx, commit, place.Path)
	// A broken file that cannot be listing policies must not block the preview of its repair.
	if err != nil || !bytes.Contains(raw, []byte("policies")) {
		return policy.Set{}, err
	}
	config, err := repoconfig.Parse(repoconfig.FileName, raw)
	if err != nil {
		return policy.Set{Error: err.Error()}, nil
	}
	var found []policy.File
	var ids []string
	for i, dir := range config.Policies {
		err := listPolicies(files, dir, func(dir, name string, place git.Place) {
			found, ids = append(found, policy.File{Dir: dir, Name: name}), append(ids, files.Entry(place).ID)
		})
		if err != nil {
			return policy.Set{Error: config.Errorf([]any{"policies", i}, "%w", err).Error()}, nil
		}
	}
	var g policyGatherer
	var fault error
	err = repo.Blobs(ctx, ids, func(i int, _ int64, content io.Reader) error {
		if fault == nil {
			fault = g.add(found[i].Dir, found[i].Name, content)
		}
		return nil
	})
	return g.set(config.Policies, fault), err
}

// listPolicies refuses what it cannot read, since a policy left out is a policy passed.
func listPolicies(files *git.Tree, dir string, add func(dir, name string, place git.Place)) (fault error) {
	unreadable := func(name string) error {
		return fmt.Errorf("%s is a submodule, or a symlink that leads to no file of the repository", name)
	}
	switch place := files.Resolve(dir); place.Kind {
	case git.AtNothing:
		return MissingPolicies(dir)
	case git.AtFile:
		add(path.Dir(dir), path.Base(dir), place)
	case git.AtDir:
		files.Walk(place.Path, func(name string, place git.Place) {
			if place.Kind == git.AtFile && isPolicyFile(name) {
				add(dir, name, place)
			} else if place.Kind != git.AtFile && (isPolicyFile(name) || path.Ext(name) == "") {
				fault = cmp.Or(fault, unreadable(path.Join(dir, name)))
			}
		})
	default:
		return unreadable(dir)
	}
	return fault
}

// isPolicyFile leaves out hidden directories, such as .git and .terraform.
func isPolicyFile(name string) bool {
	hidden := strings.Contains("/"+path.Dir(name), "/.") && path.Dir(name) != "."
	return !hidden && slices.Contains([]string{".rego", ".json", ".yaml", ".yml"}, path.Ext(name))
}

// policyGatherer fills a set within its limits.
type policyGatherer struct {
	files []policy.File
	size  int64
}

func (g *policyGatherer) add(dir, name string, content io.Reader) error {
	f := policy.File{Dir: dir, Name: name}
	// One directory may be listed twice, or lie within another.
	if slices.ContainsFunc(g.files, func(other policy.File) bool { return other.Path() == f.Path() }) {
		return nil
	}
	raw, err := io.ReadAll(io.LimitReader(content, policy.MaxSize-g.size+1))
	if err != nil {
		return fmt.Errorf("reading %s: %w", f.Path(), err)
	}
	if g.size += int64(len(raw)); g.size > policy.MaxSize || len(g.files) == policy.MaxFiles {
		return fmt.Errorf("%s takes the policies past their limit of %d files and %d MB", f.Path(), policy.MaxFiles, policy.MaxSize>>20)
	}
	f.Text = string(text.Decode(raw))
	g.files = append(g.files, f)
	return nil
}

func (g *policyGatherer) set(dirs []string, err error) policy.Set {
	if err == nil && len(dirs) > 0 && !slices.ContainsFunc(g.files, policy.File.IsRego) {
		err = fmt.Errorf("there is no .rego file in %s", strings.Join(dirs, " or "))
	}
	if err != nil {
		return policy.Set{Error: err.Error()}
	}
	return policy.Set{Files: g.files}
}

// MissingPolicies is the fault of a listed directory that is not there.
func MissingPolicies(dir string) error {
	return fmt.Errorf("the policy directory %s does not exist", dir)
}

// PoliciesIn reads directories, or single files, of the file system. Relative ones start at root.
func PoliciesIn(root string, dirs []string) policy.Set {
	var g policyGatherer
	for _, dir := range dirs {
		at := dir
		if !filepath.IsAbs(dir) {
			at = filepath.Join(root, dir)
		}
		info, err := os.Stat(at)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = MissingPolicies(dir)
		case err == nil && info.IsDir():
			err = g.walk(at, dir, "", nil)
		case err == nil:
			err = g.open(at, filepath.Dir(dir), filepath.Base(dir))
		}
		if err != nil {
			return g.set(dirs, err)
		}
	}
	return g.set(dirs, nil)
}

// MandatoryPolicies reads the operator's directories. It names each by its last
// part alone, since messages go to people who have no business with the rest.
func MandatoryPolicies(dirs []string) policy.Set {
	set := PoliciesIn("", dirs)
	set.Mandatory = true
	short := map[string]string{}
	for i, f := range set.Files {
		if short[f.Dir] == "" {
			short[f.Dir] = filepath.Base(f.Dir)
			if len(short) > 1 {
				short[f.Dir] += fmt.Sprintf(" (%d)", len(short))
			}
		}
		set.Files[i].Dir = short[f.Dir]
	}
	return set
}

// walk follows symlinks, except those that lead back to a directory above.
func (g *policyGatherer) walk(at, dir, below string, above []os.FileInfo) error {
	self, err := os.Stat(at)
	if err != nil || slices.ContainsFunc(above, func(other os.FileInfo) bool { return os.SameFile(self, other) }) {
		return err
	}
	entries, err := os.ReadDir(at)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		next, name := filepath.Join(at, entry.Name()), path.Join(below, entry.Name())
		switch info, statErr := os.Stat(next); {
		case statErr == nil && info.IsDir():
			if !strings.HasPrefix(entry.Name(), ".") {
				err = g.walk(next, dir, name, append(above, self))
			}
		case isPolicyFile(name):
			err = g.open(next, dir, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *policyGatherer) open(at, dir, name string) error {
	f, err := os.Open(at)
	if err != nil {
		return err
	}
	defer f.Close()
	return g.add(dir, name, f)
}
