package discover

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/testkit"
)

func TestFilteredFilesHoldTheirReaders(t *testing.T) {
	t.Parallel()
	const cipher = "\x00GITCRYPT\x00\xff"
	cases := map[string]struct{ config, held string }{
		"file":     {output(`file("../keys/a.key")`), `it needs keys/a.key, which is under the Git filter "crypt"`},
		"link":     {output(`file("l")`), "it needs keys/a.key"},
		"set":      {output(`fileset("../keys", "*")`), "it needs keys/a.key"},
		"computed": {output(`file("../keys/${x.y.z}.key")`), "it may read keys/a.key"},
		"argument": {block(`filename = "a.key"`), "it needs argument/a.key"},
		"watcher":  {"", "it watches keys/a.key"},
		"tfvars":   {"", "it needs tfvars/secret.auto.tfvars"},
		"config":   {"", "it needs config/secret.tf"},
		"module":   {call("../modules/m"), "it needs modules/m/secret.tf"},
		"version":  {"", "it needs version/.terraform-version"},
		"tools":    {"", "it needs tools/mise.toml"},
		"negated":  {output(`file("../keys/open/b.key")`), ""},
		"known":    {variable("v", `default = "open/b"`) + output(`file("../keys/${var.v}.key")`), ""},
		"beside":   {output(`file(x.y.z)`), ""},
	}
	content := files{
		".gitattributes": "\ufeff*.key filter=crypt\r\n[attr]secret filter=crypt -text\r\nsecret.* secret\r\nmise.toml secret\r\n", "keys/open/.gitattributes": "* !filter",
		"version/.gitattributes": "\".terraform-version\" secret", "stepform.yaml": "stacks: [{path: watcher, watch: [keys]}]", "link/l": "-> ../keys/a.key",
	}
	for _, name := range []string{
		"keys/a.key", "keys/open/b.key", "argument/a.key", "beside/a.key", "tfvars/secret.auto.tfvars", "config/secret.tf",
		"modules/m/secret.tf", "version/.terraform-version", "tools/mise.toml",
	} {
		content[name] = cipher
	}
	for name, c := range cases {
		content[name+"/m.tf"] = s3(name) + c.config
	}
	catalog := newFixture(t, content).catalog()
	for name, c := range cases {
		s := must(catalog.Find(name))
		says(t, s.Held, c.held)
		says(t, s.Error, "")
	}
}

// Real Git says which rules change what a checkout gives.
func TestAttributesSelectWhenTheyChangeTheCheckout(t *testing.T) {
	t.Parallel()
	const text = "$Id$\n"
	content := files{"a/m.tf": s3("a") + output(`file("../d/a")`), "b/m.tf": s3("b"), "d/a": text}
	f := newFixture(t, content)
	for i, rule := range []string{
		"text=auto", "text eol=lf", "eol=crlf", "text=auto eol=crlf", "binary eol=crlf", "-crlf eol=crlf", "ident", "-ident",
		"working-tree-encoding=UTF-16LE", "working-tree-encoding=utf-8", "diff=x",
	} {
		branch := importCommits(t, f.Repo, string(rune('a'+i)), content, files{".gitattributes": "d/a " + rule})
		clone := t.TempDir()
		f.Git("clone", "-q", "-b", branch, ".", clone)
		changes := must(Compare(t.Context(), f.git, "HEAD", branch))
		if string(must(os.ReadFile(filepath.Join(clone, "d", "a")))) == text {
			same(t, rule+summary(changes), rule)
		} else if same(t, rule+summary(changes), rule+"a"); len(changes.Changes) > 0 {
			same(t, changes.Changes[0].Because, "[d/a]")
		}
	}
}

func TestOnlyTheCommitsAttributesCount(t *testing.T) {
	source, home := testkit.NewRepo(t), t.TempDir()
	importCommits(t, source, "main", files{"a/m.tf": resource, "b/m.tf": resource, "b/.gitattributes": "m.tf filter=x"})
	bare := filepath.Join(home, "bare")
	source.Git("clone", "-q", "--bare", "--template=", ".", bare)
	for _, file := range []string{"bare/info/attributes", "git/attributes"} {
		same(t, os.MkdirAll(filepath.Dir(filepath.Join(home, file)), 0o700), nil)
		same(t, os.WriteFile(filepath.Join(home, file), []byte("* filter=mine"), 0o600), nil)
	}
	t.Setenv("XDG_CONFIG_HOME", home)
	stacks := must(Outside{}.Stacks(t.Context(), must(git.Open(t.Context(), bare)), "main")).Stacks
	says(t, stacks[0].Held, "")
	says(t, stacks[1].Held, `filter "x"`)
}
