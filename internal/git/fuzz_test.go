package git

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func FuzzTreeStaysInside(f *testing.F) {
	for _, seed := range []string{"100644 blob 1a\ta/b\x00120000 blob 2b\tc\td\x00", "100644 blob 1a\ta/.GIT/b\x00", "\ta"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, out string) {
		entries, _ := parseTree("commit", out)
		for _, e := range entries {
			if !filepath.IsLocal(e.Path) || strings.Contains(strings.ToLower("/"+e.Path+"/"), "/.git/") {
				t.Errorf("it took the path %q", e.Path)
			}
		}
	})
}

// A blob may look like Git's own framing, and its reader may stop anywhere.
func FuzzBatchKeepsBlobsApart(f *testing.F) {
	f.Add("b blob 1\nx\n", "second", uint8(3))
	f.Add("", "\n", uint8(0))
	f.Fuzz(func(t *testing.T, first, second string, some uint8) {
		out := fmt.Sprintf("a blob %d\n%s\nb blob %d\n%s\n", len(first), first, len(second), second)
		var got bytes.Buffer
		err := readBatch(bufio.NewReaderSize(strings.NewReader(out), 16), []string{"a", "b"}, func(i int, _ int64, content io.Reader) error {
			if got.Reset(); i == 0 {
				content = io.LimitReader(content, int64(some))
			}
			_, err := got.ReadFrom(content)
			return err
		})
		if err != nil || got.String() != second {
			t.Errorf("read %q: %v", got.String(), err)
		}
	})
}

// Git's quoting is C's, which Go reads too.
func FuzzAPathCannotEndItsCommand(f *testing.F) {
	for _, seed := range []string{"a\ndeleteall", `"a\"`, "é b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		name = strings.ToValidUTF8(name, "")
		if got, err := strconv.Unquote(quotePath(name)); err != nil || got != name {
			t.Errorf("%s reads as %q: %v", quotePath(name), got, err)
		}
	})
}
