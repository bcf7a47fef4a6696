package providercache

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/klauspost/compress/zstd"
)

func FuzzUnpackWritesOnlyRegularFilesInItsDirectory(f *testing.F) {
	var plain bytes.Buffer
	archive := tar.NewWriter(&plain)
	if archive.AddFS(fstest.MapFS{"docs/LICENSE": {Data: []byte("text")}, "terraform-provider-a": {}}) != nil || archive.Close() != nil {
		f.Fatal("the seed was not made")
	}
	f.Add(plain.Bytes())
	zipped, _ := zstd.NewWriter(nil)
	f.Fuzz(func(t *testing.T, plain []byte) {
		outer := t.TempDir()
		dir := filepath.Join(outer, "package")
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		_ = Format.Unpack(bytes.NewReader(zipped.EncodeAll(plain, nil)), dir)
		if beside, _ := os.ReadDir(outer); len(beside) != 1 {
			t.Errorf("it wrote %v", beside)
		}
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !entry.Type().IsRegular() {
				t.Errorf("%s has the type %s", path, entry.Type())
			}
			return nil
		})
	})
}

func FuzzEditsToALockFileKeepItsVersionsAndAreUndone(f *testing.F) {
	const lock = "provider \"registry.terraform.io/hashicorp/null\" {\n  version = \"3.2.4\"\n  hashes = [\n    \"h1:a\", # ours\n  ]\n}"
	f.Add([]byte(lock))
	f.Add(append([]byte("\uFEFF"), bytes.ReplaceAll([]byte(lock+"\n"), []byte("\n"), []byte("\r\n"))...))
	f.Fuzz(func(t *testing.T, text []byte) {
		c := &Cache{Module: t.TempDir(), JobDir: t.TempDir()}
		if err := os.WriteFile(c.lockFile(), text, 0o600); err != nil {
			t.Fatal(err)
		}
		pins := c.readPins()
		if len(pins) == 0 {
			return
		}
		shown, err := c.editLock(addHashes(map[string]string{pins[0].Address: "h1:b"}))
		if got := parsePins(shown); err != nil || len(got) != len(pins) || got[0].Version != pins[0].Version || !slices.Contains(got[0].Hashes, "h1:b") {
			t.Errorf("with one more hash it is %q, %v", shown, err)
		}
		err = c.WithoutHashes(func() error {
			during, err := os.ReadFile(c.lockFile())
			if bytes.Equal(during, text) || !bytes.Contains(during, []byte("version")) {
				t.Errorf("without hashes it is %q", during)
			}
			return err
		})
		if after, _ := os.ReadFile(c.lockFile()); err != nil || !bytes.Equal(after, text) {
			t.Errorf("it was restored as %q, %v", after, err)
		}
	})
}
