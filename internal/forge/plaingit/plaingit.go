// Package plaingit reads any Git remote's branch and tags, without fetching
// anything. Over HTTP it needs no git program, which Lambda lacks.
package plaingit

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
)

// Remote is a forge.Remote.
type Remote struct {
	Repository deployment.Repository
	Secrets    func(context.Context, deployment.Secret) (string, error)
}

// Login returns the repository's own username and token.
func (r Remote) Login(ctx context.Context) (login job.GitLogin, err error) {
	login = job.GitLogin{URL: r.Repository.URL, Username: r.Repository.Username}
	if r.Repository.Token != "" {
		login.Token, err = r.Secrets(ctx, r.Repository.Token)
	}
	return login, err
}

// ModuleLogins returns none, since a plain remote cannot narrow a token.
func (Remote) ModuleLogins(context.Context) ([]job.GitLogin, error) { return nil, nil }

func (r Remote) Head(ctx context.Context) (branch forge.Branch, err error) {
	ref := "HEAD"
	if r.Repository.Branch != "" {
		ref = forge.BranchPrefix + r.Repository.Branch
	}
	// Git's pattern also matches refs that only end alike.
	branch.Name, err = read(ctx, r, ref, func(name, commit string) bool {
		if name == ref {
			branch.Commit = commit
		}
		return name != ref
	})
	if err == nil && !forge.IsCommit(branch.Commit) {
		err = fmt.Errorf("%s: %w", ref, forge.ErrNotFound)
	}
	if err != nil {
		return forge.Branch{}, fmt.Errorf("reading the refs of %s: %w", r.Repository.Name, err)
	}
	branch.Name = cmp.Or(r.Repository.Branch, strings.TrimPrefix(branch.Name, forge.BranchPrefix))
	return branch, nil
}

// Tags maps the tags of any provider's repository to their commits. It asks Git
// and not a forge's API, which pages them or, on CodeCommit, has none.
func Tags(ctx context.Context, remote forge.Remote) (map[string]string, error) {
	commits := map[string]string{}
	_, err := read(ctx, remote, forge.TagPrefix+"*", func(name, commit string) bool {
		// An annotated tag is followed by its commit, under the same name and ^{}.
		if tag, ok := strings.CutPrefix(name, forge.TagPrefix); ok && forge.IsCommit(commit) {
			commits[strings.TrimSuffix(tag, "^{}")] = commit
		}
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("listing the tags: %w", err)
	}
	return commits, nil
}

// visitor is given refs until it returns false.
type visitor func(name, commit string) bool

// read visits at least the refs that match pattern, and returns the one that HEAD names.
func read(ctx context.Context, remote forge.Remote, pattern string, visit visitor) (string, error) {
	login, err := remote.Login(ctx)
	if err != nil {
		return "", err
	}
	if overHTTP(login) {
		return ask(ctx, login, visit)
	}
	return list(ctx, login.URL, pattern, visit)
}

func overHTTP(login job.GitLogin) bool {
	return strings.HasPrefix(login.URL, "http://") || strings.HasPrefix(login.URL, "https://")
}

// list asks git, for a path or ssh.
func list(ctx context.Context, address, pattern string, visit visitor) (head string, err error) {
	refs, err := git.ListRefs(ctx, address, pattern)
	if errors.Is(err, git.ErrNotInstalled) {
		return "", fmt.Errorf("%w, and an address that is not https needs it", err)
	}
	for _, ref := range refs {
		if ref.Name == "HEAD" {
			head = ref.Target
		}
		if !visit(ref.Name, ref.Commit) {
			break
		}
	}
	return head, err
}

// askDeadlines bound the reading of a list of refs over HTTP.
var askDeadlines = bounded.Deadlines{Stall: 30 * time.Second, Total: 5 * time.Minute}

// ask reads the advertisement with which smart HTTP begins.
func ask(ctx context.Context, login job.GitLogin, visit visitor) (string, error) {
	body, err := send(ctx, login, "/info/refs?service=git-upload-pack", nil)
	if err != nil {
		return "", err
	}
	defer body.Close()
	return find(bufio.NewReader(body), visit)
}

// send makes a request of smart HTTP, which is a POST if it has a body.
func send(ctx context.Context, login job.GitLogin, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(login.URL, "/")+path, body)
	if err != nil {
		return nil, err
	}
	answer := uploadPack + "advertisement"
	if body != nil {
		request.Method, answer = http.MethodPost, uploadPack+"result"
		request.Header.Set("Content-Type", uploadPack+"request")
	}
	// Some hosts serve Git only to a client that says it is git.
	request.Header.Set("User-Agent", "git/2.0 (stepform)")
	client := http.Client{Transport: askDeadlines.Transport(nil)}
	if token := strings.TrimSpace(login.Token); token != "" {
		request.SetBasicAuth(cmp.Or(login.Username, "x-access-token"), token)
		// The checkout follows no redirect with a token either.
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if err := refusal(response, answer); err != nil {
		response.Body.Close()
		return nil, err
	}
	return response.Body, nil
}

// uploadPack begins the content types of a fetch.
const uploadPack = "application/x-git-upload-pack-"

func refusal(response *http.Response, contentType string) error {
	code := response.StatusCode
	err := fmt.Errorf("the server answered %d %s", code, http.StatusText(code))
	if seconds, bad := strconv.Atoi(response.Header.Get("Retry-After")); bad == nil && code >= 400 {
		return &forge.Throttled{After: time.Duration(min(seconds, 3600)) * time.Second, Err: err}
	}
	switch {
	case code == http.StatusUnauthorized || code == http.StatusForbidden || code == http.StatusNotFound:
		return fmt.Errorf("%w: check the repository's url, username and token", err)
	case code/100 == 3:
		return fmt.Errorf("%w: give the repository's new address as url", err)
	case code != http.StatusOK:
		return err
	case !strings.HasPrefix(response.Header.Get("Content-Type"), contentType):
		return fmt.Errorf("%w, but not in Git's smart protocol: check the repository's url", err)
	}
	return nil
}

// find reads packets until visit has had enough. Each starts with its length in four
// hex digits, and a length of zero ends first the banner and then the list.
func find(in io.Reader, visit visitor) (head string, err error) {
	for flushes := 0; flushes < 2; {
		line, flush, err := packet(in)
		if err != nil {
			return "", fmt.Errorf("the list is cut short or malformed: %w", err)
		} else if flush {
			flushes++
			continue
		} else if why, failed := strings.CutPrefix(line, "ERR "); failed {
			return "", fmt.Errorf("the server says %.200q", why)
		}
		entry, capabilities, _ := strings.Cut(line, "\x00")
		for capability := range strings.FieldsSeq(capabilities) {
			if target, ok := strings.CutPrefix(capability, "symref=HEAD:"); ok {
				head = target
			}
		}
		if commit, name, _ := strings.Cut(entry, " "); !visit(name, commit) {
			break
		}
	}
	return head, nil
}

func packet(in io.Reader) (line string, flush bool, err error) {
	var prefix [4]byte
	if _, err := io.ReadFull(in, prefix[:]); err != nil {
		return "", false, err
	}
	size, err := strconv.ParseUint(string(prefix[:]), 16, 16)
	if err != nil || size < 4 {
		return "", true, err
	}
	body := make([]byte, size-4)
	_, err = io.ReadFull(in, body)
	return strings.TrimSuffix(string(body), "\n"), false, err
}
