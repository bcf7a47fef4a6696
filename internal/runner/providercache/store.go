package providercache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/mod/sumdb/dirhash"

	"github.com/stepform/stepform/internal/archive"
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
	job.Package
	dir string
}

// home is a zip's file, or an unpacked package's directory.
func (s Store) home(p job.Package) string {
	if p.Hash == "" {
		return s.at("zips", p.Key())
	}
	return s.at("packages", p.Key())
}

func (s Store) zip(p job.Provider) string { return s.home(job.Package{Provider: p}) }

// find returns a package that lies under one of a pin's hashes.
func (s Store) find(p pin) (stored, bool) {
	for _, named := range p.packages() {
		if dir := s.home(named); exists(dir) {
			return stored{named, dir}, true
		}
	}
	return stored{}, false
}

// Fetch implements Upstream with a copy, through which nothing can reach the original.
func (s Store) Fetch(_ context.Context, p job.Package, to string) error {
	if p.Hash != "" {
		return os.CopyFS(to, os.DirFS(s.home(p)))
	}
	from, err := os.Open(s.home(p))
	if err != nil {
		return err
	}
	defer from.Close()
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	return errors.Join(err, file.Close())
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

// errAltered is what is wrong with a package that lies under another's hash.
var errAltered = errors.New("its content does not match its hash")

func hashPackage(dir string) (string, error) { return dirhash.HashDir(dir, "", dirhash.Hash1) }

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

// Format is how the object store holds a package. It unpacks several times as fast
// as the zip. Its limits matter, since a package is unpacked before it can be verified.
var Format = archive.Format{
	MaxBytes: 4 << 30, MaxFiles: 1000, Plain: true,
	Compress: func(w io.Writer) (io.WriteCloser, error) {
		return zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
	},
	Decompress: func(r io.Reader) (io.ReadCloser, error) {
		decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(64<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	},
}
