// Package providercache shares downloaded providers between jobs that run at once.
//
// The engines' plugin cache is not safe to share: an init unpacks over a
// program that another job is running. So no engine writes to the shared store.
// Each job has a plugin cache of its own, filled with links to the packages that
// its engine will accept as they are. What the engine downloads there is moved
// into the store by a rename, and never changes again. Locks only keep ten jobs
// from downloading one package ten times; nothing else depends on them.
package providercache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/mod/sumdb/dirhash"
)

const (
	platform = runtime.GOOS + "_" + runtime.GOARCH
	// entries matches host/namespace/type/version/platform.
	entries = "*/*/*/*/" + platform
	// unused is how long a package stays after its last use.
	unused = 30 * 24 * time.Hour
)

// Cache is one job's view of the store.
type Cache struct {
	// Dir is shared by all jobs.
	Dir string
	// Owner is the same for no two jobs that run at once. A job clears what an
	// earlier one of the same Owner left.
	Owner string
	Log   io.Writer
}

// Request describes one init.
type Request struct {
	// Module is the root module's directory.
	Module string
	Engine string
	// Types names the providers that the module is known to need, such as "aws".
	Types []string
}

// Close removes the job's own plugin cache. Its providers work until then.
func (c Cache) Close() error { return os.RemoveAll(c.own()) }

// Init runs init, which must add env to the engine's environment.
func (c Cache) Init(ctx context.Context, req Request, init func(env map[string]string) error) error {
	if err := c.Close(); err != nil {
		return err
	}
	for _, dir := range []string{c.own(), c.at("seen"), c.at("locks")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return fmt.Errorf("creating the provider cache: %w", err)
		}
	}
	lockFile := filepath.Join(req.Module, LockFile)
	pins := readPins(lockFile)
	release, err := c.await(ctx, req, pins)
	defer release()
	if err != nil {
		return err
	}
	if err := c.link(lockFile, pins); err != nil {
		return fmt.Errorf("linking cached providers: %w", err)
	}
	// Without the second variable, a provider that has no pin is downloaded
	// every time. One that has a pin is still checked against it.
	err = init(map[string]string{"TF_PLUGIN_CACHE_DIR": c.own(), "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE": "1"})
	if err != nil {
		return err
	}
	if err := c.publish(req, pins, readPins(lockFile)); err != nil {
		fmt.Fprintf(c.Log, "stepform: the providers were not cached: %v\n", err)
	}
	return nil
}

