package providercache

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/job"
)

const (
	platform = runtime.GOOS + "_" + runtime.GOARCH
	// unused is how long a package or a zip stays after its last use.
	unused = 30 * 24 * time.Hour
)

// Store is a directory of providers: each unpacked under its "h1:" hash, and as the zip
// that it came in. Either appears whole, by a rename, and nothing changes it afterwards.
type Store string

// stored is an unpacked package in a store.
type stored struct {
	job.Provider
	h1, dir string
}

// home is a package's directory. It is empty unless h1 is such a hash.
func (s Store) home(p job.Provider, h1 string) string {
	encoded, isH1 := strings.CutPrefix(h1, "h1:")
	sum, err := base64.StdEncoding.DecodeString(encoded)
	if !isH1 || err != nil || len(sum) != sha256.Size || base64.StdEncoding.EncodeToString(sum) != encoded {
		return ""
	}
	return s.at("packages", p.Path(), hex.EncodeToString(sum))
}

func (s Store) zip(p job.Provider) string { return s.at("zips", p.Path()+".zip") }

// find returns a package that lies under one of a pin's hashes.
func (s Store) find(p pin) (stored, bool) {
	for _, h := range p.Hashes {
		if dir := s.home(p.provider(), h); exists(dir) {
			return stored{p.provider(), h, dir}, true
		}
	}
	return stored{}, false
}

// Fetch implements Upstream with a copy, through which nothing can reach the original.
func (s Store) Fetch(_ context.Context, p job.Provider, file string) error {
	from, err := os.Open(s.zip(p))
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.Create(file)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

// prune moves into scratch what no job has used for long.
func (s Store) prune(scratch string) {
	for _, pattern := range []string{"packages/*/*/*/*/*/*", "zips/*/*/*/*/*", "linked/*"} {
		names, _ := fs.Glob(os.DirFS(string(s)), pattern)
		for _, name := range names {
			if info, err := os.Stat(s.at(name)); err == nil && time.Since(info.ModTime()) > unused {
				discard(s.at(name), scratch)
			}
		}
	}
}

func (s Store) at(parts ...string) string {
	return filepath.Join(append([]string{string(s)}, parts...)...)
}

// freeze makes a package's files read-only programs.
func freeze(dir string) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
			return err
		case !entry.Type().IsRegular():
			return fmt.Errorf("%s is not a regular file", name)
		}
		return os.Chmod(filepath.Join(dir, name), 0o555)
	})
}

func move(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// link replaces whatever is at a path with a link to target.
func link(target, at string) error {
	if err := errors.Join(os.RemoveAll(at), os.MkdirAll(filepath.Dir(at), 0o755), os.Symlink(target, at)); err != nil {
		return fmt.Errorf("linking stored providers: %w", err)
	}
	return nil
}

// discard takes a directory or a file away whole, to be deleted with scratch.
func discard(name, scratch string) { _ = os.Rename(name, filepath.Join(scratch, "old-"+hash(name))) }

func touch(name string) {
	now := time.Now()
	_ = os.Chtimes(name, now, now)
}

func hash(parts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}
