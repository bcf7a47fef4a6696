package providercache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// try runs init with the stored zips as its source, or with stand-ins for the stored
// packages, or both. If init fails it leaves no trace, and reports false: a zip may be
// damaged, or the configuration may need a provider that the lock file does not name.
func (c *Cache) try(ctx context.Context, o offer, unread bool) (done bool, err error) {
	attempt, standIns := Attempt{Trial: true}, map[string]string{}
	if len(o.zips) > 0 {
		attempt.PluginDir = c.own(mirrorDir)
		err = c.fillMirror(o)
	}
	if unread {
		for _, p := range o.packages {
			var failed error
			standIns[p.Address], failed = writeStandIn(c.own(pluginsDir, p.Path()), path.Base(p.Address))
			err = errors.Join(err, failed)
		}
	} else {
		err = errors.Join(err, linkAll(o.packages, c.installed("")))
	}
	if err != nil {
		return false, err
	}
	shown, err := c.editLock(addHashes(standIns))
	if err != nil {
		return false, err
	}
	var failure error
	var left []byte
	err = c.showLock(shown, func() {
		failure = c.run(ctx, attempt)
		left, _ = os.ReadFile(c.lockFile())
	})
	if attempt.PluginDir != "" {
		// The engine remembers that source here.
		err = errors.Join(err, os.RemoveAll(filepath.Join(c.Module, ".terraform", "plugin_path")))
	}
	switch {
	case err != nil || failure != nil && ctx.Err() != nil:
		return false, errors.Join(failure, err)
	case failure != nil:
		c.say("running init again, without the provider store's short cuts")
		return false, c.reset()
	case !bytes.Equal(left, shown):
		// The engine completed the lock file, as it would by hand.
		err = replace(c.lockFile(), dropHashes(left, standIns))
	}
	if unread {
		// What the engine installed are links to the stand-ins.
		c.unread, err = o.packages, errors.Join(err, linkAll(o.packages, c.own(pluginsDir)))
	}
	return true, err
}

// fillMirror makes a filesystem mirror of the offer. The engine asks its source even for what is installed.
func (c *Cache) fillMirror(o offer) error {
	for _, p := range o.zips {
		name := fmt.Sprintf("terraform-provider-%s_%s_%s.zip", path.Base(p.Address), p.Version, p.Platform)
		if err := link(c.Store.zip(p), c.own(mirrorDir, p.Address, name)); err != nil {
			return err
		}
	}
	return linkAll(o.packages, c.own(mirrorDir))
}

// writeStandIn makes a package that is quick to hash and cannot be run, and returns its hash.
func writeStandIn(dir, providerType string) (string, error) {
	const text = "Stepform puts the provider here when init ends.\n"
	name := "terraform-provider-" + providerType
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)); err != nil {
		return "", fmt.Errorf("linking stored providers: %w", err)
	}
	return hashPackage(dir)
}

// dropHashes takes hashes out of a lock file that the engine wrote, with each on a line of its own.
func dropHashes(lock []byte, hashes map[string]string) []byte {
	lines := slices.Collect(bytes.Lines(lock))
	for _, h := range hashes {
		lines = slices.DeleteFunc(lines, func(line []byte) bool { return bytes.Contains(line, []byte(h)) })
	}
	return bytes.Join(lines, nil)
}

// Mend reads through the packages that InitUnread did not. If one is damaged
// it throws that out, installs the providers again, and reports true.
func (c *Cache) Mend(ctx context.Context) (mended bool, err error) {
	unread := c.unread
	c.unread = nil
	for _, p := range unread {
		mended = !c.verify(p) || mended
	}
	// Another job may have replaced a package since the engine refused it.
	if mended || len(unread) > 0 && c.describe() != c.stamp {
		return true, c.Init(ctx, c.init)
	}
	return false, nil
}

// verify reads a stored package through, and throws it out if it was altered.
func (c *Cache) verify(p stored) bool {
	before, _ := os.Stat(p.dir)
	if h1, err := hashPackage(p.dir); err == nil && h1 == p.Hash {
		return true
	}
	if now, _ := os.Stat(p.dir); os.SameFile(before, now) {
		c.throwOut(p)
	}
	return false
}

func (c *Cache) throwOut(p stored) {
	discard(p.dir, c.own(""))
	c.say("the stored %s %s was thrown out: %v", p.Address, p.Version, errAltered)
}

// WithoutHashes runs a command beside a lock file that has no hashes, so that it
// reads no provider through. The engine must have checked them since init began.
// If any has been touched since init, the lock file stays as it is.
func (c *Cache) WithoutHashes(command func() error) error {
	if len(c.readPins()) == 0 || c.describe() != c.stamp {
		return command()
	}
	shown, err := c.editLock(removeHashes)
	if err != nil {
		return err
	}
	var failure error
	if err := c.showLock(shown, func() { failure = command() }); failure == nil {
		return err
	}
	return failure
}

// describe lists the files of the installed providers, so that a change to any shows.
func (c *Cache) describe() string {
	var list strings.Builder
	installed := os.DirFS(c.installed(""))
	packages, _ := fs.Glob(installed, "*/*/*/*/*")
	for _, dir := range packages {
		_ = fs.WalkDir(installed, dir, func(name string, _ fs.DirEntry, _ error) error {
			// Every job touches a package's directory.
			if info, err := fs.Stat(installed, name); err == nil && !info.IsDir() {
				fmt.Fprintln(&list, name, info.Size(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Ino)
			}
			return nil
		})
	}
	return list.String()
}
