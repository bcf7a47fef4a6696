package stack

import "testing"

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"**", ".", true}, {"**", "a/b@eu", true}, {"a/*", "a/b@eu", true}, {"a/b", "a/b@eu", true}, {"a/**", "a", true},
		{"**/*@eu", "a/b@eu", true}, {"a/b@*", "a/b", true}, {"a/b@default", "a/b", true}, {"a/[b]", "a/[b]", true},
		{"@x/*", "@x/a", true}, {"a/**", "a@eu", true}, {"cafe\u0301", "caf\u00e9", true}, {"caf\u00e9", "cafe\u0301", true},
		{"a/*", "a/b/c", false}, {"a/b@eu", "a/b", false}, {"a/b@eu", "a/b@us", false}, {"*eu", "a@eu", false}, {"a", "a@x/b", false}, {"[", "a", false},
	} {
		if got := Match(c.pattern, c.name); got != c.want {
			t.Errorf("Match(%q, %q) = %v", c.pattern, c.name, got)
		}
	}
}
