package git

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const (
	importRef = "refs/stepform/upload"
	maxPath   = 4096
)

// Upload is a tree in a gzipped tar that anyone may have made.
type Upload struct {
	Archive io.Reader
	// Parent is the commit on which the tree is put, with Author and Subject.
	Parent, Author, Subject string
	// MaxBytes bounds the sum of the files' sizes, and MaxFiles the entries.
	MaxBytes int64
	MaxFiles int
}

// Borrow makes dir a repository that reads r's objects, and never writes to r.
func (r *Repo) Borrow(ctx context.Context, dir string) (*Repo, error) {
	out, err := r.git(ctx, "rev-parse", "--show-object-format", "--path-format=absolute", "--git-path", "objects")
	if err != nil {
		return nil, fmt.Errorf("finding the repository's objects: %w", err)
	}
	format, objects, _ := strings.Cut(out, "\n")
	// It is not bare, which safe.bareRepository could forbid.
	if _, err := r.git(ctx, "init", "--quiet", "--template=", "--object-format="+format, "--", dir); err != nil {
		return nil, fmt.Errorf("making a repository in %s: %w", dir, err)
	}
	err = os.WriteFile(filepath.Join(dir, ".git", "objects", "info", "alternates"), []byte(objects+"\n"), 0o600)
	if boundary := r.boundary(ctx); err == nil && len(boundary) > 0 {
		err = os.WriteFile(filepath.Join(dir, ".git", "shallow"), []byte(strings.Join(boundary, "\n")+"\n"), 0o600)
	}
	return &Repo{root: dir}, err
}

// Import makes a commit of an upload. The entries go straight into Git's
// objects, so no name or link in the archive ever meets the file system.
func (r *Repo) Import(ctx context.Context, upload Upload) (string, error) {
	before, err := r.Tree(ctx, upload.Parent)
	if err != nil {
		return "", err
	}
	var stderr bytes.Buffer
	// On a disk that ignores case, Git would otherwise merge names that differ by it.
	cmd := r.command(ctx, []setting{{"core.ignoreCase", "false"}}, "fast-import", "--quiet", "--done", "--force", "--big-file-threshold=8m")
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", r.explain(ctx, err, "")
	}
	out := bufio.NewWriterSize(stdin, 64<<10)
	author := strings.NewReplacer("<", "", ">", "").Replace(plain(upload.Author))
	fmt.Fprintf(out, "commit %s\ncommitter %s <%[2]s> %d +0000\ndata %d\n%s\nfrom %s\ndeleteall\n",
		importRef, author, time.Now().Unix(), len(upload.Subject), upload.Subject, upload.Parent)
	for _, entry := range before {
		// An archive has no submodules, and their absence is no change.
		if entry.Mode == Submodule {
			fmt.Fprintf(out, "M 160000 %s %s\n", entry.ID, quotePath(entry.Path))
		}
	}
	failure := upload.copyTo(out)
	if failure == nil {
		fmt.Fprintln(out, "done")
		failure = errors.Join(out.Flush(), stdin.Close())
	} else {
		_ = cmd.Process.Kill()
	}
	if err := cmd.Wait(); err != nil && (failure == nil || stderr.Len() > 0 || ctx.Err() != nil) {
		return "", r.explain(ctx, err, stderr.String())
	} else if failure != nil {
		return "", failure
	}
	return r.Resolve(ctx, importRef)
}

// copyTo writes the archive's entries as fast-import's commands.
func (u Upload) copyTo(out io.Writer) error {
	zipped, err := gzip.NewReader(u.Archive)
	if err != nil {
		return fmt.Errorf("it is not a gzipped tar: %w", err)
	}
	// Headers and padding are bounded too.
	stream := io.LimitReader(zipped, u.MaxBytes+int64(u.MaxFiles+1)*2*maxPath)
	archive, taken, room := tar.NewReader(stream), layout{}, u.MaxBytes
	for count := 1; ; count++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			// The checksum comes after the last entry.
			_, err := io.Copy(io.Discard, stream)
			return damaged(err)
		case err != nil:
			return damaged(err)
		case count > u.MaxFiles:
			return fmt.Errorf("it has more than the limit of %d files", u.MaxFiles)
		case header.Size > room:
			return fmt.Errorf("it unpacks to more than the limit of %d MiB", u.MaxBytes>>20)
		}
		room -= max(header.Size, 0)
		if err := taken.copyEntry(out, header, archive); err != nil {
			return err
		}
	}
}

func damaged(err error) error {
	if err != nil {
		return fmt.Errorf("it is damaged or cut short: %w", err)
	}
	return nil
}

// layout says of each path so far whether it is a directory.
type layout map[string]bool

func (l layout) copyEntry(out io.Writer, header *tar.Header, content io.Reader) error {
	name, mode, size := strings.TrimPrefix(header.Name, "./"), "100644", header.Size
	switch header.Typeflag {
	case tar.TypeDir, tar.TypeXGlobalHeader:
		return nil
	case tar.TypeSymlink:
		if header.Linkname == "" || len(header.Linkname) > maxPath {
			return fmt.Errorf("the link %.200q has no usable target", name)
		}
		mode, size, content = "120000", int64(len(header.Linkname)), strings.NewReader(header.Linkname)
	case tar.TypeReg:
		if header.Mode&0o100 != 0 {
			mode = "100755"
		}
	default:
		return fmt.Errorf("%.200q is not a file, a directory or a symbolic link", name)
	}
	if !checksOut(name) || len(name) > maxPath {
		return fmt.Errorf("%.200q is not a path within the working tree", name)
	}
	if err := l.take(name); err != nil {
		return err
	}
	fmt.Fprintf(out, "M %s inline %s\ndata %d\n", mode, quotePath(name), size)
	_, err := io.CopyN(out, content, size)
	if _, writing := errors.AsType[*fs.PathError](err); writing {
		return err
	}
	return damaged(err)
}

func (l layout) take(name string) error {
	if _, taken := l[name]; taken {
		return fmt.Errorf("it has %.200q twice", name)
	}
	l[name] = false
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if isDir, taken := l[dir]; isDir {
			break
		} else if taken {
			return fmt.Errorf("%.200q lies under %.200q, which is not a directory", name, dir)
		}
		l[dir] = true
	}
	return nil
}

// quotePath writes a path as Git reads it, whatever its bytes.
func quotePath(name string) string {
	quoted := []byte{'"'}
	for _, b := range []byte(name) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			quoted = fmt.Appendf(quoted, `\%03o`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(append(quoted, '"'))
}
