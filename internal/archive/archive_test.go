package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func describe(t *testing.T, dir string) string {
	var lines []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		link, _ := os.Readlink(filepath.Join(dir, name))
		line := fmt.Sprint(name, " ", info.Mode(), link)
		if info.Mode().IsRegular() {
			text, _ := os.ReadFile(filepath.Join(dir, name))
			line += string(text)
		}
		lines = append(lines, line)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(lines, "\n")
}

func TestATreeSurvivesTheTrip(t *testing.T) {
	from, to, began := t.TempDir(), t.TempDir(), time.Now().Truncate(time.Second)
	at := func(name string) string { return filepath.Join(from, name) }
	long := "équipe infra/" + strings.Repeat("n", 200)
	err := errors.Join(
		os.Mkdir(at("équipe infra"), 0o750), os.Mkdir(at("empty"), 0o555),
		os.WriteFile(at(long), []byte("text"), 0o600), os.Chtimes(at(long), time.Time{}, time.Unix(1e9, 0)),
		os.WriteFile(at("run"), nil, 0o600), os.Chmod(at("run"), 0o777),
		os.Symlink(long, at("link")), os.Symlink("/no/such/file", at("dangling")))
	want := describe(t, from)
	var archive bytes.Buffer
	err = errors.Join(err, os.MkdirAll(at("skipped/inner"), 0o755), syscall.Mkfifo(at("pipe"), 0o600),
		Tree.Pack(&archive, from, func(name string) bool { return name == "skipped" }))
	whole := archive.Bytes()
	if err := errors.Join(err, Tree.Unpack(&archive, to)); err != nil {
		t.Fatal(err)
	}
	if got := describe(t, to); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if info, err := os.Stat(filepath.Join(to, long)); err != nil || info.ModTime().Before(began) {
		t.Errorf("an unpacked file is older than the test: %v", err)
	}
	if Tree.Unpack(bytes.NewReader(whole[:len(whole)-3]), t.TempDir()) == nil {
		t.Error("an archive that was cut short was accepted")
	}
}

func TestNothingIsWrittenOutside(t *testing.T) {
	outside := t.TempDir()
	file := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg} }
	link := func(to string) tar.Header { return tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: to} }
	for name, entries := range map[string][]tar.Header{
		"parent":                {file("../x")},
		"absolute":              {file(outside + "/x")},
		"through a link":        {link(outside), file("link/x")},
		"through a link upward": {link(".."), file("link/x")},
		"over a link":           {link(outside + "/x"), file("link")},
		"directory over a link": {link(outside), {Name: "link", Typeflag: tar.TypeDir}},
		"hard link":             {{Name: "x", Typeflag: tar.TypeLink, Linkname: outside}},
	} {
		var archive bytes.Buffer
		zipped := gzip.NewWriter(&archive)
		w := tar.NewWriter(zipped)
		var err error
		for _, entry := range entries {
			err = errors.Join(err, w.WriteHeader(&entry))
		}
		if err := errors.Join(err, w.Close(), zipped.Close()); err != nil {
			t.Fatal(err)
		}
		inside := filepath.Join(outside, "inside")
		err = Tree.Unpack(&archive, inside)
		if left, _ := os.ReadDir(outside); err == nil || len(left) != 1 {
			t.Errorf("%s: %v, leaving %v", name, err, left)
		}
		_ = os.RemoveAll(inside)
	}
}