// await takes the lock of each type of provider that no job has installed yet.
func (c Cache) await(ctx context.Context, req Request, pins []pin) (release func(), err error) {
	keys := map[string][]string{}
	for _, p := range pins {
		keys[path.Base(p.Address)] = append(keys[path.Base(p.Address)], p.key())
	}
	for _, name := range req.Types {
		if keys[name] == nil {
			keys[name] = []string{hash(req.Engine, name)}
		}
	}
	var held []*flock.Flock
	release = func() {
		for _, lock := range held {
			_ = lock.Close()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		cold := func() bool {
			return slices.ContainsFunc(keys[name], func(key string) bool { return !exists(c.at("seen", key)) })
		}
		lock := flock.New(c.at("locks", hash(name)))
		for waited := false; cold(); waited = true {
			if got, err := lock.TryLock(); err != nil {
				return release, fmt.Errorf("locking the provider cache: %w", err)
			} else if got {
				held = append(held, lock)
				break
			}
			if !waited {
				fmt.Fprintf(c.Log, "stepform: waiting for another job to download the provider %s\n", name)
			}
			select {
			case <-ctx.Done():
				return release, ctx.Err()
			case <-time.After(25 * time.Millisecond):
			}
		}
	}
	return release, nil
}

// link offers the engine every stored package that it will not try to replace.
func (c Cache) link(lockFile string, pins []pin) error {
	stored, err := fs.Glob(os.DirFS(c.at("store")), entries)
	if err != nil {
		return err
	}
	for _, entry := range stored {
		i := slices.IndexFunc(pins, func(p pin) bool { return strings.HasPrefix(entry, p.Address+"/") })
		if i >= 0 {
			p, h1 := pins[i], read(c.at("store", entry, "h1"))
			if p.entry() != entry || h1 == "" {
				continue
			}
			c.touch(entry)
			if !slices.Contains(p.Hashes, h1) {
				// A lock file from another platform has this one's hash only for the
				// zip. It will do if an engine has verified this package against it.
				if read(c.at("seen", p.key())) != h1 {
					continue
				}
				if err := addHash(lockFile, p, h1); err != nil {
					return err
				}
			}
		}
		own := filepath.Join(c.own(), entry)
		if err := errors.Join(os.MkdirAll(filepath.Dir(own), 0o700), os.Symlink(c.at("store", entry, "package"), own)); err != nil {
			return err
		}
	}
	return nil
}

// publish stores what the engine downloaded, and records what it verified.
func (c Cache) publish(req Request, before, after []pin) error {
	downloaded := false
	for _, p := range after {
		if !filepath.IsLocal(p.entry()) {
			continue
		}
		h1, err := c.store(p.entry())
		if err != nil {
			return err
		}
		c.touch(p.entry())
		downloaded = downloaded || h1 != ""
		seen := []string{p.key()}
		for _, old := range before {
			if old.entry() == p.entry() {
				seen = append(seen, old.key())
			}
		}
		for _, key := range seen {
			if err := c.see(key, h1); err != nil {
				return err
			}
		}
	}
	for _, name := range req.Types {
		if err := c.see(hash(req.Engine, name), ""); err != nil {
			return err
		}
	}
	if downloaded {
		c.prune()
	}
	return nil
}

// store moves a downloaded package into the store, and returns its hash. A link,
// to the store or to a mirror, stays as it is and has none.
func (c Cache) store(entry string) (string, error) {
	own := filepath.Join(c.own(), entry)
	if info, err := os.Lstat(own); err != nil || !info.IsDir() {
		return "", nil
	}
	h1, err := dirhash.HashDir(own, "", dirhash.Hash1)
	stored := c.at("store", entry)
	if err != nil || exists(stored) {
		return h1, err
	}
	staged := filepath.Join(c.own(), "."+hash(entry))
	home := filepath.Join(staged, "package")
	err = errors.Join(os.MkdirAll(filepath.Dir(stored), 0o700), os.Mkdir(staged, 0o700),
		os.WriteFile(filepath.Join(staged, "h1"), []byte(h1), 0o600))
	if err == nil {
		err = os.Rename(own, home)
	}
	if err != nil {
		return "", err
	}
	// This fails when another job was first, and then this one keeps its copy.
	if os.Rename(staged, stored) == nil {
		home = filepath.Join(stored, "package")
	}
	return h1, os.Symlink(home, own)
}

// see records that an engine has installed what key stands for, and with which hash.
func (c Cache) see(key, h1 string) error {
	file, draft := c.at("seen", key), filepath.Join(c.own(), ".seen")
	if exists(file) && h1 == "" {
		return nil
	}
	// Waiting jobs go on as soon as the file is there, so it must appear whole.
	if err := os.WriteFile(draft, []byte(h1), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, file)
}

func (c Cache) touch(entry string) {
	now := time.Now()
	_ = os.Chtimes(c.at("store", entry), now, now)
}

// prune drops the packages that no job has used for long.
func (c Cache) prune() {
	stored, _ := fs.Glob(os.DirFS(c.at("store")), entries)
	for _, entry := range stored {
		info, err := os.Stat(c.at("store", entry))
		if err == nil && time.Since(info.ModTime()) > unused {
			// The rename takes it away whole, and Close deletes it.
			_ = os.Rename(c.at("store", entry), filepath.Join(c.own(), ".old-"+hash(entry)))
		}
	}
}

func (c Cache) own() string { return c.at("jobs", hash(c.Owner)) }

func (c Cache) at(parts ...string) string {
	return filepath.Join(append([]string{c.Dir}, parts...)...)
}

func hash(parts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

// read returns a file's text, which is empty for one that is missing.
func read(file string) string {
	text, _ := os.ReadFile(file)
	return string(text)
}
