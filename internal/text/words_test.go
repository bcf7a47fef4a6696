package text

import (
	"strings"
	"testing"
)

func TestWords(t *testing.T) {
	names := []string{"a", "b", "c"}
	for _, c := range [][2]string{
		{Plural(0, "stack"), "0 stacks"}, {Plural(1, "stack"), "1 stack"},
		{Capitalize("applied"), "Applied"}, {Capitalize("équipe"), "équipe"}, {Capitalize(""), ""},
		{List(names, 3), "a, b, c"}, {List(names, 2), "a, b and 1 more"},
		{strings.Join(Some(names, 1), "|"), "a|and 2 more"}, {strings.Join(names, ""), "abc"},
		{Prefix("aé", 2), "a"}, {Cut("aé", 2), "a [cut]"}, {Clip("aé", 3), "aé"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
