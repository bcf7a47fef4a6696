package archive

import (
	"bytes"
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

func FuzzReadKeepsItsDigest(f *testing.F) {
	for _, seed := range []string{"main.tf\nmodules/a/main.tf", "./main.tf", "../main.tf", "main.tf\nmain.tf/x", "main.tf\nl -> main.tf"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		files, err := ReadModule(bytes.NewReader(testkit.Gzip(testkit.Tar(strings.Split(list, "\n")...))))
		if _, invalid := errors.AsType[Invalid](err); invalid {
			return
		} else if err != nil {
			t.Fatalf("the fault is not put down to the module: %v", err)
		}
		for name := range files {
			if !fs.ValidPath(name) || name == "." {
				t.Errorf("it took the path %q", name)
			}
		}
		packed, err := files.Pack()
		if err != nil {
			t.Fatal(err)
		}
		if again, err := ReadModule(bytes.NewReader(packed)); err != nil || again.Digest() != files.Digest() {
			t.Errorf("%q comes back as %q: %v", files.Names(), again.Names(), err)
		}
	})
}
