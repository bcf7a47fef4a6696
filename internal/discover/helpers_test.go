package discover

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit"
)

// files maps paths to content. Content of "-> target" makes a symlink, and gone deletes the path.
type files = map[string]string

const gone = "<gone>"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type fixture struct {
	*testkit.Repo
	t   testing.TB
	git *git.Repo
}

func newFixture(t testing.TB, content files) *fixture {
	f := &fixture{Repo: testkit.NewRepo(t), t: t}
	f.commit(content)
	f.git = must(git.Open(t.Context(), f.Dir))
	return f
}

func (f *fixture) commit(content files) string {
	for name, text := range content {
		path := filepath.Join(f.Dir, name)
		err := os.RemoveAll(path)
		if target, link := strings.CutPrefix(text, "-> "); link && err == nil {
			if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
				err = os.Symlink(target, path)
			}
		} else if text != gone {
			f.Write(files{name: text})
		}
		if err != nil {
			f.t.Fatal(err)
		}
	}
	return f.Commit(nil)
}

func (f *fixture) catalog() stack.Catalog {
	return must(Outside{}.Stacks(f.t.Context(), f.git, "HEAD"))
}

// change commits an edit and compares it with the commit before.
func (f *fixture) change(edit files) *Comparison {
	return must(Outside{}.Affected(f.t.Context(), f.git, "HEAD^", f.commit(edit)))
}

// summary gives changes as "a +b -c d<e": modified, added, removed and moved.
func summary(c *Comparison) string {
	var parts []string
	for _, change := range c.Changes {
		part := map[stack.ChangeKind]string{stack.Added: "+", stack.Removed: "-"}[change.Kind] + change.Name
		if change.MovedFrom != "" {
			part += "<" + change.MovedFrom
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

func names(c stack.Catalog) string {
	var all []string
	for _, s := range c.Stacks {
		all = append(all, s.Name)
	}
	return strings.Join(all, " ")
}

func same(t testing.TB, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// says checks that text contains want, or is empty if want is.
func says(t testing.TB, text any, want string) {
	t.Helper()
	if got := fmt.Sprint(text); !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("got %q, want it to say %q", got, want)
	}
}

func backend(kind string, settings ...string) string {
	return fmt.Sprintf("terraform {\n  backend %q {\n%s\n  }\n}\n", kind, strings.Join(settings, "\n"))
}

func s3(key string) string { return backend("s3", `bucket = "b"`, `key = "`+key+`"`) }

func call(source string, arguments ...string) string {
	return fmt.Sprintf("module \"m\" {\n%s\n}\n", strings.Join(slices.Concat([]string{`source = "` + source + `"`}, arguments), "\n"))
}

func output(expr string) string { return "output \"o\" {\n  value = " + expr + "\n}\n" }

func reader(kind, config string, arguments ...string) string {
	return fmt.Sprintf("data \"terraform_remote_state\" \"r\" {\nbackend = %q\nconfig = {%s}\n%s\n}\n", kind, config, strings.Join(arguments, "\n"))
}

func readsS3(key string) string { return reader("s3", `bucket = "b", key = "`+key+`"`) }

const resource = "resource \"terraform_data\" \"x\" {}\n"

// Compare compares exactly two commits, whatever their history.
func Compare(ctx context.Context, repo *git.Repo, from, to string) (*Comparison, error) {
	return Outside{}.compare(ctx, newBlobs(repo), from, to)
}
