package providercache

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"

	"github.com/stepform/stepform/internal/job"
)

// catch links each file that appears in temp into dir, until stop. That is how a zip
// outlives the engine's download, whatever its source and credentials were. A miss
// only costs another download.
func catch(temp, dir string) (stop func()) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return func() {}
	}
	_ = watcher.Add(temp)
	go func() {
		for open := true; open; {
			var event fsnotify.Event
			select {
			case _, open = <-watcher.Errors:
			case event, open = <-watcher.Events:
			}
			if event.Has(fsnotify.Create) {
				_ = os.Link(event.Name, filepath.Join(dir, filepath.Base(event.Name)))
			}
		}
	}()
	// Closing waits for the kernel, which init need not.
	return func() {
		_ = watcher.Remove(temp)
		go watcher.Close()
	}
}

// keep stores what the engine unpacked and downloaded. A link, to the store or to a mirror, stays as it is.
func (c *Cache) keep(ctx context.Context, o offer) (err error) {
	grew := false
	for _, p := range c.readPins() {
		dir := c.own(pluginsDir, p.provider().Path())
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
			continue
		}
		if i := slices.IndexFunc(o.packages, func(lent stored) bool { return lent.Address == p.Address }); i >= 0 {
			// The engine would not have it.
			c.verify(o.packages[i])
		}
		grew, err = true, errors.Join(err, c.keepZip(ctx, p, dir, o), c.keepPackage(ctx, p, dir))
	}
	if grew {
		c.Store.prune(c.own(""))
	}
	return errors.Join(err, os.RemoveAll(c.own(caughtDir)))
}

func (c *Cache) keepPackage(ctx context.Context, p pin, dir string) error {
	if found, ok := c.Store.find(p); ok {
		touch(found.dir)
		return nil
	}
	if err := freeze(dir); err != nil {
		return err
	}
	h1, err := hashPackage(dir)
	if err != nil {
		return err
	}
	unpacked := job.Package{Provider: p.provider(), Hash: h1}
	home := c.Store.home(unpacked)
	if err := move(dir, home); err != nil && exists(home) {
		// Another job was first.
		return nil
	} else if err != nil {
		return err
	}
	c.added(ctx, unpacked)
	return link(home, dir)
}

func (c *Cache) added(ctx context.Context, p job.Package) {
	if c.Added != nil {
		c.Added(ctx, p, c.Store.home(p))
	}
}

// keepZip stores the download that the engine unpacked into dir, if that was caught.
func (c *Cache) keepZip(ctx context.Context, p pin, dir string, o offer) error {
	caught, _ := os.ReadDir(c.own(caughtDir))
	for _, entry := range caught {
		file, home := c.own(caughtDir, entry.Name()), c.Store.zip(p.provider())
		if !entry.Type().IsRegular() || !unpacksTo(file, dir) {
			continue
		}
		if exists(home) && checksum(home) == checksum(file) {
			touch(home)
			return nil
		}
		if slices.Contains(o.zips, p.provider()) {
			c.say("the stored zip of %s %s was thrown out: it is not the one that the engine downloaded", p.Address, p.Version)
		}
		if err := move(file, home); err != nil {
			return err
		}
		c.added(ctx, job.Package{Provider: p.provider()})
		return nil
	}
	return nil
}

// unpacksTo tells one download from another by the names and sizes of its files.
// That is enough, since whoever uses the zip has it checked.
func unpacksTo(file, dir string) bool {
	archive, err := zip.OpenReader(file)
	if err != nil {
		return false
	}
	defer archive.Close()
	return len(archive.File) > 0 && !slices.ContainsFunc(archive.File, func(f *zip.File) bool {
		info, err := os.Stat(filepath.Join(dir, f.Name))
		return err != nil || !info.IsDir() && uint64(info.Size()) != f.UncompressedSize64
	})
}

// checksum is that of whatever can be read of a file.
func checksum(file string) string {
	sum := sha256.New()
	if f, err := os.Open(file); err == nil {
		_, _ = io.Copy(sum, f)
		_ = f.Close()
	}
	return string(sum.Sum(nil))
}
