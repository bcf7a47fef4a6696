// Package archive reads and writes every tar that Stepform handles: clones,
// bundles, uploaded working trees, modules and provider packages.
//
// Whatever it reads obeys one set of rules. An entry is a file, a directory or a
// symbolic link. Its name is a clean path within the archive, is used once, and
// lies under nothing but directories. Sizes, counts and headers are bounded.
package archive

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
	"strings"
	"time"

	"github.com/stepform/stepform/internal/bounded"
)

// MaxPath bounds, in bytes, a name and a link's target.
const MaxPath = 4096

// Format is one kind of archive.
type Format struct {
	// MaxBytes bounds the sum of the files' sizes. MaxFiles bounds the number of
	// files and links, and that of directories.
	MaxBytes int64
	MaxFiles int
	// Plain refuses links, and ignores directories. Unpacking it keeps no modes.
	Plain bool
	// Ignore, if set, names the entries that are neither checked, counted nor read.
	Ignore func(name string) bool
	// Compress and Decompress are gzip at its fastest when nil.
	Compress   func(io.Writer) (io.WriteCloser, error)
	Decompress func(io.Reader) (io.ReadCloser, error)
}

// Tree moves a working tree between jobs, with its modes and links. As in Git, times do not travel.
var Tree = Format{MaxBytes: 10 << 30, MaxFiles: 1_000_000}

// Entry is a file, a directory or a symbolic link.
type Entry struct {
	Name string
	// Mode has the type and the permissions.
	Mode fs.FileMode
	// Link is a link's target. Size and Content are a file's.
	Link    string
	Size    int64
	Content io.Reader
	// Modified is written, and never read.
	Modified time.Time
}

// Walk checks each entry of r, and then calls each with it.
func (f Format) Walk(r io.Reader, each func(Entry) error) error {
	if f.Decompress == nil {
		f.Decompress = gunzip
	}
	unzipped, err := f.Decompress(r)
	if err != nil {
		return err
	}
	defer unzipped.Close()
	// Headers, ignored entries and whatever follows the last entry are bounded too.
	stream := bounded.Reader(unzipped, f.MaxBytes+max(f.MaxBytes, int64(f.MaxFiles+1)*2*MaxPath))
	reader, seen := tar.NewReader(stream), tally{Format: f, isDir: map[string]bool{}}
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			// The checksum comes after the last entry.
			_, err := io.Copy(io.Discard, stream)
			return f.unreadable(err)
		} else if err != nil {
			return f.unreadable(err)
		}
		entry, wanted, err := seen.admit(header)
		if err == nil && wanted {
			entry.Content = content{reader, f}
			err = each(entry)
		}
		if err != nil {
			return err
		}
	}
}

func gunzip(r io.Reader) (io.ReadCloser, error) {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, fmt.Errorf("it is not a gzipped tar: %w", err)
	}
	return unzipped, nil
}

// content explains the errors of reading a file.
type content struct {
	reader io.Reader
	format Format
}

func (c content) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	return n, c.format.unreadable(err)
}

func (f Format) unreadable(err error) error {
	if _, large := errors.AsType[bounded.TooLarge](err); large {
		return f.tooLarge()
	} else if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("it is damaged or cut short: %w", err)
	}
	return err
}

func (f Format) tooLarge() error {
	if f.MaxBytes%(1<<30) == 0 {
		return fmt.Errorf("it unpacks to more than the limit of %d GiB", f.MaxBytes>>30)
	}
	return fmt.Errorf("it unpacks to more than the limit of %d MiB", f.MaxBytes>>20)
}

// tally is what an archive has held so far.
type tally struct {
	Format
	bytes       int64
	files, dirs int
	isDir       map[string]bool
}

// admit applies the rules to the next entry, and says whether the caller is to see it.
func (t *tally) admit(header *tar.Header) (_ Entry, wanted bool, _ error) {
	e := Entry{Name: strings.TrimPrefix(header.Name, "./"), Mode: fs.FileMode(header.Mode).Perm()}
	if header.Typeflag == tar.TypeDir {
		e.Name, e.Mode = strings.TrimSuffix(e.Name, "/"), e.Mode|fs.ModeDir
	}
	switch {
	case header.Typeflag == tar.TypeXGlobalHeader, e.Mode.IsDir() && (t.Plain || e.Name == "" || e.Name == "."):
		return e, false, nil
	case !within(e.Name):
		return e, false, fmt.Errorf("%.200q is not a path within the archive", e.Name)
	case t.Ignore != nil && t.Ignore(e.Name):
		return e, false, nil
	case e.Mode.IsDir():
		t.dirs++
	case header.Typeflag == tar.TypeReg:
		t.files, e.Size = t.files+1, header.Size
	case t.Plain:
		return e, false, fmt.Errorf("%.200q is a link or a device, and it may hold only files", e.Name)
	case header.Typeflag != tar.TypeSymlink:
		return e, false, fmt.Errorf("%.200q is not a file, a directory or a symbolic link", e.Name)
	case header.Linkname == "" || len(header.Linkname) > MaxPath:
		return e, false, fmt.Errorf("the link %.200q has no usable target", e.Name)
	default:
		t.files, e.Link, e.Mode = t.files+1, header.Linkname, e.Mode|fs.ModeSymlink
	}
	if max(t.files, t.dirs) > t.MaxFiles {
		return e, false, fmt.Errorf("it has more than the limit of %d files", t.MaxFiles)
	} else if e.Size > t.MaxBytes-t.bytes {
		return e, false, t.tooLarge()
	}
	t.bytes += e.Size
	return e, true, t.place(e)
}

