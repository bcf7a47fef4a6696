package codecommittest

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi" //nolint:gosec // Its flaw was in releases before Go 1.6.3.
	"net/url"
	"os"
	"os/exec"
	"path"
	"strings"
)

const gitPath = "/v1/repos/"

// Files is a commit's changes: contents by path, or Deleted.
type Files = map[string]string

// Deleted stands for the contents of a file or directory that a commit removes.
const Deleted = "\x00deleted"

// email is the address in someone's commits.
func email(who string) string { return path.Base(who) + "@git.example.com" }

var isolated = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull}

func (r *Repo) run(input string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("git", append([]string{"--git-dir", r.Dir}, args...)...) //nolint:noctx // Nothing here waits on a network.
	cmd.Env, cmd.Stdin, cmd.Stderr = append([]string{"PATH=" + os.Getenv("PATH")}, isolated...), strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %v: %w: %s%s", args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

func (r *Repo) must(input string, args ...string) string {
	out, err := r.run(input, args...)
	if err != nil {
		r.s.t.Fatalf("codecommittest: %v", err)
	}
	return out
}

func (r *Repo) stamp(who string) string {
	return fmt.Sprintf("%s <%s> %d +0000", path.Base(who), email(who), r.s.now().Unix())
}

// write makes a commit of changes to a parent, or to nothing.
func (r *Repo) write(who, parent string, files Files) string {
	r.s.serial++
	script := fmt.Sprintf("commit %s\nmark :1\ncommitter %s\ndata <<END\nChange %d\nEND\n", scratch, r.stamp(who), r.s.serial)
	if parent != "" {
		script += "from " + parent + "\n"
	}
	// Removals come first, so that a directory can be replaced.
	var removed, written string
	for name, content := range files {
		if content == Deleted {
			removed += fmt.Sprintf("D %q\n", name)
		} else {
			written += fmt.Sprintf("M 644 inline %q\ndata %d\n%s\n", name, len(content), content)
		}
	}
	return r.must(script+removed+written+"\nget-mark :1\n", "fast-import", "--force", "--quiet")
}

// merged makes a commit whose tree has both sides. With squash its only parent is the first.
func (r *Repo) merged(who, first, second string, squash bool) string {
	object := []string{"tree " + r.must("", "merge-tree", "--write-tree", first, second), "parent " + first}
	if !squash {
		object = append(object, "parent "+second)
	}
	object = append(object, "author "+r.stamp(who), "committer "+r.stamp(who), "", "Merge "+second, "")
	return r.must(strings.Join(object, "\n"), "hash-object", "-w", "-t", "commit", "--stdin")
}

// serveGit serves fetches. A push gets as far as the refs, if its caller may push.
func (s *Server) serveGit(w http.ResponseWriter, r *http.Request) {
	name, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, gitPath), "/")
	repo, status := s.admit(r, name)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm=""`)
	} else if status == http.StatusOK && rest == "git-receive-pack" {
		status = http.StatusNotImplemented
	}
	if status != http.StatusOK {
		w.WriteHeader(status)
		return
	}
	// CGI takes no chunked body.
	body, _ := io.ReadAll(r.Body)
	inner := r.Clone(r.Context())
	inner.URL.Path, inner.TransferEncoding = "/"+rest, nil
	inner.ContentLength, inner.Body = int64(len(body)), io.NopCloser(bytes.NewReader(body))
	// Version 2 of the protocol would hand out any commit by its id, which AWS does not promise.
	inner.Header.Del("Git-Protocol")
	program, _ := exec.LookPath("git")
	env := append([]string{"GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + repo.Dir, "REMOTE_USER=caller"}, isolated...)
	(&cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: env, Dir: repo.Dir, Stderr: io.Discard}).ServeHTTP(w, inner)
}

func (s *Server) admit(r *http.Request, name string) (repo *Repo, status int) {
	user, password, given := r.BasicAuth()
	if !given {
		return nil, http.StatusUnauthorized
	}
	accessKey, token, _ := strings.Cut(user, "%")
	caller, known := s.identity(accessKey, token)
	call := Call{Action: "GitPull", Caller: caller.ARN}
	if strings.HasSuffix(r.URL.RequestURI(), "git-receive-pack") {
		call.Action = "GitPush"
	}
	defer s.lock()()
	switch repo = s.repoFor(caller, name); {
	case !known || !s.signed(password, caller.Secret, (&url.URL{Host: r.Host}).Hostname(), gitPath+name):
		call.Error, status = "InvalidSignatureException", http.StatusForbidden
	case repo == nil:
		call.Error, status = string(noRepository), http.StatusNotFound
	case !caller.may(call.Action, repo):
		call.Error, status = string(denied), http.StatusForbidden
	default:
		status = http.StatusOK
	}
	s.calls = append(s.calls, call)
	return repo, status
}
