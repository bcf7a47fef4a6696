package runner

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
)

// strayFinder looks for state files in a commit, and in the working copy if there is one.
type strayFinder struct {
	repo        *git.Repo
	commit      string
	tree        []git.Entry
	workingCopy string
}

// strays finds the state files that may be a stack's: its own, and for kept state
// also those of its directory's workspaces that no stack stands for.
func strays(ctx context.Context, repo *git.Repo, catalog stack.Catalog, workingCopy string, known stack.Stateful) (found []job.Stray, err error) {
	f := strayFinder{repo: repo, commit: catalog.Commit, workingCopy: workingCopy}
	if f.tree, err = repo.Tree(ctx, catalog.Commit); err != nil {
		return nil, err
	}
	claimed := map[string]bool{}
	for _, s := range catalog.Stacks {
		claimed[s.State.LocalPath] = true
	}
	abandoned := sync.OnceValues(func() (map[string][]string, error) { return f.abandoned(ctx) })
	for _, s := range catalog.Stacks {
		// files has, for each path, the workspace that is no stack.
		files := map[string]string{}
		if s.State.Kept {
			files = f.workspaces(s.Dir)
			maps.DeleteFunc(files, func(file, _ string) bool { return claimed[file] })
		}
		if s.State.Kept && workingCopy != "" && !slices.Contains(known.Kept, s.Dir) {
			left, err := abandoned()
			if err != nil {
				return nil, err
			}
			for file, blocks := range left {
				if !claimed[file] && slices.ContainsFunc(blocks, s.Declares) {
					files[file] = ""
				}
			}
		}
		files[cmp.Or(s.State.LocalPath, workspaceState(s.Dir, s.Workspace))] = ""
		for _, file := range slices.Sorted(maps.Keys(files)) {
			headers, err := f.read(ctx, file)
			if err != nil {
				return nil, err
			}
			for _, header := range headers {
				found = append(found, job.Stray{Stack: s.Name, Path: file, Lineage: header.Lineage, Serial: header.Serial, Workspace: files[file]})
			}
		}
	}
	return found, nil
}

// abandoned returns the blocks that each state has whose directory has left Git. A pull of a move leaves those behind.
func (f strayFinder) abandoned(ctx context.Context) (map[string][]string, error) {
	copied, err := git.Open(ctx, f.workingCopy)
	if err != nil {
		return nil, err
	}
	files, err := copied.Untracked(ctx, stateName)
	states := map[string][]string{}
	for _, file := range files {
		prefix := path.Dir(file) + "/"
		if i, _ := f.search(prefix); prefix != "./" && !strings.Contains(file, workspacesName) && (i == len(f.tree) || !strings.HasPrefix(f.tree[i].Path, prefix)) {
			// One that cannot be read has none.
			raw, _ := os.ReadFile(filepath.Join(f.workingCopy, file))
			states[file] = plan.RootBlocks(raw)
		}
	}
	return states, err
}

func workspaceState(dir, workspace string) string {
	if workspace == "" || workspace == stack.DefaultWorkspace {
		return path.Join(dir, stateName)
	}
	return path.Join(dir, workspacesName, workspace, stateName)
}

// workspaces names those that a directory may have a state file for, by that file.
func (f strayFinder) workspaces(dir string) map[string]string {
	names, prefix := []string{stack.DefaultWorkspace}, path.Join(dir, workspacesName)+"/"
	for i, _ := f.search(prefix); i < len(f.tree) && strings.HasPrefix(f.tree[i].Path, prefix); i++ {
		name, _, _ := strings.Cut(strings.TrimPrefix(f.tree[i].Path, prefix), "/")
		names = append(names, name)
	}
	if f.workingCopy != "" {
		// Mostly there is no such directory.
		entries, _ := os.ReadDir(filepath.Join(f.workingCopy, prefix))
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	files := map[string]string{}
	for _, name := range names {
		files[workspaceState(dir, name)] = name
	}
	return files
}

func (f strayFinder) search(file string) (int, bool) {
	return slices.BinarySearchFunc(f.tree, file, func(e git.Entry, p string) int { return cmp.Compare(e.Path, p) })
}

// read returns the headers of the states at a path that are not empty.
func (f strayFinder) read(ctx context.Context, file string) (headers []plan.StateHeader, err error) {
	var copies [2][]byte
	if f.workingCopy != "" {
		copies[0], err = os.ReadFile(filepath.Join(f.workingCopy, file))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return nil, err
		}
	}
	if _, committed := f.search(file); committed {
		if copies[1], err = f.repo.ReadFile(ctx, f.commit, file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	for _, raw := range copies {
		if header, _ := plan.ParseState(raw); !plan.StateIsEmpty(raw) && !slices.Contains(headers, header) {
			headers = append(headers, header)
		}
	}
	return headers, nil
}
