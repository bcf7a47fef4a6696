package adopt

import (
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
)

const plainBlock = `# A = "b"
resource "a_b" "c" {
name="été = {"
	 longer_name   =  12
 # Ends the run of equals signs.
  to = local.a-b.c
list = ["a", "b"]
none = []

tags = {
"kubernetes.io/role" = "x"
Name = null
}
empty = {}
rule {
a = true
}
}
`

func TestPlainTextNeedsNoLibraryToFormat(t *testing.T) {
	if got, ok := formatPlain(plainBlock); !ok || string(got) != string(hclwrite.Format([]byte(plainBlock))) {
		t.Errorf("plain = %v:\n%s", ok, got)
	}
}

func FuzzFormatPlain(f *testing.F) {
	f.Add(plainBlock)
	for _, line := range []string{`a = "b" # c`, `a = "${b}"`, "a = <<E\n x = 1\nE", "/*\n x = 1\n*/", `a = ["b","c"]`, `"é" = 1`, "a = 1 ", "a = -1", "b {}", "a = b - c"} {
		f.Add("x {\ny = {\n" + line + "\nlong = 1\n}\n}\n")
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, faults := hclsyntax.ParseConfig([]byte(text), "", hcl.InitialPos)
		got, ok := formatPlain(text)
		if want := hclwrite.Format([]byte(text)); ok && !faults.HasErrors() && string(got) != string(want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestPiecesParseAsTheWholeDoes(t *testing.T) {
	for _, middle := range []string{"", "b {\nc = <<E\n{\n}\nd {\n}\nE\n}\n", "/*\nb {\n}\nc {\n}\n*/\n", "b {\nc {\n}\n}\n", "b {\nc = \n}\n", "b = 1\n"} {
		text := []byte(strings.Repeat(plainBlock[:12]+"a \"é\" {\n  x = 1\n}\n", 3) + middle + "z {\n}\n# End.\n")
		want, wantErr := parseBlocks("a.tf", text, hcl.InitialPos)
		got, err := parseInPieces("a.tf", text, 1)
		if len(got) != len(want) || (err == nil) != (wantErr == nil) || err != nil && err.Error() != wantErr.Error() {
			t.Fatalf("with %q: %d blocks and %v, want %d and %v", middle, len(got), err, len(want), wantErr)
		}
		for i := range got {
			if got[i].Range() != want[i].Range() {
				t.Errorf("with %q: block %d is at %#v, want %#v", middle, i, got[i].Range(), want[i].Range())
			}
		}
	}
}
