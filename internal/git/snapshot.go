package git

import (
	"bytes"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"
)

// settleTime is how long ago a directory must have changed for a further change to get another time.
const settleTime = 2 * time.Second

// Snapshot describes each path in a directory, relative and with slashes. Two of
// them tell what a job has changed in its clone, without reading any file.
type Snapshot map[string]pathStat

type pathStat struct {
	Mode uint32
	Size int64
	// Inode tells a file from one that a rename of their directories has put in its place.
	Inode uint64
	// Changed is the inode's time. A program can put back a file's size and its
	// other times, as cp -p does, but not this one.
	Changed int64
	// Names are those in a directory, for as long as it is untouched. They are nil if it had not settled.
	Names []string
}

func (e pathStat) isDir() bool { return e.Mode&unix.S_IFMT == unix.S_IFDIR }

// same is false once a file has been written or replaced. Of a directory, only the mode counts.
func (e pathStat) same(other pathStat) bool {
	return e.Mode == other.Mode && (e.isDir() || e.untouched(other))
}

func (e pathStat) untouched(other pathStat) bool {
	return e.Inode == other.Inode && e.Size == other.Size && e.Changed == other.Changed
}

// Has reports whether anything was at a path.
func (s Snapshot) Has(name string) bool { return s[name].Mode != 0 }

// TakeSnapshot looks at dir. It follows no link, and leaves out the paths for which skip, if
// set, is true. An earlier snapshot, if any, spares it listing the unchanged directories.
func TakeSnapshot(dir string, earlier Snapshot, skip func(name string) bool) (Snapshot, error) {
	root, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	s, fd, old := make(Snapshot, len(earlier)), int(root.Fd()), time.Now().Add(-settleTime).UnixNano()
	var look func(name string) error
	look = func(name string) error {
		if skip != nil && skip(name) {
			return nil
		}
		var stat unix.Stat_t
		if err := unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return &fs.PathError{Op: "stat", Path: name, Err: err}
		}
		e := pathStat{Mode: uint32(stat.Mode), Size: stat.Size, Inode: stat.Ino, Changed: stat.Ctim.Nano()} //nolint:unconvert // It is shorter on macOS.
		if s[name] = e; !e.isDir() {
			return nil
		}
		names := earlier[name].Names
		if names == nil || !e.untouched(earlier[name]) {
			if names, err = listNames(path.Join(dir, name)); err != nil {
				return err
			}
		}
		if e.Changed < old {
			e.Names = names
			s[name] = e
		}
		for _, inner := range names {
			if err := look(path.Join(name, inner)); err != nil {
				return err
			}
		}
		return nil
	}
	return s, look(".")
}

func listNames(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	return lo.Map(entries, func(e fs.DirEntry, _ int) string { return e.Name() }), err
}

// Changes turn one state of a directory into another: first remove, then write.
type Changes struct {
	// Removed is sorted, and has the files that were written over too.
	Removed []string
	// Written has each new or changed path, and the directories above it.
	Written map[string]bool
}

// Since returns what has changed from before to s.
func (s Snapshot) Since(before Snapshot) Changes {
	written, removed := map[string]bool{}, map[string]bool{}
	for name, now := range s {
		if !now.same(before[name]) {
			for ; name != "." && !written[name]; name = path.Dir(name) {
				written[name] = true
			}
		}
	}
	for name, was := range before {
		// What lay in a removed directory goes with it.
		if now := s[name]; s[path.Dir(name)].isDir() && !was.same(now) && (!was.isDir() || !now.isDir()) {
			removed[name] = true
		}
	}
	return Changes{Removed: slices.Sorted(maps.Keys(removed)), Written: written}
}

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
