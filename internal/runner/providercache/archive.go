package providercache

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"github.com/klauspost/compress/zstd"
)

// The limits of a package, which is unpacked before it can be verified.
const (
	maxSize  = 4 << 30
	maxFiles = 1000
)

// Pack writes a package for the object store. It unpacks several times as fast as the zip.
func Pack(w io.Writer, dir string) error {
	zipped, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(zipped)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), zipped.Close())
}

// Unpack extracts the files that Pack wrote into dir, and refuses anything else.
func Unpack(r io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	zipped, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return err
	}
	defer zipped.Close()
	archive, room := tar.NewReader(zipped), int64(maxSize)
	for range maxFiles {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case header.Typeflag == tar.TypeDir:
			continue
		case header.Typeflag != tar.TypeReg:
			return fmt.Errorf("%q is not a regular file", header.Name)
		case header.Size > room:
			return fmt.Errorf("it is larger than %d GB", maxSize>>30)
		}
		room -= header.Size
		if err := extract(root, header.Name, archive); err != nil {
			return err
		}
	}
	return fmt.Errorf("it has %d files or more", maxFiles)
}

func extract(root *os.Root, name string, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}
