package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// Pack writes the contents of dir to w. It leaves out sockets, pipes and
// devices, and each path, relative and with slashes, for which skip is true.
func (f Format) Pack(w io.Writer, dir string, skip func(name string) bool) error {
	return f.Write(w, func(add func(Entry) error) error {
		return filepath.WalkDir(dir, func(file string, found fs.DirEntry, err error) error {
			if err != nil || file == dir {
				return err
			}
			name, err := filepath.Rel(dir, file)
			switch {
			case err != nil:
				return err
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
