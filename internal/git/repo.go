package git

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/text"
)

// The failures on which callers branch.
var (
	ErrNotInstalled    = errors.New("git is not installed, or is not on PATH")
	ErrNotRepository   = errors.New("not a Git repository")
	ErrNoCommits       = errors.New("the repository has no commits")
	ErrUnknownRevision = errors.New("unknown revision")
	ErrNoMergeBase     = errors.New("no common ancestor")
)

// Repo is a repository on disk. It holds no process, so it needs no closing.
// It is safe for concurrent use, except that only one caller at a time may have it fetch.
type Repo struct {
	root string
	bare bool
	// remote is set by Fetch.
	remote *origin
}

// Open finds the repository that holds dir.
func Open(ctx context.Context, dir string) (*Repo, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the repository: %w", err)
	}
	if info, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", dir, ErrNotRepository, errors.Unwrap(err))
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is %w: it is a file", dir, ErrNotRepository)
	}
	r := &Repo{root: dir}
	out, err := r.git(ctx, "rev-parse", "--is-inside-work-tree", "--absolute-git-dir")
	if err != nil && strings.Contains(err.Error(), "not a git repository") {
		return nil, fmt.Errorf("%s is %w, nor inside one", dir, ErrNotRepository)
	}
	inside, root, _ := strings.Cut(out, "\n")
	if inside == "true" {
		root, err = r.git(ctx, "rev-parse", "--show-toplevel")
	}
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", dir, err)
	}
	return &Repo{root: root, bare: inside != "true"}, nil
}

// Root returns the top of the working copy, or a bare repository's directory.
func (r *Repo) Root() string { return r.root }

// Bare reports whether the repository has no working copy.
func (r *Repo) Bare() bool { return r.bare }

// Resolve returns the full id of the commit that rev names.
func (r *Repo) Resolve(ctx context.Context, rev string) (string, error) {
	if !wellFormed(rev) {
		return "", fmt.Errorf("%w %q", ErrUnknownRevision, rev)
	}
	if r.remote != nil && r.remote.present.get(rev) {
		return rev, nil
	}
	// The two steps keep the suffix from joining a form such as ":/text".
	id, err := rev, error(nil)
	if !isID(rev) && (r.remote == nil || !strings.HasPrefix(rev, ownRefs)) {
		id, err = r.git(ctx, "rev-parse", "--verify", "--quiet", "--end-of-options", rev)
	}
	if err == nil {
		id, err = r.git(ctx, "rev-parse", "--verify", "--quiet", id+"^{commit}")
	}
	if err == nil {
		if r.remote != nil {
			r.remote.present.set(id, true)
		}
		return id, nil
	}
	if _, ran := errors.AsType[*failure](err); !ran {
		return "", fmt.Errorf("resolving %q: %w", rev, err)
	}
	if first, err := r.git(ctx, "rev-list", "--max-count=1", "--all"); err == nil && first == "" {
		return "", fmt.Errorf("%w: commit your configuration first", ErrNoCommits)
	}
	if len(r.boundary(ctx)) > 0 {
		return "", fmt.Errorf("%w %q: the clone is shallow, so it may need git fetch --unshallow", ErrUnknownRevision, rev)
	}
	return "", fmt.Errorf("%w %q", ErrUnknownRevision, rev)
}

// wellFormed reports whether git will take s for an operand.
func wellFormed(s string) bool {
	return s != "" && s[0] != '-' && s[0] != '^' && !strings.ContainsFunc(s, unicode.IsControl)
}

func isID(s string) bool { return (len(s) == 40 || len(s) == 64) && isHex(s) }

func isHex(s string) bool { return strings.Trim(s, "0123456789abcdef") == "" }

func (r *Repo) Has(ctx context.Context, commit string) bool {
	_, err := r.Resolve(ctx, commit)
	return err == nil
}

// MergeBase returns the best common ancestor of a and b. A repository from
// Fetch first gets as much history as that takes.
func (r *Repo) MergeBase(ctx context.Context, a, b string) (string, error) {
	x, err := r.Resolve(ctx, a)
	if err != nil {
		return "", err
	}
	y, err := r.Resolve(ctx, b)
	if err != nil {
		return "", err
	}
	if r.remote != nil && r.remote.forks.get([2]string{x, y}) != "" {
		return r.remote.forks.get([2]string{x, y}), nil
	}
	for {
		base, err := r.git(ctx, "merge-base", x, y)
		if err != nil && !answeredNo(err) {
			return "", fmt.Errorf("finding the merge base of %q and %q: %w", a, b, err)
		}
		boundary := r.boundary(ctx)
		if len(boundary) > 0 && r.remote != nil && !r.remote.complete && !r.settled(ctx, x, y, base, boundary) {
			if err := r.deepen(ctx); err != nil {
				return "", err
			}
			continue
		}
		switch {
		case base != "":
			if r.remote != nil {
				r.remote.forks.set([2]string{x, y}, base)
			}
			return base, nil
		case len(boundary) > 0 && r.remote == nil:
			return "", fmt.Errorf("%q and %q have %w in this shallow clone: run git fetch --unshallow", a, b, ErrNoMergeBase)
		}
		return "", fmt.Errorf("%q and %q have %w", a, b, ErrNoMergeBase)
	}
}

// settled reports whether base is sure to be the merge base: a better one may
// hide behind any commit above it whose parents are missing.
func (r *Repo) settled(ctx context.Context, a, b, base string, boundary []string) bool {
	if base == "" || base == a || base == b {
		return base != ""
	}
	above, err := r.git(ctx, "rev-list", a, b, "^"+base, "--")
	return err == nil && !slices.ContainsFunc(boundary, func(id string) bool { return strings.Contains(above, id) })
}

