package git_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/testkit"
)

// tarOf gives each regular entry as many bytes as its header says.
func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	for _, header := range headers {
		if err := archive.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		_, _ = archive.Write(make([]byte, header.Size))
	}
	_, _ = archive.Close(), zipped.Close()
	return out.Bytes()
}

func TestImport(t *testing.T) {
	ctx, own := t.Context(), testkit.NewRepo(t)
	first := own.Commit(map[string]string{"gone": "x"})
	own.Git("update-index", "--add", "--cacheinfo", "160000,"+first+",vendor")
	own.Git("commit", "-qm", "Add a submodule")
	parent := strings.TrimSpace(own.Git("rev-parse", "HEAD"))
	original, err := git.Open(ctx, own.Dir)
	if err != nil {
		t.Fatal(err)
	}
	repo, err := original.Borrow(ctx, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	load := func(archive []byte) (string, error) {
		return repo.Import(ctx, git.Upload{
			Archive: bytes.NewReader(archive), Parent: parent, Author: "<ana>\n", Subject: "Draft", MaxBytes: 1 << 20, MaxFiles: 5,
		})
	}
	file := func(name string) tar.Header { return tar.Header{Name: name, Size: 3, Mode: 0o644} }
	link := tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "../elsewhere"}

	const odd = "d/\"é\"\ndone\\"
	good := tarOf(t, tar.Header{Name: "./", Typeflag: tar.TypeDir}, file("./"+odd), link, tar.Header{Name: "run.sh", Mode: 0o755})
	commit, err := load(good)
	if err != nil {
		t.Fatal(err)
	}
	tree, _ := repo.Tree(ctx, commit)
	want := []git.Entry{{Path: odd}, {Path: "link", Mode: git.Symlink}, {Path: "run.sh", Mode: git.Executable}, {Path: "vendor", Mode: git.Submodule}}
	if !slices.EqualFunc(tree, want, func(a, b git.Entry) bool { return a.Path == b.Path && a.Mode == b.Mode }) {
		t.Errorf("the tree is %+v", tree)
	}
	if base, _ := repo.MergeBase(ctx, commit, parent); base != parent || original.Has(ctx, commit) {
		t.Errorf("the commit forks at %s, or was written to the original", base)
	}

	flipped := slices.Clone(good)
	flipped[len(flipped)-6] ^= 1
	for name, c := range map[string]struct {
		archive []byte
		reason  string
	}{
		"empty":         {nil, "not a gzipped tar"},
		"cut short":     {good[:len(good)/2], "damaged or cut short"},
		"bad checksum":  {flipped, "damaged or cut short"},
		"upwards":       {tarOf(t, file("a/../../b")), "not a path within"},
		"absolute":      {tarOf(t, file("/b")), "not a path within"},
		"in .git":       {tarOf(t, file("a/.GIT/config")), "not a path within"},
		"under a link":  {tarOf(t, link, file("link/b")), "which is not a directory"},
		"over a folder": {tarOf(t, file("link/b"), link), "twice"},
		"a hard link":   {tarOf(t, tar.Header{Name: "b", Typeflag: tar.TypeLink, Linkname: "a"}), "is not a file"},
		"too large":     {tarOf(t, file("a"), tar.Header{Name: "b", Size: 1 << 20}), "limit of 1 MiB"},
		"too many":      {tarOf(t, file("a"), file("b"), file("c"), file("d"), file("e"), file("f")), "limit of 5 files"},
	} {
		if _, err := load(c.archive); err == nil || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%s: got %v, want %q", name, err, c.reason)
		}
	}
}
