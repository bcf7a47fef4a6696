package archive

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

// The input is a list of entries, since a mutated archive would only fail its checksums.
func FuzzUnpackStaysInside(f *testing.F) {
	for _, seed := range []string{"a/\na/b\nc -> a/b", "../out", "up -> ..\nup/out", "a -> b\nb -> ..\na/out/", "a\na", "./a//b/../c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		// A miss would still land in the test's own directory.
		if strings.Count(list, "..") > 1 || strings.HasPrefix(list, "/") || strings.Contains(list, "\n/") || strings.Contains(list, " /") {
			return
		}
		base := t.TempDir()
		dir := filepath.Join(base, "tree")
		err := Tree.Unpack(bytes.NewReader(testkit.Gzip(testkit.Tar(strings.Split(list, "\n")...))), dir)
		if beside, _ := os.ReadDir(base); len(beside) != 1 {
			t.Fatalf("it wrote outside: %v", beside)
		}
		if err != nil {
			return
		}
		var packed bytes.Buffer
		if err := Tree.Pack(&packed, dir, nil); err != nil {
			t.Fatal(err)
		}
		if err := Tree.Unpack(&packed, filepath.Join(base, "again")); err != nil {
			t.Errorf("what was unpacked cannot travel on: %v", err)
		}
	})
}

func TestAHugeFileIsRefusedByItsHeader(t *testing.T) {
	var archive bytes.Buffer
	if err := tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "zeros", Size: Tree.MaxBytes + 1}); err != nil {
		t.Fatal(err)
	}
	if err := Tree.Unpack(bytes.NewReader(testkit.Gzip(archive.Bytes())), t.TempDir()); err == nil || !strings.Contains(err.Error(), "limit of 10 GiB") {
		t.Error(err)
	}
}
