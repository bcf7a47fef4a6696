package discover

import (
	"fmt"
	"testing"
)

// These are the cases on which path filters and forges' file lists go wrong.
func TestWhichStacks(t *testing.T) {
	nested := files{"a/m.tf": s3("a") + call("../lib/outer"), "lib/outer/m.tf": call("../inner"), "lib/inner/m.tf": resource, "b/m.tf": s3("b")}
	configured := files{"stepform.yaml": "stacks: [{path: a, watch: [b/m.tf]}]"}
	for name, text := range nested {
		configured[name] = text
	}
	for name, c := range map[string]struct {
		before, edit  files
		want, because string
	}{
		"module of a module":             {nested, files{"lib/inner/m.tf": output("1")}, "a", "[lib/inner/m.tf]"},
		"module of a configured stack":   {configured, files{"lib/inner/m.tf": output("1")}, "a", "[lib/inner/m.tf]"},
		"file moves to another stack":    {files{"a/m.tf": s3("a"), "a/x.tf": resource, "b/m.tf": s3("b")}, files{"a/x.tf": gone, "b/x.tf": resource}, "a b", "[a/x.tf]"},
		"directory is deleted":           {nested, files{"b": gone}, "-b", "[b/m.tf]"},
		"last directory is deleted":      {files{"a/m.tf": resource}, files{"a": gone}, "-a", "[a/m.tf]"},
		"file by literal name":           {files{"a/m.tf": output(`file("../d/x")`), "d/x": "1"}, files{"d/x": "2"}, "a", "[d/x]"},
		"template by computed name":      {files{"a/m.tf": output(`templatefile("${path.module}/../d/${var.n}.tpl", {})`), "d/x.tpl": "1"}, files{"d/x.tpl": "2"}, "a", "[d/x.tpl]"},
		"only auto.tfvars.json":          {files{"a/m.tf": resource}, files{"a/x.auto.tfvars.json": `{"x": 1}`}, "a", "[a/x.auto.tfvars.json]"},
		"target of a symlink":            {files{"a/m.tf": s3("a"), "a/p.tf": "-> ../p/p.tf", "b/m.tf": s3("b"), "b/p.tf": "-> ../a/p.tf", "c/m.tf": s3("c"), "p/p.tf": ""}, files{"p/p.tf": resource}, "a b", "[p/p.tf]"},
		"only .tf.json":                  {nil, files{"a/m.tf.json": `{"terraform": {"backend": {"s3": {}}}}`}, "+a", "[a/m.tf.json]"},
		"only .tofu or .tofu.json":       {nil, files{"a/m.tofu": resource, "b/m.tofu.json": `{"output": {"o": {"value": 1}}}`}, "+a +b", "[a/m.tofu]"},
		"spaces and accents":             {files{"é 1/m.tf": call("../mó d"), "mó d/m.tf": output(`file("${path.module}/ü/a b")`), "mó d/ü/a b": "1"}, files{"mó d/ü/a b": "2"}, "é 1", "[mó d/ü/a b]"},
		"README":                         {nested, files{"README.md": "x", "a/README.md": "x", "lib/inner/README.md": "x", "a/docs/x.txt": "x"}, "", ""},
		"nested stack is not its parent": {files{"m.tf": s3("root") + output("file(var.x)"), "a/m.tf": s3("a")}, files{"a/x.tf": resource}, "a", "[a/x.tf]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := newFixture(t, c.before).change(c.edit)
			if same(t, summary(got), c.want); len(got.Changes) > 0 {
				same(t, got.Changes[0].Because, c.because)
			}
		})
	}
}

func TestMoreFilesThanAForgeLists(t *testing.T) {
	t.Parallel()
	edit := files{"z/x.tf": resource}
	for i := range 3000 {
		edit[fmt.Sprintf("a/%d.tf", i)] = ""
	}
	got := newFixture(t, files{"a/m.tf": s3("a"), "z/m.tf": s3("z")}).change(edit)
	same(t, summary(got), "a z")
	same(t, len(got.Changes[0].Because), 3000)
}

func TestHistory(t *testing.T) {
	for name, land := range map[string][][]string{
		"merge":  {{"merge", "-q", "--no-ff", "-m", "Merge", "topic"}},
		"squash": {{"merge", "-q", "--squash", "topic"}, {"commit", "-qm", "Squash"}},
		"rebase": {{"cherry-pick", "main..topic"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, files{"a/m.tf": s3("a"), "b/m.tf": s3("b"), "c/m.tf": s3("c")})
			f.Git("checkout", "-qb", "topic")
			f.commit(files{"a/x.tf": resource})
			f.commit(files{"c/x.tf": resource})
			f.Git("checkout", "-q", "main")
			before := f.commit(files{"b/x.tf": resource})
			same(t, summary(must(Outside{}.Affected(t.Context(), f.git, "main", "topic"))), "a c")
			same(t, summary(must(Compare(t.Context(), f.git, "main", "topic"))), "a b c")
			for _, args := range land {
				f.Git(args...)
			}
			same(t, summary(must(Compare(t.Context(), f.git, before, "main"))), "a c")
		})
	}
}

func TestDependantComesAfterItsUpstream(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{"a/m.tf": s3("a"), "b/m.tf": s3("b") + readsS3("a")})
	both := f.change(files{"a/x.tf": resource, "b/x.tf": resource})
	same(t, summary(both), "a b")
	same(t, both.Changes[1].After, "[a]")
	same(t, summary(f.change(files{"b/x.tf": gone})), "b")
}