// within is fs.ValidPath for any bytes, since a name in Git need not be UTF-8.
func within(name string) bool {
	return len(name) <= MaxPath && !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part == "." || part == ".."
	})
}

func (t *tally) place(e Entry) error {
	if isDir, taken := t.isDir[e.Name]; taken && (!isDir || !e.Mode.IsDir()) {
		return fmt.Errorf("it has %.200q twice", e.Name)
	}
	t.isDir[e.Name] = e.Mode.IsDir()
	for dir := path.Dir(e.Name); dir != "."; dir = path.Dir(dir) {
		if isDir, taken := t.isDir[dir]; isDir {
			break
		} else if taken {
			return fmt.Errorf("%.200q lies under %.200q, which is not a directory", e.Name, dir)
		}
		t.isDir[dir] = true
	}
	return nil
}

// Write writes to w an archive of the entries that fill adds.
func (f Format) Write(w io.Writer, fill func(add func(Entry) error) error) error {
	if f.Compress == nil {
		f.Compress = func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriterLevel(w, gzip.BestSpeed) }
	}
	zipped, err := f.Compress(w)
	if err != nil {
		return err
	}
	writer := tar.NewWriter(zipped)
	err = fill(func(e Entry) error {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: e.Name, Mode: int64(e.Mode.Perm()), Size: e.Size, Linkname: e.Link, ModTime: e.Modified}
		if e.Mode.IsDir() {
			header.Typeflag = tar.TypeDir
		} else if e.Link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		err := writer.WriteHeader(header)
		if err == nil && e.Size > 0 {
			_, err = io.CopyN(writer, e.Content, e.Size)
		}
		if err != nil {
			return fmt.Errorf("adding %q: %w", e.Name, err)
		}
		return nil
	})
	return errors.Join(err, writer.Close(), zipped.Close())
}

// Pack writes the contents of dir to w. It leaves out sockets, pipes and
// devices, and each path, relative and with slashes, for which skip is true.
func (f Format) Pack(w io.Writer, dir string, skip func(name string) bool) error {
	return f.Write(w, func(add func(Entry) error) error {
		return filepath.WalkDir(dir, func(file string, found fs.DirEntry, err error) error {
			if err != nil || file == dir {
				return err
			}
			name, _ := filepath.Rel(dir, file) // The one lies in the other.
			switch {
			case skip == nil || !skip(name):
				return addFile(add, file, name)
			case found.IsDir():
				return fs.SkipDir
			}
			return nil
		})
	})
}

func addFile(add func(Entry) error, file, name string) error {
	info, err := os.Lstat(file)
	if err != nil {
		return err
	}
	e := Entry{Name: name, Mode: info.Mode()}
	switch e.Mode.Type() {
	case fs.ModeDir:
	case fs.ModeSymlink:
		if e.Link, err = os.Readlink(file); err != nil {
			return err
		}
	case 0:
		opened, err := os.Open(file)
		if err != nil {
			return err
		}
		defer opened.Close()
		e.Size, e.Content = info.Size(), opened
	default:
		return nil
	}
	return add(e)
}

// Unpack extracts r into dir, which it creates. A link may point anywhere, as
// in Git, but nothing is ever written outside dir or over an existing file.
// All files get the present time, so that make finds none older than another.
func (f Format) Unpack(r io.Reader, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var directories []Entry
	now := time.Now()
	err = f.Walk(r, func(e Entry) error {
		if e.Modified = now; e.Mode.IsDir() {
			directories = append(directories, e)
		} else if f.Plain {
			e.Mode = 0o600
		}
		err := create(root, e)
		if errors.Is(err, fs.ErrNotExist) && root.MkdirAll(path.Dir(e.Name), 0o755) == nil {
			err = create(root, e)
		}
		if err != nil {
			return fmt.Errorf("extracting %q: %w", e.Name, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// A read-only directory could not have been filled.
	for _, e := range slices.Backward(directories) {
		if err := root.Chmod(e.Name, e.Mode.Perm()); err != nil {
			return err
		}
	}
	return nil
}

func create(root *os.Root, e Entry) error {
	if e.Mode.IsDir() {
		return root.MkdirAll(e.Name, 0o755)
	} else if e.Link != "" {
		return root.Symlink(e.Link, e.Name)
	}
	file, err := root.OpenFile(e.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, e.Content)
	// The mode is set apart from the umask, because archive_file hashes it.
	if err := errors.Join(err, file.Chmod(e.Mode.Perm()), file.Close()); err != nil {
		return err
	}
	return root.Chtimes(e.Name, e.Modified, e.Modified)
}
