package git

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

type files = map[string]string

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOpen(t *testing.T) {
	ctx, source := t.Context(), testkit.NewRepo(t)
	if _, err := must(Open(ctx, source.Dir)).Resolve(ctx, "HEAD"); !errors.Is(err, ErrNoCommits) {
		t.Errorf("an empty repository gave %v", err)
	}
	head := source.Commit(files{"a b/é.tf": "x"})
	other := must(filepath.EvalSymlinks(t.TempDir()))
	source.Git("worktree", "add", "-q", other+"/tree")
	source.Git("clone", "-q", "--bare", ".", other+"/bare")
	t.Setenv("GIT_DIR", testkit.NewRepo(t).Dir+"/.git")
	for dir, root := range map[string]string{
		source.Dir + "/a b": must(filepath.EvalSymlinks(source.Dir)), other + "/tree/a b": other + "/tree", other + "/bare/refs": other + "/bare",
	} {
		r := must(Open(ctx, dir))
		if r.Root() != root || must(r.Resolve(ctx, "HEAD")) != head || string(must(r.ReadFile(ctx, head, "./a b/é.tf"))) != "x" || len(must(r.Dirty(ctx))) > 0 {
			t.Errorf("%s opened as %s", dir, r.Root())
		}
	}
	for _, dir := range []string{other, other + "/absent", source.Dir + "/a b/é.tf"} {
		if _, err := Open(ctx, dir); !errors.Is(err, ErrNotRepository) || !strings.Contains(err.Error(), dir) {
			t.Errorf("%s gave %v", dir, err)
		}
	}
}

func TestRevisions(t *testing.T) {
	ctx, source := t.Context(), testkit.NewRepo(t)
	base := source.Commit(files{"d/a": "1"})
	source.Git("tag", "-am", "One", "v1")
	source.Git("commit", "--allow-empty", "-qm", "Say \x1b[31mé\n\nBody")
	source.Git("checkout", "-qb", "side", base)
	source.Commit(files{"b": "1"})
	source.Git("checkout", "-q", "--orphan", "alone")
	source.Commit(files{"c": "1"})
	r := must(Open(ctx, source.Dir))

	if must(r.Resolve(ctx, "v1")) != base || must(r.MergeBase(ctx, "main", "side")) != base {
		t.Error("the tag and the merge base should both be the first commit")
	}
	if !must(r.IsAncestor(ctx, "v1", "main")) || must(r.IsAncestor(ctx, "side", "main")) || must(r.IsAncestor(ctx, "alone", "main")) {
		t.Error("wrong ancestry")
	}
	if _, err := r.MergeBase(ctx, "alone", "main"); !errors.Is(err, ErrNoMergeBase) {
		t.Errorf("unrelated histories gave %v", err)
	}
	if subject, author, err := r.Describe(ctx, "main"); subject != "Say [31mé" || !strings.HasSuffix(author, ".com>") || err != nil {
		t.Errorf("subject %q by %q: %v", subject, author, err)
	}
	for _, rev := range []string{"nope", "", "--all", "^main", "main..side", "main:d", "main@{9}", strings.Repeat("1", 40)} {
		if _, err := r.Resolve(ctx, rev); !errors.Is(err, ErrUnknownRevision) || !strings.Contains(err.Error(), rev) || r.Has(ctx, rev) {
			t.Errorf("%q gave %v", rev, err)
		}
	}
	for _, name := range []string{"d", "d/*", "absent", "../a", "."} {
		if _, err := r.ReadFile(ctx, base, name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%q gave %v", name, err)
		}
	}
}

func TestWorkingCopy(t *testing.T) {
	ctx, source := t.Context(), testkit.NewRepo(t)
	source.Commit(files{".gitattributes": "*.tf filter=mark", "é.tf": "1"})
	marker := filepath.Join(t.TempDir(), "ran")
	for key, value := range (files{
		"filter.mark.clean": "touch " + marker, "filter.mark.required": "true", "core.fsmonitor": "touch " + marker,
		"user.email": "ops@example.com", "remote.origin.url": "https://me:secret@example.com/x.git",
	}) {
		source.Git("config", key, value)
	}
	source.Write(files{"é.tf": "2", "new/a.tf": ""})
	r := must(Open(ctx, source.Dir))
	if got := must(r.Dirty(ctx)); !slices.Equal(got, []string{"new/", "é.tf"}) {
		t.Errorf("dirty: %q", got)
	}
	if _, err := os.Stat(marker); err == nil {
		t.Error("a configured program ran")
	}
	if r.UserEmail(ctx) != "ops@example.com" || r.Origin(ctx) != "https://example.com/x.git" {
		t.Errorf("got %q and %q", r.UserEmail(ctx), r.Origin(ctx))
	}
}

func TestArchiveIsTheExactTree(t *testing.T) {
	ctx, source := t.Context(), testkit.NewRepo(t)
	const attributes = "a export-ignore export-subst"
	source.Write(files{".gitattributes": attributes, "a": "$Format:%H$", "é d/run": "#!"})
	if err := errors.Join(os.Chmod(source.Dir+"/é d/run", 0o755), os.Symlink("../a", source.Dir+"/é d/link")); err != nil {
		t.Fatal(err)
	}
	source.Git("update-index", "--add", "--cacheinfo", "160000,"+source.Commit(nil)+",sub")
	source.Git("commit", "-qm", "Add a submodule")
	var out bytes.Buffer
	if err := must(Open(ctx, source.Dir)).Archive(ctx, "HEAD", &out); err != nil {
		t.Fatal(err)
	}
	got, archive := files{}, tar.NewReader(must(gzip.NewReader(&out)))
	for header, err := archive.Next(); !errors.Is(err, io.EOF); header, err = archive.Next() {
		got[must(header, err).Name] = fmt.Sprintf("%o %s%s", header.Mode, header.Linkname, must(io.ReadAll(archive)))
	}
	want := files{".gitattributes": "644 " + attributes, "a": "644 $Format:%H$", "é d/run": "755 #!", "é d/link": "777 ../a"}
	if !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
