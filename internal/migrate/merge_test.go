package migrate

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/config/repoconfig"
)

func merged(t *testing.T, existing string, imported repoconfig.Config) string {
	t.Helper()
	text, err := Merge([]byte(existing), imported)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestMergeKeepsWhatPeopleWrote(t *testing.T) {
	const existing = "\ufeff# Ours.\r\n" + `x-spaces: &spaces [eu]
exclude:
  - app@us # not imported in full
  - app@eu # not imported in full
  - old@default
flows:
  mine: [plan, apply]
  theirs: [plan, approval, apply]
stacks:
  - path: ./app/ # Why.
    workspaces: *spaces
    watch: [config]
  - {match: web, workspaces: *spaces}
`
	imported := repoconfig.Config{
		Flows:  map[string]repoconfig.Flow{"theirs": {{Plan: &repoconfig.Plan{}}}},
		Stacks: []repoconfig.Entry{{Path: "app", Workspaces: []string{"us"}}, {Path: "new"}},
	}
	text := merged(t, existing, imported)
	got := strings.Join(strings.Fields(text), " ")
	for _, want := range []string{
		"# Ours. x-spaces: &spaces [eu] exclude: - app@eu # not imported in full - old@default", "mine: [plan, apply] theirs: - plan stacks",
		"# Why. workspaces: - eu - us watch: [config]", "workspaces: *spaces} - path: new",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
	if edited := text + "\n\n# Later.\n"; merged(t, edited, imported) != edited {
		t.Error("a file that has the import was written again")
	}
	for _, bare := range []string{"# Only this.\n", "# Only this.\nstacks:\nflows:\n"} {
		if text := merged(t, bare, imported); !strings.Contains(text, "# Only this.") || !strings.Contains(text, "path: new") {
			t.Errorf("from %q:\n%s", bare, text)
		}
	}
}

func FuzzAssignment(f *testing.F) {
	for _, seed := range []string{"", "a ${b} %{c} $${d}", "\"\\\n\t\x00", "<<E\nx\nE", "1\nb = 2", `{a = [1, null]}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, value, err := assignment("a", text, false); utf8.ValidString(text) && err == nil && !value.RawEquals(cty.StringVal(text)) {
			t.Errorf("%q became %#v", text, value)
		}
		if line, _, err := assignment("a", text, true); err == nil && !strings.HasPrefix(line, "a = ") {
			t.Errorf("%q became %q", text, line)
		}
	})
}
