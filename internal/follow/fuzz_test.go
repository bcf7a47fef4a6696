package follow

import (
	"reflect"
	"strings"
	"testing"
)

func FuzzACommandIsItsFirstLine(f *testing.F) {
	for _, seed := range []string{"/stepform plan", "\ufeff /stepform PLAN `a b` './c/'\r", "/stepform plan --commit " + strings.Repeat("a", 40) + " x", "/stepform plan -destroy"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		c, ok := parseCommand(body)
		if !ok {
			return
		}
		if c.commit != "" && !wholeCommit.MatchString(c.commit) || strings.Contains(strings.Join(c.stacks, ""), "\n") {
			t.Errorf("got %+v", c)
		}
		if again, ok := parseCommand(body + "\nanother --stack"); !ok || !reflect.DeepEqual(again, c) {
			t.Errorf("a second line turns %+v into %+v", c, again)
		}
	})
}
