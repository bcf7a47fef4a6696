package providercache

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestUnpackRefusesWhatPackNeverWrites(t *testing.T) {
	for name, header := range map[string]tar.Header{
		"a link":       {Name: "p", Typeflag: tar.TypeSymlink, Linkname: "/bin/sh"},
		"a way out":    {Name: "../p", Typeflag: tar.TypeReg},
		"a huge file":  {Name: "p", Typeflag: tar.TypeReg, Size: Format.MaxBytes + 1},
		"a short file": {Name: "p", Typeflag: tar.TypeReg, Size: 1},
	} {
		var plain bytes.Buffer
		if err := tar.NewWriter(&plain).WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		zipped, _ := zstd.NewWriter(nil)
		dir := t.TempDir()
		if err := Format.Unpack(bytes.NewReader(zipped.EncodeAll(plain.Bytes(), nil)), dir); err == nil {
			t.Errorf("%s was unpacked", name)
		}
		if _, err := os.Lstat(filepath.Join(dir, "..", "p")); err == nil {
			t.Errorf("%s left the directory", name)
		}
	}
}
