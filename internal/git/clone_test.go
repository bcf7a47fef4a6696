package git

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

func TestATreeIsTheSameBytesWhateverItsHistory(t *testing.T) {
	t.Parallel()
	pack := func(source *testkit.Repo) string {
		dir := t.TempDir()
		if err := must(Open(t.Context(), source.Dir)).WriteTree(t.Context(), source.Git("rev-parse", "HEAD"), dir); err != nil {
			t.Fatal(err)
		}
		return string(must(os.ReadFile(filepath.Join(dir, ".git/objects/pack/pack-tree.pack"))))
	}
	files := map[string]string{"a/one": strings.Repeat("line\n", 1000), "b/two": strings.Repeat("line\n", 1001)}
	young, old := testkit.NewRepo(t), testkit.NewRepo(t)
	young.Commit(files)
	old.Commit(map[string]string{"a/one": "secret of the past"})
	old.Commit(files)
	old.Git("-c", "repack.writeBitmaps=true", "gc", "-q", "--aggressive")
	if got := pack(old); got != pack(young) || strings.Contains(got, "secret of the past") {
		t.Error("the packs differ")
	}
}

func TestACloneHasNoCredentialAndObeysNoSettingsOfTheMachine(t *testing.T) {
	home := t.TempDir()
	settings := "[core]\nautocrlf = true\n[filter \"crypt\"]\nsmudge = echo smudged\n"
	if os.WriteFile(filepath.Join(home, ".gitconfig"), []byte(settings), 0o600) != nil ||
		os.Mkdir(filepath.Join(home, "git"), 0o700) != nil || os.WriteFile(filepath.Join(home, "git/attributes"), []byte("* eol=crlf\n"), 0o600) != nil {
		t.Fatal("the settings could not be written")
	}
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", home)
	for _, c := range []struct{ format, origin, want string }{
		{"sha1", "https://ana:token@git.example.com/infra.git", "https://git.example.com/infra.git"},
		{"sha1", "ssh://git:token@git.example.com/infra.git", "ssh://git@git.example.com/infra.git"},
		{"sha256", `/srv/"équipe" #1\infra`, `/srv/"équipe" #1\infra`},
	} {
		source := testkit.NewRepo(t)
		_ = os.RemoveAll(filepath.Join(source.Dir, ".git"))
		source.Git("init", "-q", "--object-format="+c.format)
		commit := source.Commit(map[string]string{".gitattributes": "key filter=crypt\n", "key": "as stored\n"})
		repo, dir := must(Open(t.Context(), source.Dir)), t.TempDir()
		for _, err := range []error{
			repo.WriteHead(t.Context(), Head{Commit: commit, Origin: c.origin}, dir), repo.WriteTree(t.Context(), commit, dir), CheckOut(t.Context(), dir),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		got := []string{source.Git("-C", dir, "rev-parse", "HEAD"), source.Git("-C", dir, "remote", "get-url", "origin"), string(must(os.ReadFile(filepath.Join(dir, "key"))))}
		if want := []string{commit, c.want, "as stored\n"}; strings.Join(got, "|") != strings.Join(want, "|") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
