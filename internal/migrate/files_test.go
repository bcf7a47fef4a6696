package migrate_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stepform/stepform/internal/migrate"
)

func set(pairs ...string) (files []migrate.File) {
	for i := 0; i < len(pairs); i += 2 {
		files = append(files, migrate.File{Path: pairs[i], Content: []byte(pairs[i+1])})
	}
	return files
}

func wantFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(filepath.Join(dir, name))
			got[name] = string(content)
		}
		return nil
	})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func TestOnlyForceReplaces(t *testing.T) {
	dir := t.TempDir()
	first := set("./a/b", "1", "c", "2")
	first[0].Mode = 0o600
	if _, err := migrate.Write(dir, first, migrate.WriteOptions{DryRun: true}); err != nil {
		t.Fatal(err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Fatal("a dry run made", entries)
	}
	for range 2 {
		if _, err := migrate.Write(dir, first, migrate.WriteOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	second := set("d", "4", "a/b", "3", "c", "2")
	_, err := migrate.Write(dir, second, migrate.WriteOptions{})
	if exists, ok := errors.AsType[*migrate.ExistsError](err); !ok || !cmp.Equal(exists.Paths, []string{"a/b"}) {
		t.Fatalf("got %v", err)
	}
	wantFiles(t, dir, map[string]string{"a/b": "1", "c": "2"})

	changes, err := migrate.Write(dir, second, migrate.WriteOptions{Force: true})
	want := []migrate.Change{{Path: "d", Action: migrate.Create}, {Path: "a/b", Action: migrate.Replace}, {Path: "c", Action: migrate.Unchanged}}
	if err != nil || !cmp.Equal(changes, want) {
		t.Fatalf("got %v, %v", changes, err)
	}
	wantFiles(t, dir, map[string]string{"a/b": "3", "c": "2", "d": "4"})
	if info, _ := os.Stat(filepath.Join(dir, "a/b")); info.Mode().Perm() != 0o600 {
		t.Errorf("the replaced file's mode is %v", info.Mode())
	}
}

func TestBadPathsWriteNothing(t *testing.T) {
	top := t.TempDir()
	dir := filepath.Join(top, "root")
	if err := errors.Join(os.MkdirAll(dir+"/dir", 0o755), os.Symlink(top, dir+"/out"), os.WriteFile(dir+"/file", nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"../x": "not a file inside", top + "/x": "not a file inside", "": "not a file inside", "a\nb": "control character",
		".git/config": "Git's own", "FIRST": "the same file", "first/x": "both a file and",
		"out/x": "escapes", "out": "in its place", "dir": "in its place", "file/x": "not a directory",
	} {
		_, err := migrate.Write(dir, set("first", "1", name, "2"), migrate.WriteOptions{Force: true})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", name, err, want)
		}
		wantFiles(t, top, map[string]string{"root/file": ""})
	}
}
