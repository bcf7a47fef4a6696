package providercache

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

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
