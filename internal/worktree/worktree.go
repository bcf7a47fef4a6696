// Package worktree tells what a job has changed in its clone, without reading any
// file, and keeps what it has not changed for the next job.
package worktree

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
)

// Snapshot has a stamp for each path in a directory, relative and with slashes.
type Snapshot map[string]stamp

// stamp differs once a file has been written or replaced. A program can put
// back a file's size and time, as cp -p does, but not the time of that change.
// A directory's stamp has only its mode.
type stamp struct {
	mode          fs.FileMode
	size, changed int64
}

// Take looks at dir. It follows no link, and leaves out the paths for which skip, if set, is true.
func Take(dir string, skip func(name string) bool) (Snapshot, error) {
	s := Snapshot{}
	return s, s.add(dir, "", skip)
}

func (s Snapshot) add(root, dir string, skip func(name string) bool) error {
	entries, err := os.ReadDir(path.Join(root, dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if skip != nil && skip(name) {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if !info.IsDir() {
			s[name] = stamp{info.Mode(), info.Size(), changeTime(info)}
			continue
		}
		s[name] = stamp{mode: info.Mode()}
		if err := s.add(root, name, skip); err != nil {
			return err
		}
	}
	return nil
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
		if was, existed := before[name]; !existed || was != now {
			for ; name != "." && !written[name]; name = path.Dir(name) {
				written[name] = true
			}
		}
	}
	for name, was := range before {
		now, exists := s[name]
		// What lay in a removed directory goes with it.
		if parent := path.Dir(name); parent != "." && !s[parent].mode.IsDir() {
			continue
		}
		if !exists || was != now && (!was.mode.IsDir() || !now.mode.IsDir()) {
			removed[name] = true
		}
	}
	return Changes{Removed: slices.Sorted(maps.Keys(removed)), Written: written}
}
