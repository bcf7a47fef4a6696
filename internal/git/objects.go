package git

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/bounded"
)

// Mode is the kind of a tree's entry.
type Mode uint8

const (
	File Mode = iota
	Executable
	Symlink
	Submodule
)

// Entry is one leaf of a commit's tree. A symlink's blob is its target.
type Entry struct {
	Path string
	ID   string
	Mode Mode
}

func idsOf(entries []Entry) []string {
	return lo.Map(entries, func(e Entry, _ int) string { return e.ID })
}

// Tree lists every leaf of a commit's tree, in the byte order of their paths.
func (r *Repo) Tree(ctx context.Context, commit string) ([]Entry, error) {
	if r.remote == nil || !isID(commit) {
		return r.list(ctx, commit, "-r")
	}
	if r.remote.trees.get(commit) == nil {
		tree, err := r.list(ctx, commit, "-r")
		if err != nil {
			return nil, err
		}
		r.remote.trees.set(commit, tree)
	}
	return slices.Clone(r.remote.trees.get(commit)), nil
}

func (r *Repo) list(ctx context.Context, commit string, option string, paths ...string) ([]Entry, error) {
	id, err := r.Resolve(ctx, commit)
	if err != nil {
		return nil, err
	}
	out, err := r.git(ctx, append([]string{"ls-tree", "--full-tree", "-z", option, id, "--"}, paths...)...)
	if err != nil {
		return nil, fmt.Errorf("listing the files of %s: %w", id, err)
	}
	return parseTree(id, out)
}

// parseTree reads what ls-tree -z says of the commit id.
func parseTree(id, out string) ([]Entry, error) {
	entries := make([]Entry, 0, strings.Count(out, "\x00"))
	for record := range strings.SplitSeq(out, "\x00") {
		header, name, ok := strings.Cut(record, "\t")
		if !ok {
			continue
		}
		if !checksOut(name) {
			return nil, fmt.Errorf("commit %s has the path %q, which Git would refuse to check out", id, name)
		}
		entry := Entry{Path: name, ID: header[strings.LastIndexByte(header, ' ')+1:]}
		switch mode, _, _ := strings.Cut(header, " "); mode {
		case "040000":
			continue
		case "100755":
			entry.Mode = Executable
		case "120000":
			entry.Mode = Symlink
		case "160000":
			entry.Mode = Submodule
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func checksOut(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." || strings.EqualFold(part, ".git") {
			return false
		}
	}
	return true
}

// ReadFile returns a file of a commit. A path that is absent, or is anything
// but a regular file, gives an error that matches fs.ErrNotExist.
func (r *Repo) ReadFile(ctx context.Context, commit, name string) ([]byte, error) {
	name = path.Clean(name)
	if !checksOut(name) {
		return nil, fmt.Errorf("reading %q: %w", name, fs.ErrNotExist)
	}
	entries, err := r.list(ctx, commit, "--full-name", name)
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 || entries[0].Mode > Executable {
		return nil, fmt.Errorf("reading %q at %s: %w", name, commit, fs.ErrNotExist)
	}
	var data []byte
	err = r.Blobs(ctx, []string{entries[0].ID}, func(_ int, size int64, content io.Reader) (err error) {
		if size > maxOutput {
			return fmt.Errorf("reading %q: %w", name, bounded.TooLarge(maxOutput))
		}
		data, err = io.ReadAll(content)
		return err
	})
	return data, err
}

// Blobs streams blobs through one process, calling each with the index of
// every id in turn. It need not read the content.
func (r *Repo) Blobs(ctx context.Context, ids []string, each func(i int, size int64, content io.Reader) error) error {
	if len(ids) == 0 {
		return nil
	}
	for _, id := range ids {
		if !isID(id) {
			return fmt.Errorf("%q is not an object id", id)
		}
	}
	cmd := r.command(ctx, nil, "cat-file", "--batch", "--buffer")
	cmd.Stdin = strings.NewReader(strings.Join(ids, "\n") + "\n")
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	return r.converse(ctx, cmd, func() error { return readBatch(bufio.NewReaderSize(stdout, 64<<10), ids, each) })
}

func readBatch(out *bufio.Reader, ids []string, each func(int, int64, io.Reader) error) error {
	for i, id := range ids {
		header, err := out.ReadString('\n')
		if err != nil {
			return fmt.Errorf("reading object %s: %w", id, err)
		}
		size, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSpace(header), id+" blob "), 10, 64)
		if err != nil || size < 0 {
			return fmt.Errorf("blob %s is missing from the repository", id)
		}
		content := &io.LimitedReader{R: out, N: size}
		if err := each(i, size, content); err != nil {
			return err
		}
		if _, err := out.Discard(int(content.N) + len("\n")); err != nil {
			return fmt.Errorf("reading object %s: %w", id, err)
		}
	}
	return nil
}

// Archive writes a commit's tree as a gzipped tar of files and symlinks, the
// same bytes for the same tree. Directories are implied, and a submodule is
// left out. Unlike git archive it obeys no attributes, so that Import gives
// the same tree again.
func (r *Repo) Archive(ctx context.Context, commit string, w io.Writer) error {
	tree, err := r.Tree(ctx, commit)
	if err != nil {
		return err
	}
	entries := slices.DeleteFunc(tree, func(e Entry) bool { return e.Mode == Submodule })
	err = archive.Tree.Write(w, func(add func(archive.Entry) error) error {
		return r.Blobs(ctx, idsOf(entries), func(i int, size int64, content io.Reader) error {
			e := archive.Entry{Name: entries[i].Path, Mode: 0o644, Size: size, Content: content}
			switch entries[i].Mode {
			case Executable:
				e.Mode = 0o755
			case Symlink:
				target, err := bounded.ReadAll(content, archive.MaxPath)
				if err != nil {
					return fmt.Errorf("reading the link %q: %w", e.Name, err)
				}
				e = archive.Entry{Name: e.Name, Mode: fs.ModeSymlink | 0o777, Link: string(target)}
			}
			return add(e)
		})
	})
	if err != nil {
		return fmt.Errorf("archiving %s: %w", commit, err)
	}
	return nil
}

// maxOutput bounds what is read from Git into memory. A few small trees can list billions of files.
const maxOutput = 256 << 20
