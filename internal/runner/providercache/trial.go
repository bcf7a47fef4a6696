package providercache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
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
