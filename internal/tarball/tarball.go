// Package tarball moves a working tree between jobs as a gzipped tar, with its
// modes and symbolic links. As in Git, times do not travel.
package tarball

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/bounded"
)

// The limits of an unpacked archive.
const (
	maxSize    = 10 << 30
	maxEntries = 1_000_000
)

// Pack writes the contents of dir to w. It leaves out sockets, pipes and
// devices, and each path, relative and with slashes, for which skip is true.
func Pack(w io.Writer, dir string, skip func(name string) bool) error {
	zipped, err := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(zipped)
	err = filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || file == dir {
			return err
		}
		name, err := filepath.Rel(dir, file)
		if err != nil {
			return err
		}
		switch name = filepath.ToSlash(name); {
		case skip == nil || !skip(name):
			return add(archive, file, name, entry)
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
	return errors.Join(err, archive.Close(), zipped.Close())
}

func add(archive *tar.Writer, file, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm())}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(file); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyN(archive, f, header.Size); err != nil {
			return fmt.Errorf("reading %s: %w", name, err)
		}
	}
	return nil
}

// Walk calls each with every entry of r, under a clean name.
func Walk(r io.Reader, each func(header *tar.Header, content io.Reader) error) error {
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	// Headers, and whatever follows the last entry, are bounded too.
	stream := bounded.Reader(zipped, 2*maxSize)
	archive, room := tar.NewReader(stream), int64(maxSize)
	for entries := 1; ; entries++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("reading the archive: %w", err)
		}
		if room -= max(header.Size, 0); room < 0 || entries > maxEntries {
			return fmt.Errorf("the archive holds more than the limit of %d GiB or %d files", maxSize>>30, maxEntries)
		}
		header.Name = path.Clean(header.Name)
		if err := each(header, archive); err != nil {
			return fmt.Errorf("extracting %q: %w", header.Name, err)
		}
	}
	// The checksum comes after the last entry.
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	return nil
}

// Unpack extracts r into dir, which it creates. A link may point anywhere, as
// in Git, but nothing is ever written outside dir or over an existing file.
// All files get the present time, so that make finds none older than another.
func Unpack(r io.Reader, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var directories []*tar.Header
	now := time.Now()
	err = Walk(r, func(header *tar.Header, content io.Reader) error {
		if header.ModTime = now; header.Typeflag == tar.TypeDir {
			directories = append(directories, header)
		}
		return extract(root, header, content)
	})
	if err != nil {
		return err
	}
	// A read-only directory could not have been filled.
	for _, header := range slices.Backward(directories) {
		if err := root.Chmod(header.Name, header.FileInfo().Mode().Perm()); err != nil {
			return err
		}
	}
	return nil
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	var create func() error
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeDir:
		return root.MkdirAll(header.Name, 0o755)
	case tar.TypeSymlink:
		create = func() error { return root.Symlink(header.Linkname, header.Name) }
	case tar.TypeReg:
		create = func() error { return write(root, header, content) }
	default:
		return errors.New("it is not a file, a directory or a symbolic link")
	}
	if err := create(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := root.MkdirAll(path.Dir(header.Name), 0o755); err != nil {
		return err
	}
	return create()
}

func write(root *os.Root, header *tar.Header, content io.Reader) error {
	f, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	// The mode is set apart from the umask, because archive_file hashes it.
	if err := errors.Join(err, f.Chmod(header.FileInfo().Mode().Perm()), f.Close()); err != nil {
		return err
	}
	return root.Chtimes(header.Name, header.ModTime, header.ModTime)
}
