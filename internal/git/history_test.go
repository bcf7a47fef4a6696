package git

import (
	"fmt"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

func TestAddresses(t *testing.T) {
	for message, want := range map[string]string{
		"Fix\n\nCo-authored-by: Cy <CY@x.io>\n":                                  "[a@x.io c@x.io cy@x.io]",
		"* one\r\n\r\n  CO-AUTHORED-BY:<cy@x.io> \r\n\r\n* two\r\n":              "[a@x.io c@x.io cy@x.io]",
		"Fix\n\nCo-authored-by: cy@x.io\nCo-authored-by: @di <di@x.io> (ux)":     "[a@x.io c@x.io cy@x.io di@x.io]",
		"Fix\n\nCo-authored-by: Cy (me@home) <cy@x.io>":                          "[a@x.io c@x.io cy@x.io]",
		"Squashed commit of the following:\n\ncommit 1a2b\nAuthor: Cy <cy@x.io>": "[a@x.io c@x.io cy@x.io]",
		"Fix\n\nCo-authored-by: nobody\nReviewed-by: Cy <cy@x.io>":               "[a@x.io c@x.io]",
	} {
		if got := fmt.Sprint(Addresses("A@x.io", "c@x.io", message)); got != want {
			t.Errorf("%q names %s, want %s", message, got, want)
		}
	}
}

func TestCommitsAreAllThatIsNewAndNoMore(t *testing.T) {
	source := testkit.NewRepo(t)
	commit := func(who string, files map[string]string) {
		source.Write(files)
		source.Git("add", "-A")
		source.Git("commit", "-q", "--allow-empty", "-m", "/a path\n\n", "--author", "X <"+who+"@x.io>")
	}
	merge := func(who, branch string, files map[string]string) {
		source.Git("merge", "-q", "--no-ff", "--no-commit", branch)
		commit(who, files)
	}
	// The branches fork further back than a first fetch reaches, and a mailmap renames nobody.
	commit("root", map[string]string{"shared": "1\n2\n3\n4\n5\n6\n", ".mailmap": "<other@x.io> <side@x.io>\n"})
	source.Git("branch", "side")
	source.Git("branch", "evil")
	for range 18 {
		commit("old", nil)
	}
	base := source.Commit(map[string]string{"shared": "one\n2\n3\n4\n5\n6\n"})
	source.Git("switch", "-q", "side")
	commit("side", map[string]string{"shared": "1\n2\n3\n4\n5\nsix\n", "é b/\nc": "x"})
	source.Git("switch", "-q", "evil")
	commit("empty", nil)
	source.Git("switch", "-q", "main")
	merge("clean", "side", nil)
	merge("evil", "evil", map[string]string{"slipped": "in"})

	repo, head, err := Fetch(t.Context(), t.TempDir(), Remote{URL: source.Dir, Also: base})
	if err != nil {
		t.Fatal(err)
	}
	commits, err := repo.Commits(t.Context(), base, head)
	got := map[string]string{}
	for _, c := range commits {
		got[c.Addresses[0]] = fmt.Sprintf("%q", c.Files)
	}
	if want := `map[empty@x.io:[] evil@x.io:["slipped"] side@x.io:["shared" "é b/\nc"]]`; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v\nwant %s", got, err, want)
	}
}