// boundary lists the commits at which a shallow repository's history is cut.
func (r *Repo) boundary(ctx context.Context) []string {
	path := filepath.Join(r.root, "shallow")
	if r.remote == nil {
		var err error
		if path, err = r.git(ctx, "rev-parse", "--path-format=absolute", "--git-path", "shallow"); err != nil {
			return nil
		}
	}
	data, _ := os.ReadFile(path) // A complete repository has no such file.
	return strings.Fields(string(data))
}

// IsAncestor reports whether a is b or one of its ancestors.
func (r *Repo) IsAncestor(ctx context.Context, a, b string) (bool, error) {
	a, err := r.Resolve(ctx, a)
	if err != nil {
		return false, err
	}
	base, err := r.MergeBase(ctx, a, b)
	if errors.Is(err, ErrNoMergeBase) {
		return false, nil
	}
	return base == a, err
}

// Describe returns the first line of a commit's message and its author, as
// "Name <email>", without control characters. Anyone can write anything in either.
func (r *Repo) Describe(ctx context.Context, commit string) (subject, author string, err error) {
	id, err := r.Resolve(ctx, commit)
	if err != nil {
		return "", "", err
	}
	out, err := r.git(ctx, "rev-list", "--max-count=1", "--encoding=UTF-8", "--format=%an <%ae>%n%s", id, "--")
	if err != nil {
		return "", "", fmt.Errorf("reading commit %s: %w", id, err)
	}
	_, out, _ = strings.Cut(out, "\n")
	author, subject, _ = strings.Cut(out, "\n")
	return plain(subject), plain(author), nil
}

// Dirty lists the uncommitted paths, sorted. An untracked directory is one path, ending in a slash.
func (r *Repo) Dirty(ctx context.Context) ([]string, error) {
	if r.bare {
		return nil, nil
	}
	// Status would pass files through whichever filter .gitattributes names.
	filters, err := r.git(ctx, "config", "--null", "--name-only", "--get-regexp", `^filter\..*\.(clean|process|required)$`)
	if err != nil && !answeredNo(err) {
		return nil, fmt.Errorf("reading Git's configuration: %w", err)
	}
	off := lo.Map(records(filters), func(key string, _ int) setting { return setting{key, ""} })
	out, err := r.gitWith(ctx, off, "status", "--porcelain=v1", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
	if err != nil {
		return nil, fmt.Errorf("listing uncommitted changes: %w", err)
	}
	paths := lo.Map(records(out), func(record string, _ int) string { return record[len("XY "):] })
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

// Unignored lists the working copy's files, tracked or new, without those that
// Git ignores. A file that has been deleted since the last commit is among them.
func (r *Repo) Unignored(ctx context.Context) ([]string, error) {
	out, err := r.git(ctx, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	if err != nil {
		return nil, fmt.Errorf("listing the working copy: %w", err)
	}
	return records(out), nil
}

// Untracked lists the files of that name which Git does not track, ignored or not.
func (r *Repo) Untracked(ctx context.Context, name string) ([]string, error) {
	out, err := r.git(ctx, "ls-files", "-z", "--others", "--exclude=*", "--exclude=!*/", "--exclude=!"+name, "--exclude=.terraform/")
	return records(out), err
}

func records(out string) []string {
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
}

// Origin returns the URL of the remote "origin" without credentials, or "".
func (r *Repo) Origin(ctx context.Context) string {
	if r.remote != nil {
		return r.remote.url
	}
	address, _ := r.git(ctx, "config", "--get", "remote.origin.url")
	address, _ = withoutUser(address)
	return address
}

// withoutUser separates an HTTP URL from the credentials in it.
func withoutUser(address string) (string, *url.Userinfo) {
	if scheme, _, _ := strings.Cut(strings.ToLower(address), "://"); scheme != "http" && scheme != "https" {
		return address, nil
	}
	u, err := url.Parse(address)
	if err != nil {
		return "", nil
	}
	user := u.User
	u.User = nil
	return u.String(), user
}

// UserEmail returns the configured user.email, or "".
func (r *Repo) UserEmail(ctx context.Context) string {
	email, _ := r.git(ctx, "config", "--get", "user.email")
	return plain(email)
}

// Conflict is the error of a merge that Git cannot make by itself.
type Conflict struct{ Files []string }

func (c *Conflict) Error() string {
	const most = 20
	return "conflicts in " + plain(text.List(c.Files, most))
}

// Merge returns a commit that has head merged into base. It needs no working
// copy, so no merge driver or hook of the repository's takes part.
func (r *Repo) Merge(ctx context.Context, base, head string) (string, error) {
	// This also fetches the history that the merge needs.
	fork, err := r.MergeBase(ctx, base, head)
	switch {
	case err != nil:
		return "", err
	case fork == base:
		return head, nil
	case fork == head:
		return base, nil
	}
	said, err := r.git(ctx, "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", base, head)
	out := records(said)
	switch {
	case err == nil:
		identity := []setting{{"user.name", "Stepform"}, {"user.email", "stepform@localhost"}}
		return r.gitWith(ctx, identity, "commit-tree", "--no-gpg-sign", "-p", base, "-p", head, "-m", "Merge for a preview", out[0])
	case answeredNo(err) && len(out) > 1:
		return "", &Conflict{Files: out[1:]}
	case strings.Contains(err.Error(), "usage:") || strings.Contains(err.Error(), "unknown rev --"):
		return "", fmt.Errorf("merging needs Git 2.38 or later: %w", err)
	}
	return "", fmt.Errorf("merging: %w", err)
}
