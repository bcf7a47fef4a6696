package engine

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/bounded"
)

// installTimeout keeps a slow host from holding the cache's lock for ever.
const installTimeout = 30 * time.Minute

func (f Finder) install(ctx context.Context, m maker, w want) (_ Binary, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("install %s%s: %w", m.title, w, err)
		}
	}()
	if f.cacheDir() == "" {
		return Binary{}, fmt.Errorf("there is no cache directory: set HOME or %s", EnvCache)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, installTimeout, fmt.Errorf("it did not end within the limit of %s", installTimeout))
	defer cancel()
	s, err := f.source(m)
	if err != nil {
		return Binary{}, err
	}
	v, err := s.newest(ctx, w)
	if err != nil {
		return Binary{}, err
	}

	if err := os.MkdirAll(f.engineDir(m), 0o755); err != nil {
		return Binary{}, err
	}
	lock := flock.New(filepath.Join(f.engineDir(m), "."+v+".lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return Binary{}, fmt.Errorf("lock the cache: %w", err)
	}
	defer lock.Close()
	b := f.inCache(m, v)
	if !executable(b.Path) {
		if err := f.fetch(ctx, s, b); err != nil {
			return Binary{}, err
		}
	}
	return b, nil
}

// fetch puts a release in the cache with one rename. The caller holds its lock.
func (f Finder) fetch(ctx context.Context, s source, b Binary) error {
	keys, err := f.trusted(s.maker)
	if err != nil {
		return err
	}
	sum, err := s.checksum(ctx, b.Version, keys)
	if err != nil {
		return err
	}
	// One name for each version, so that a retry clears what a killed process left.
	staging := filepath.Join(f.engineDir(s.maker), "."+b.Version+".partial")
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(staging)

	name := archiveName(s.program, b.Version)
	f.logf("Downloading %s %s from %s", s.title, b.Version, s.file(b.Version, name).Redacted())
	archive := filepath.Join(staging, name)
	hash := sha256.New()
	err = writeFile(archive, 0o644, func(w io.Writer) error {
		return s.download(ctx, s.file(b.Version, name), io.MultiWriter(w, hash), maxArchive)
	})
	if err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != sum {
		return fmt.Errorf("%s has the checksum %s, not the signed %s", name, got, sum)
	}
	if err := unpack(archive, s.program, staging); err != nil {
		return fmt.Errorf("unpack %s: %w", name, err)
	}
	dir := filepath.Dir(b.Path)
	if err := errors.Join(os.Remove(archive), os.RemoveAll(dir)); err != nil {
		return err
	}
	return os.Rename(staging, dir)
}

// unpack takes the program and its licence by name, so the archive chooses no path.
func unpack(archive, program, dir string) error {
	zr, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer zr.Close()
	extract := func(name string, mode fs.FileMode) error {
		from, err := zr.Open(name)
		if err != nil {
			return err
		}
		defer from.Close()
		return writeFile(filepath.Join(dir, name), mode, func(w io.Writer) error {
			_, err := io.Copy(w, bounded.Reader(from, maxArchive))
			return err
		})
	}
	for _, licence := range []string{"LICENSE", "LICENSE.txt"} {
		if err := extract(licence, 0o644); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return extract(program, 0o755)
}

func writeFile(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Sync(), file.Close())
}
