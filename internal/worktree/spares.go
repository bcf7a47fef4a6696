package worktree

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Spares is a directory of working trees that jobs have finished with. Making
// and deleting every file for each job would cost a run of many stacks more than
// its plans do. A spare has nothing but files that are as Git checked them out.
type Spares string

// Add takes from dir whatever differs from checkedOut, and keeps the rest under
// key. It leaves in place a tree that cannot safely be used again.
func (s Spares) Add(key, dir string, checkedOut Snapshot) error {
	if mayBeInUse(dir) {
		return nil
	}
	now, err := Take(dir, nil)
	if err != nil {
		return err
	}
	// Git can write any file again, but not its own.
	if changes := now.Since(checkedOut); changes.Written[".git"] || slices.ContainsFunc(changes.Removed, inGitDir) {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, stamp := range now {
		if stamp != checkedOut[name] {
			if err := root.RemoveAll(name); err != nil {
				return err
			}
		}
	}
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	return os.Rename(dir, filepath.Join(string(s), key+"-"+rand.Text()))
}

func inGitDir(name string) bool { return name == ".git" || strings.HasPrefix(name, ".git/") }

// mayBeInUse is true when a program that a job left running works in dir, or when there is no way to tell.
func mayBeInUse(dir string) bool {
	dir, err := filepath.EvalSymlinks(dir)
	processes, _ := os.ReadDir("/proc")
	return err != nil || len(processes) == 0 || slices.ContainsFunc(processes, func(process fs.DirEntry) bool {
		cwd, _ := os.Readlink(filepath.Join("/proc", process.Name(), "cwd"))
		return strings.HasPrefix(cwd+"/", dir+"/")
	})
}

// Claim moves a spare with that key to dir, gives its files the present time, and
// reports whether there was one. If not, it deletes some other spare, by way of
// dir, so that there are never more of them than jobs have run at once.
func (s Spares) Claim(key, dir string) (bool, error) {
	spares, _ := os.ReadDir(string(s))
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return false, err
	}
	// Of two jobs that want one spare, only one can rename it.
	move := func(spare fs.DirEntry) bool { return os.Rename(filepath.Join(string(s), spare.Name()), dir) == nil }
	if slices.ContainsFunc(spares, func(spare fs.DirEntry) bool { return strings.HasPrefix(spare.Name(), key+"-") && move(spare) }) {
		return true, touch(dir)
	}
	if slices.ContainsFunc(spares, move) {
		return false, os.RemoveAll(dir)
	}
	return false, nil
}

func touch(dir string) error {
	return filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if entry.Name() == ".git" {
			// Git judges its index by that file's own time.
			return fs.SkipDir
		}
		return unix.Lutimes(file, nil)
	})
}
