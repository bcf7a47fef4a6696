package providercache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/job"
)

// offer is what the store has for a lock file.
type offer struct {
	packages []stored
	// zips serve the pins that name no stored package, as one from another platform does not.
	zips []job.Provider
}

// maxTries bounds the hashes of a pin that are asked of an Upstream. A pin has one for each platform.
const maxTries = 16

func (c *Cache) gather(ctx context.Context, pins []pin) (o offer) {
	for _, p := range pins {
		if found, ok := c.obtain(ctx, p); ok {
			touch(found.dir)
			o.packages = append(o.packages, found)
		} else if zip := c.Store.zip(p.provider()); exists(zip) || c.fetch(ctx, job.Package{Provider: p.provider()}) == nil {
			touch(zip)
			o.zips = append(o.zips, p.provider())
		}
	}
	return o
}

// obtain returns an unpacked package for a pin, from upstream if need be.
func (c *Cache) obtain(ctx context.Context, p pin) (stored, bool) {
	if found, ok := c.Store.find(p); ok {
		// A hash covers no modes, so a lost one would never be noticed.
		if freeze(found.dir) == nil {
			return found, true
		}
		c.throwOut(found)
	}
	named := p.packages()
	for _, one := range named[:min(len(named), maxTries)] {
		if err := c.fetch(ctx, one); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return c.Store.find(p)
}

// fetch brings a package from upstream into the store.
func (c *Cache) fetch(ctx context.Context, p job.Package) error {
	if c.Upstream == nil {
		return fs.ErrNotExist
	}
	draft := c.own("fetched")
	defer os.RemoveAll(draft)
	err := c.Upstream.Fetch(ctx, p, draft)
	if err == nil && p.Hash != "" {
		// The engine would find this out too, but a wrong package would then be fetched again.
		if h1, _ := hashPackage(draft); h1 != p.Hash || freeze(draft) != nil {
			err = errAltered
		}
	}
	if err == nil {
		if err = move(draft, c.Store.home(p)); exists(c.Store.home(p)) {
			// A store that only fetches would otherwise never shrink.
			c.Store.prune(c.own(""))
			return nil
		}
	}
	if !errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
		c.say("the stored %s %s was not used: %v", p.Address, p.Version, err)
	}
	return err
}

// linkAll lays packages out in dir as the engine does.
func linkAll(packages []stored, dir string) error {
	for _, p := range packages {
		if err := link(p.dir, filepath.Join(dir, p.Path())); err != nil {
			return err
		}
	}
	return nil
}

// cold reports whether installing a pin will take a download that others can share.
func (c *Cache) cold(p pin) bool {
	_, found := c.Store.find(p)
	return !found && !exists(c.Store.zip(p.provider())) && !exists(c.Store.at("linked", p.key()))
}

// markUnstorable notes the pins that init left cold, such as one from an unpacked mirror.
// No job need wait for those again.
func (c *Cache) markUnstorable(pins []pin) {
	for _, p := range pins {
		if c.cold(p) && os.MkdirAll(c.Store.at("linked"), 0o700) == nil {
			_ = os.WriteFile(c.Store.at("linked", p.key()), nil, 0o600)
		}
	}
}

// await takes the lock of each pin that is cold, in the order of their addresses. The locks
// only keep ten jobs from downloading one package ten times; nothing else depends on them.
func (c *Cache) await(ctx context.Context, pins []pin) (release func(), err error) {
	var locks []*flock.Flock
	release = func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
	for _, p := range pins {
		lock := flock.New(c.Store.at("locks", hash(p.Address, p.Version)))
		locks = append(locks, lock)
		for waited := false; c.cold(p); waited = true {
			_ = os.MkdirAll(c.Store.at("locks"), 0o700) // TryLock reports a failure.
			if got, err := lock.TryLock(); err != nil {
				return release, fmt.Errorf("locking the provider store: %w", err)
			} else if got {
				break
			}
			if !waited {
				c.say("waiting for another job to download %s %s", p.Address, p.Version)
			}
			select {
			case <-ctx.Done():
				return release, ctx.Err()
			case <-time.After(50 * time.Millisecond):
			}
		}
	}
	return release, nil
}
