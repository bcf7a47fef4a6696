package githubtest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/cgi" //nolint:gosec // The flaw in question was fixed in Go 1.6.3.
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Files is a commit's changes: contents by path, or Deleted.
type Files = map[string]string

// Deleted stands for the contents of a file or directory that a commit removes.
const Deleted = "\x00deleted"

const mailDomain = "@users.example.com"

func gitEnvironment() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "LC_ALL=C"}
}

func (r *Repo) tryGit(input string, args ...string) (string, error) {
	cmd := exec.Command("git", args...) //nolint:noctx // It only touches the test's own directory.
	cmd.Dir, cmd.Env, cmd.Stdin = r.Dir, gitEnvironment(), strings.NewReader(input)
	out, err := cmd.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		err = fmt.Errorf("git %s: %w: %s%s", strings.Join(args, " "), err, out, exit.Stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (r *Repo) pipeGit(input string, args ...string) string {
	out, err := r.tryGit(input, args...)
	if err != nil {
		r.s.t.Fatalf("githubtest: %v", err)
	}
	return out
}

func (r *Repo) git(args ...string) string { return r.pipeGit("", args...) }

// resolve returns "" for an unknown commit.
func (r *Repo) resolve(revision string) string {
	id, _ := r.tryGit("", "rev-parse", "--verify", "--quiet", "--end-of-options", revision+"^{commit}")
	return id
}

func (r *Repo) isAncestor(older, newer string) bool {
	_, err := r.tryGit("", "merge-base", "--is-ancestor", older, newer)
	return err == nil
}

func (r *Repo) signature(login string) string {
	return fmt.Sprintf("%s <%s%s> %d +0000", login, login, mailDomain, r.s.now().Unix())
}

// commit writes a commit that no branch has yet. An empty parent makes a root.
func (r *Repo) commit(author, parent string, files Files) string {
	var stream strings.Builder
	message := fmt.Sprintf("Change %d\n", r.s.nextID())
	fmt.Fprintf(&stream, "commit refs/scratch\nmark :1\ncommitter %s\ndata %d\n%s", r.signature(author), len(message), message)
	if parent != "" {
		fmt.Fprintf(&stream, "from %s\n", parent)
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if files[path] == Deleted {
			fmt.Fprintf(&stream, "D \"%s\"\n", quote(path))
		} else {
			fmt.Fprintf(&stream, "M 100644 inline \"%s\"\ndata %d\n%s\n", quote(path), len(files[path]), files[path])
		}
	}
	return r.pipeGit(stream.String()+"\nget-mark :1\n", "fast-import", "--quiet", "--force")
}

// combine writes a commit with the given parents whose tree is head merged into base.
func (r *Repo) combine(author, committer, base, head string, parents ...string) string {
	text := "tree " + r.git("merge-tree", "--write-tree", base, head) + "\n"
	for _, parent := range parents {
		text += "parent " + parent + "\n"
	}
	text += fmt.Sprintf("author %s\ncommitter %s\n\nChange %d\n", r.signature(author), r.signature(committer), r.s.nextID())
	return r.pipeGit(text, "hash-object", "-t", "commit", "-w", "--stdin")
}

type commit struct {
	id, tree, author, committer string
	parents                     []string
}

// log lists commits, oldest first. Like GitHub, it finds their accounts by email.
func (r *Repo) log(args ...string) []commit {
	var commits []commit
	for line := range strings.Lines(r.git(append([]string{"log", "--reverse", "--topo-order", "--format=%H|%T|%ae|%ce|%P"}, args...)...)) {
		f := strings.Split(line, "|")
		commits = append(commits, commit{id: f[0], tree: f[1], author: loginOf(f[2]), committer: loginOf(f[3]), parents: strings.Fields(f[4])})
	}
	return commits
}

func loginOf(email string) string {
	if login, known := strings.CutSuffix(email, mailDomain); known {
		return login
	}
	return ""
}

// serveGit serves fetches. Every repository is private.
func (s *Server) serveGit(w http.ResponseWriter, r *http.Request) {
	parts := strings.SplitN(r.URL.Path, "/", 4)
	if len(parts) < 4 {
		http.NotFound(w, r)
		return
	}
	repo, refusal := s.admitGit(r, parts[1]+"/"+strings.TrimSuffix(parts[2], ".git"))
	if refusal != 0 {
		if refusal == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Basic realm="GitHub"`)
		}
		http.Error(w, http.StatusText(refusal), refusal)
		return
	}
	// CGI needs to know the body's length.
	body, _ := io.ReadAll(r.Body)
	r = r.Clone(r.Context())
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	r.URL.Path = "/" + parts[3]
	git, _ := exec.LookPath("git")
	backend := cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Dir: repo.Dir, Stderr: io.Discard,
		Env: append(gitEnvironment(), "GIT_PROJECT_ROOT="+repo.Dir, "GIT_HTTP_EXPORT_ALL=1"),
	}
	backend.ServeHTTP(w, r)
}

func (s *Server) admitGit(r *http.Request, name string) (repo *Repo, refusal int) {
	defer s.lock()()
	_, token, _ := r.BasicAuth()
	grant := s.grantOf(token)
	repo = s.repos[strings.ToLower(name)]
	switch {
	case grant.Login == "":
		return nil, http.StatusUnauthorized
	case !grant.sees(repo):
		return nil, http.StatusNotFound
	case !grant.may(repo, "contents:read"), strings.HasSuffix(r.URL.RequestURI(), "git-receive-pack"):
		return nil, http.StatusForbidden
	}
	return repo, 0
}
