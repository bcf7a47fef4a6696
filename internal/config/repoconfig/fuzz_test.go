package repoconfig

import (
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzAFileReadsTheSameFromWindows(f *testing.F) {
	f.Add("version: 1\nengine: opentofu\nexclude: ['a/**']\nx-a: &a {depends_on: [b]}\nstacks:\n  - {match: c, <<: *a, workspaces: [d]}\n")
	f.Add("stacks:\n  - match: a\n    flow: f\n    wait_for: [{signal: s, timeout: 1d}]\n    inputs: {v: {stack: b}}\nflows:\n  f:\n    - script: echo\n    - plan\n    - approval\n    - apply\n")
	f.Add("stacks: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		config, err := Parse(FileName, []byte(text))
		if err != nil && !strings.HasPrefix(err.Error(), FileName+":") {
			t.Errorf("the error has no place: %v", err)
		}
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00\ufeff") {
			return
		}
		saved, again := Parse(FileName, []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")))
		if (err == nil) != (again == nil) || !reflect.DeepEqual(config, saved) {
			t.Errorf("got %+v (%v), and from Windows %+v (%v)", config, err, saved, again)
		}
	})
}
