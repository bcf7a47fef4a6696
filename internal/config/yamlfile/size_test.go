package yamlfile

import (
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// nest decodes itself, which hides its aliases from the library's own guard.
type nest []nest

func (n *nest) UnmarshalYAML(node *yaml.Node) error { return node.Decode((*[]nest)(n)) }

func TestAFilePastALimitIsRefused(t *testing.T) {
	bomb, keys := "a0: &a0 []\n", ""
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for i := range maxKeys + 1 {
		keys += fmt.Sprintf("k%d: []\n", i)
	}
	for _, c := range []struct{ text, want string }{
		{bomb, "more than 1000000 values"},
		{"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 40) + "]", "32 MiB"},
		{"a: &a [*a]", "contains itself"},
		{"a: " + strings.Repeat("[", 500) + strings.Repeat("]", 500), "200 deep"},
		{keys, "10000 keys"},
		{strings.Repeat("\n", MaxSize+1), "8 MiB"},
	} {
		if _, err := Decode("f", []byte(c.text), new(map[string]nest)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}
