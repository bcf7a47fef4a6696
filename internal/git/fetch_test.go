package git

import (
	"errors"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

const token = "s3cret-token"

// serve offers a repository through Git's own HTTP backend, to callers with
// the token. An old server speaks the first protocol, and gives out refs alone.
func serve(t *testing.T, source *testkit.Repo, old bool) string {
	backend := &cgi.Handler{
		Path: testkit.Program(t, "git"), Args: []string{"http-backend"}, Stderr: t.Output(),
		Env: []string{"GIT_PROJECT_ROOT=" + source.Dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if old {
			r.Header.Del("Git-Protocol")
		}
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", "Basic")
			http.Error(w, "bad token "+password, http.StatusUnauthorized)
		} else if strings.HasPrefix(r.URL.Path, "/.git/moved") {
			http.Redirect(w, r, "/.git/info/refs?"+r.URL.RawQuery, http.StatusMovedPermanently)
		} else {
			backend.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/.git"
}

func TestFetchGetsHistoryOnlyWhenNeeded(t *testing.T) {
	ctx, source := t.Context(), testkit.NewRepo(t)
	first := source.Commit(files{"a": "0"})
	base := source.Commit(files{"a": "1"})
	pull := source.Commit(files{"b": "1"})
	source.Git("update-ref", "refs/pull/1/head", pull)
	source.Git("reset", "-q", "--hard", base)
	for range 20 {
		source.Git("commit", "-q", "--allow-empty", "-m", "More")
	}
	// The first commit is near to both heads, and is not the best common ancestor.
	source.Git("merge", "-q", "--no-ff", "-m", "Merge", source.Git("commit-tree", "-m", "Old", "-p", first, first+"^{tree}"))
	main := source.Git("rev-parse", "HEAD")
	source.Git("tag", "main", pull)

	for _, address := range []string{serve(t, source, false), serve(t, source, true), source.Dir} {
		r, head, err := Fetch(ctx, t.TempDir(), Remote{URL: address, Token: token})
		if err != nil || head != main || r.Has(ctx, base) {
			t.Fatalf("%s: got %s, %v", address, head, err)
		}
		if must(r.FetchRev(ctx, "refs/pull/1/head")) != pull || must(r.MergeBase(ctx, main, pull)) != base {
			t.Errorf("%s: wrong pull request or merge base", address)
		}
		if must(r.FetchRev(ctx, "main")) != main {
			t.Errorf("%s: a tag hid the branch", address)
		}
		if _, err := r.FetchRev(ctx, strings.Repeat("1", 40)); !errors.Is(err, ErrUnknownRevision) {
			t.Errorf("%s: a lost commit gave %v", address, err)
		}
		_ = filepath.WalkDir(r.Root(), func(path string, _ fs.DirEntry, _ error) error {
			if data, _ := os.ReadFile(path); r.remote.redact(string(data)) != string(data) {
				t.Errorf("%s has the token", path)
			}
			return nil
		})
		for _, commit := range []string{base, base[:10]} {
			if _, head, err := Fetch(ctx, t.TempDir(), Remote{URL: address, Branch: "main", Commit: commit, Token: token}); head != base {
				t.Errorf("%s: commit %s gave %s, %v", address, commit, head, err)
			}
		}
	}
}

func TestFetchErrors(t *testing.T) {
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	source := testkit.NewRepo(t)
	source.Commit(nil)
	address := serve(t, source, false)
	for want, remote := range map[string]Remote{
		"refused the token":         {URL: address, Token: token + "2"},
		"no token is configured":    {URL: address},
		"has moved":                 {URL: address + "/moved", Token: token},
		`no branch "nope"`:          {URL: strings.Replace(address, "//", "//me:"+token+"@", 1), Branch: "nope"},
		`no branch "a:b"`:           {URL: source.Dir, Branch: "a:b"},
		`unknown revision "--all"`:  {URL: source.Dir, Commit: "--all"},
		"not a Git URL":             {URL: "--version"},
		"has no commits":            {URL: testkit.NewRepo(t).Dir},
		"appear to be a git reposi": {URL: t.TempDir()},
	} {
		_, _, err := Fetch(t.Context(), t.TempDir(), remote)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), token) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
