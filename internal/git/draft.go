package git

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Draft is a working copy as `git add -A` would commit it, for what reads only
// commits. It is made in a scratch repository, and the real one is not written.
// Unlike everything else here, making one runs the working copy's filters.
type Draft struct {
	*Repo
	Commit string
}

// Draft commits the working copy. The caller must Remove the result.
func (r *Repo) Draft(ctx context.Context) (*Draft, error) {
	dir, err := os.MkdirTemp("", "stepform-draft-")
	if err != nil {
		return nil, err
	}
	d := new(Draft)
	if d.Repo, err = r.Borrow(ctx, dir); err == nil {
		d.Commit, err = r.commitInto(ctx, filepath.Join(dir, ".git"))
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}
	return d, nil
}

// Remove deletes the scratch repository.
func (d *Draft) Remove() { _ = os.RemoveAll(d.root) }

func (r *Repo) commitInto(ctx context.Context, scratch string) (string, error) {
	index, err := r.git(ctx, "rev-parse", "--path-format=absolute", "--git-path", "index")
	if err != nil {
		return "", err
	}
	if err := copyIndex(index, filepath.Join(scratch, "index")); err != nil {
		return "", err
	}
	env := []string{
		"GIT_OBJECT_DIRECTORY=" + filepath.Join(scratch, "objects"), "GIT_INDEX_FILE=" + filepath.Join(scratch, "index"),
		"GIT_AUTHOR_NAME=Stepform", "GIT_AUTHOR_EMAIL=", "GIT_COMMITTER_NAME=Stepform", "GIT_COMMITTER_EMAIL=",
	}
	if _, err := r.gitAsUser(ctx, env, nil, "add", "-A", "--", ".", ":(exclude,glob)**/.terraform/**"); err != nil {
		return "", err
	}
	tree, err := r.gitAsUser(ctx, env, nil, "write-tree")
	if err != nil {
		return "", err
	}
	return r.gitAsUser(ctx, env, nil, "commit-tree", "--no-gpg-sign", "-m", "Draft", tree)
}

// copyIndex keeps the file's time, by which Git tells edits made in the same instant.
func copyIndex(from, to string) error {
	info, err := os.Stat(from)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	raw, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(to, raw, 0o600), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

// Amend deletes one path from the draft, and then adds files by their paths.
func (d *Draft) Amend(ctx context.Context, without string, files map[string][]byte) error {
	const ref = "refs/heads/amended"
	var commands bytes.Buffer
	fmt.Fprintf(&commands, "commit %s\ncommitter Stepform <> 0 +0000\ndata 0\nfrom %s\nD %s\n", ref, d.Commit, quotePath(without))
	for name, content := range files {
		fmt.Fprintf(&commands, "M 100644 inline %s\ndata %d\n%s\n", quotePath(name), len(content), content)
	}
	d.Commit = ref
	_, err := d.gitAsUser(ctx, nil, &commands, "fast-import", "--quiet")
	return err
}

// Ignores reports whether Git ignores a path from dir. It fails outside a working copy.
func Ignores(ctx context.Context, dir, path string) (bool, error) {
	_, err := (&Repo{root: dir}).gitAsUser(ctx, nil, nil, "check-ignore", "-q", "--", "./"+path)
	if answeredNo(err) {
		return false, nil
	}
	return err == nil, err
}

// MainBranch looks past the branch that is checked out for the one that others merge into.
func (r *Repo) MainBranch(ctx context.Context) string {
	if head, err := r.git(ctx, "symbolic-ref", "-q", "refs/remotes/origin/HEAD"); err == nil {
		return strings.TrimPrefix(head, "refs/remotes/origin/")
	}
	for _, name := range []string{"main", "master"} {
		if _, err := r.git(ctx, "show-ref", "-q", name); err == nil {
			return name
		}
	}
	current, _ := r.Branch(ctx)
	return cmp.Or(current, "main")
}

// gitAsUser runs a command whose paths may be patterns, as they may at a prompt.
func (r *Repo) gitAsUser(ctx context.Context, env []string, input io.Reader, args ...string) (string, error) {
	cmd := r.command(ctx, []setting{{"core.splitIndex", "false"}}, args...)
	cmd.Env = append(append(cmd.Env, "GIT_LITERAL_PATHSPECS=0"), env...)
	cmd.Stdin = input
	out, err := r.output(ctx, cmd, io.Discard)
	return strings.TrimSpace(out), err
}
