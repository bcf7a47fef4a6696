package git

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Remote says what to fetch.
type Remote struct {
	// URL is an HTTP, SSH or file URL, or a path.
	URL string
	// Branch is empty for the remote's default.
	Branch string
	// Commit is a commit or a ref to read in place of the branch's head.
	Commit string
	// Also is a commit that will be compared with that one. Fetching both at
	// once, with a little history, saves two rounds. The remote may lack it.
	Also string
	// Username defaults to x-access-token.
	Username string
	Token    string
}

// ownRefs holds what was fetched.
const ownRefs = "refs/stepform/"

// origin is a Remote in use.
type origin struct {
	url    string
	branch string
	// token and basic, its form in a header, are secret.
	token, basic string
	// names and commits list what was fetched: as asked for, and as it resolved.
	names, commits []string
	depth          int
	complete       bool
	// What Git has said of commit ids holds for good, and is not asked again.
	present memo[string, bool]
	trees   memo[string, []Entry]
	forks   memo[[2]string, string]
}

// memo is a map for concurrent use, which gives the zero value for what it lacks.
type memo[K comparable, V any] struct{ known sync.Map }

func (m *memo[K, V]) set(key K, value V) { m.known.Store(key, value) }

func (m *memo[K, V]) get(key K) V {
	stored, _ := m.known.Load(key)
	value, _ := stored.(V)
	return value
}

// Fetch makes dir a bare repository that holds one commit of remote, with no
// history, and returns that commit: remote.Commit, or else the branch's head.
// FetchRev gets further commits, and MergeBase and IsAncestor get history.
func Fetch(ctx context.Context, dir string, remote Remote) (repo *Repo, head string, err error) {
	r, err := Connect(ctx, dir, remote)
	if err != nil {
		return nil, "", err
	}
	from := r.remote
	if remote.Commit == "" && isID(remote.Also) && plainRef(from.branch) {
		if head, err = r.fetchWith(ctx, remote.Also); err == nil {
			return r, head, nil
		} else if !lacks(err) && !errors.Is(err, ErrUnknownRevision) {
			return nil, "", err
		}
	}
	head, err = r.FetchRev(ctx, cmp.Or(remote.Commit, from.branch))
	if errors.Is(err, ErrUnknownRevision) && remote.Commit == "" {
		if remote.Branch == "" {
			return nil, "", fmt.Errorf("%s has no default branch: %w on it", from.url, ErrNoCommits)
		}
		return nil, "", fmt.Errorf("%w: %s has no branch %q", ErrUnknownRevision, from.url, remote.Branch)
	}
	if err != nil {
		return nil, "", err
	}
	return r, head, nil
}

// Connect makes dir an empty bare repository, into which FetchRev gets commits of remote.
func Connect(ctx context.Context, dir string, remote Remote) (*Repo, error) {
	from, err := newOrigin(remote)
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("making a repository: %w", err)
	}
	r := &Repo{root: dir, bare: true, remote: from}
	if _, err := r.git(ctx, "init", "--quiet", "--bare", "--template="); err != nil {
		return nil, fmt.Errorf("making a repository in %s: %w", dir, err)
	}
	return r, nil
}

// fetchWith gets the branch and another commit, and returns the branch's head.
func (r *Repo) fetchWith(ctx context.Context, other string) (string, error) {
	const depth, ref = 16, ownRefs + "branch"
	o := r.remote
	if err := r.fetch(ctx, depth, "+"+o.branch+":"+ref, "+"+other+":"+ownRefs+"other"); err != nil {
		return "", err
	}
	out, err := r.git(ctx, "rev-parse", ref+"^{commit}", other+"^{commit}")
	if _, ran := errors.AsType[*failure](err); ran {
		return "", fmt.Errorf("%w: %w", ErrUnknownRevision, err)
	} else if err != nil {
		return "", err
	}
	o.names, o.commits, o.depth = []string{o.branch, other}, strings.Fields(out), depth
	for _, id := range o.commits {
		o.present.set(id, true)
	}
	return o.commits[0], nil
}

// plainRef is false for a name to which a refspec would give another meaning.
func plainRef(rev string) bool {
	return wellFormed(rev) && rev[0] != '+' && !strings.ContainsAny(rev, ":*?[\\^~ ")
}

func newOrigin(remote Remote) (*origin, error) {
	address, user := withoutUser(strings.TrimSpace(remote.URL))
	if !wellFormed(address) {
		// The URL is not repeated, since it may hold a password.
		return nil, errors.New("the repository's URL is not a Git URL or a path")
	}
	if before, _, found := strings.Cut(address, ":"); !found || strings.Contains(before, "/") {
		var err error
		if address, err = filepath.Abs(address); err != nil {
			return nil, fmt.Errorf("finding the repository: %w", err)
		}
	}
	o := &origin{url: address, branch: "HEAD", token: strings.TrimSpace(remote.Token), depth: 1}
	if remote.Branch != "" {
		o.branch = "refs/heads/" + strings.TrimPrefix(remote.Branch, "refs/heads/")
	}
	name := cmp.Or(remote.Username, user.Username(), "x-access-token")
	if password, _ := user.Password(); o.token == "" {
		o.token = password
	}
	if o.token != "" || user != nil {
		o.basic = base64.StdEncoding.EncodeToString([]byte(name + ":" + o.token))
	}
	return o, nil
}

