package git

import (
	"bytes"
	"crypto/rand"
	"encoding/gob"
	"errors"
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

// snapshotFile is in a spare while it waits, to make the next look at it quick.
const snapshotFile = ".git/stepform-snapshot"

// Add takes from dir whatever differs from checkedOut, and keeps the rest under
// key. It leaves in place a tree that cannot safely be used again.
func (s Spares) Add(key, dir string, checkedOut Snapshot) error {
	if mayBeInUse(dir) {
		return nil
	}
	now, err := TakeSnapshot(dir, checkedOut, nil)
	if err != nil {
		return err
	}
	// Git can write any file again, but not its own.
	if changes := now.Since(checkedOut); changes.Written[".git"] || !now["."].same(checkedOut["."]) || slices.ContainsFunc(changes.Removed, inGitDir) {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, entry := range now {
		if !entry.same(checkedOut[name]) {
			if err := root.RemoveAll(name); err != nil {
				return err
			}
			delete(now, name)
		}
	}
	var saved bytes.Buffer
	if err := errors.Join(gob.NewEncoder(&saved).Encode(now), root.WriteFile(snapshotFile, saved.Bytes(), 0o600), os.MkdirAll(string(s), 0o700)); err != nil {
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

// Claim moves a spare with that key to dir, and returns its last snapshot. If there
// is none it returns nil, and deletes some other spare by way of dir, so that there
// are never more of them than jobs have run at once.
func (s Spares) Claim(key, dir string) (last Snapshot, err error) {
	spares, _ := os.ReadDir(string(s))
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return nil, err
	}
	// Of two jobs that want one spare, only one can rename it.
	move := func(spare fs.DirEntry) bool { return os.Rename(filepath.Join(string(s), spare.Name()), dir) == nil }
	if slices.ContainsFunc(spares, func(spare fs.DirEntry) bool { return strings.HasPrefix(spare.Name(), key+"-") && move(spare) }) {
		file := filepath.Join(dir, snapshotFile)
		saved, _ := os.ReadFile(file)
		if gob.NewDecoder(bytes.NewReader(saved)).Decode(&last) == nil {
			return last, os.Remove(file)
		}
	} else if !slices.ContainsFunc(spares, move) {
		return nil, nil
	}
	return nil, os.RemoveAll(dir)
}

// Touch gives the present time to the files in dir that the snapshot has, but for Git's own.
func (s Snapshot) Touch(dir string) error {
	for name, entry := range s {
		if entry.isDir() || inGitDir(name) {
			continue
		}
		if err := unix.Lutimes(filepath.Join(dir, name), nil); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return &fs.PathError{Op: "touch", Path: name, Err: err}
		}
	}
	return nil
}
