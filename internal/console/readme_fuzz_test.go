package console

import (
	"regexp"
	"testing"
)

// Text has its brackets and quotes escaped, so these can only be markup.
var active = regexp.MustCompile(`(?i)<(script|img|iframe|style|object|svg|form)|<[^>]* on\w+="|href="\s*(javascript|data|vbscript):`)

func FuzzAReadmeRunsNothing(f *testing.F) {
	f.Add("# a\n[b](javascript:c) ![d](https://example.com/e \"f\") <https://example.com> <script>g</script>\n\n| a |\n|-|\n| `b` |\n```x\" onload=\"y\n```")
	f.Fuzz(func(t *testing.T, markdown string) {
		if page := renderReadme(markdown); active.MatchString(string(page)) {
			t.Errorf("got %s", page)
		}
	})
}