func (o *origin) settings() []setting {
	// The repository ends with its job, so nothing in it has to outlast a crash.
	settings := []setting{{"core.fsync", "none"}, {"fetch.unpackLimit", "1"}}
	if o.basic == "" {
		return settings
	}
	// After a redirect, git would send the header to the new address too.
	return append(settings, setting{"credential.helper", ""}, setting{"core.askPass", ""}, setting{"http.followRedirects", "false"},
		setting{"http.extraHeader", "Authorization: Basic " + o.basic})
}

func (o *origin) redact(text string) string {
	for _, secret := range []string{o.basic, o.token} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}

// FetchRev gets one more commit, branch, tag or ref, and returns its commit.
// One that the remote lacks gives ErrUnknownRevision. In a repository from
// Open it is the same as Resolve.
func (r *Repo) FetchRev(ctx context.Context, rev string) (string, error) {
	o := r.remote
	if o == nil || isID(rev) && r.Has(ctx, rev) {
		return r.Resolve(ctx, rev)
	}
	unknown := fmt.Errorf("%w %q in %s", ErrUnknownRevision, rev, o.url)
	if !plainRef(rev) {
		return "", unknown
	}
	// Git would prefer a tag, which anyone who can push may name after a branch.
	if rev != "HEAD" && !isID(rev) && !strings.HasPrefix(rev, "refs/") {
		if id, err := r.FetchRev(ctx, "refs/heads/"+rev); !errors.Is(err, ErrUnknownRevision) {
			return id, err
		}
	}
	ref := fmt.Sprint(ownRefs, len(o.names))
	err := r.fetch(ctx, o.depth, "+"+rev+":"+ref)
	if err == nil {
		id, err := r.Resolve(ctx, ref)
		if err == nil {
			o.names, o.commits, o.complete = append(o.names, rev), append(o.commits, id), false
		}
		return id, err
	}
	if !lacks(err) {
		return "", err
	}
	// No server gives out an abbreviated commit, and some give only what a ref
	// points to. The branch's history may have it.
	if len(rev) >= 7 && isHex(rev) {
		if _, err := r.FetchRev(ctx, o.branch); err != nil && !errors.Is(err, ErrUnknownRevision) {
			return "", err
		}
		for !r.Has(ctx, rev) && !o.complete && len(r.boundary(ctx)) > 0 {
			if err := r.deepen(ctx); err != nil {
				return "", err
			}
		}
		if id, err := r.Resolve(ctx, rev); err == nil {
			return id, nil
		}
	}
	return "", cmp.Or(ctx.Err(), unknown)
}

// lacks reports whether a fetch reached the server and was denied the object.
func lacks(err error) bool {
	signs := []string{"couldn't find remote ref", "not our ref", "unadvertised object", "invalid refspec", "not valid", "bad object"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(err.Error(), sign) })
}

// allHistory is the depth that Git takes to mean no limit.
const allHistory = 1<<31 - 1

// deepen gets more of the history behind everything fetched so far.
func (r *Repo) deepen(ctx context.Context) error {
	o := r.remote
	if o.depth > 1000 {
		o.depth, o.complete = allHistory, true
	} else {
		o.depth *= 16
	}
	// Commits come first, because a ref may have moved since.
	err := r.fetch(ctx, o.depth, o.commits...)
	if err != nil && lacks(err) {
		err = r.fetch(ctx, o.depth, o.names...)
	}
	return err
}

func (r *Repo) fetch(ctx context.Context, depth int, refspecs ...string) error {
	o := r.remote
	// --quiet would hide the progress of receiving, even with --progress.
	args := []string{"fetch", "--progress", "--no-tags", "--no-recurse-submodules", fmt.Sprintf("--depth=%d", depth), "--", o.url}
	_, err := r.callRemote(ctx, fetchDeadlines, append(args, refspecs...)...)
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "could not read Username"), strings.Contains(err.Error(), "Authentication failed"):
		if o.basic == "" {
			return fmt.Errorf("fetching %s: the server asks for credentials, and no token is configured", o.url)
		}
		return fmt.Errorf("fetching %s: the server refused the token", o.url)
	case strings.Contains(err.Error(), "returned error: 30"):
		return fmt.Errorf("fetching %s: the repository has moved, and a token is not sent after a redirect: configure its new URL", o.url)
	}
	return fmt.Errorf("fetching %s: %w", o.url, err)
}
