package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

// discoverDraft finds the stacks of rev or, when that is empty, of the working copy.
func discoverDraft(ctx context.Context, repo *git.Repo, rev string) (stack.Catalog, error) {
	if rev != "" || repo.Bare() {
		return discoverAt(ctx, repo, rev)
	}
	if dirty, err := repo.Dirty(ctx); err == nil && len(dirty) == 0 {
		return discoverAt(ctx, repo, rev)
	}
	d, err := newDraft(ctx, repo)
	if err != nil {
		return stack.Catalog{}, fmt.Errorf("reading the uncommitted changes (--rev HEAD leaves them out): %w", err)
	}
	defer d.remove()
	return discoverAt(ctx, d.repo, d.commit)
}

// draft is the working copy as `git add -A` would commit it. Discovery reads only
// commits, so one is made in a scratch repository that borrows the objects. The
// real one is not written.
type draft struct {
	repo            *git.Repo
	scratch, commit string
}

func newDraft(ctx context.Context, repo *git.Repo) (d draft, err error) {
	if d.scratch, err = os.MkdirTemp("", "stepform-draft-"); err != nil {
		return d, err
	}
	if d.commit, err = commitDraft(ctx, repo.Root(), d.scratch); err == nil {
		d.repo, err = git.Open(ctx, d.scratch)
	}
	if err != nil {
		d.remove()
	}
	return d, err
}

func (d draft) remove() { _ = os.RemoveAll(d.scratch) }

func commitDraft(ctx context.Context, root, scratch string) (string, error) {
	// A hook that runs validate has these set for its own commit.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"}, name)
	})
	var failed error
	git := func(args ...string) string {
		if failed != nil {
			return ""
		}
		cmd := exec.CommandContext(ctx, "git", append([]string{"-c", "core.splitIndex=false", "-c", "core.hooksPath=" + os.DevNull}, args...)...)
		var stderr bytes.Buffer
		cmd.Dir, cmd.Env, cmd.Stderr = root, env, &stderr
		out, err := cmd.Output()
		if err != nil {
			failed = fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
		}
		return strings.TrimSuffix(string(out), "\n")
	}
	inRepository := func(name string) string {
		path := git("rev-parse", "--git-path", name)
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(root, path)
	}
	objects, index := inRepository("objects"), inRepository("index")
	git("init", "-q", "--bare", "--template=", "--object-format="+git("rev-parse", "--show-object-format"), scratch)
	if failed != nil {
		return "", failed
	}
	if err := errors.Join(
		os.WriteFile(filepath.Join(scratch, "objects", "info", "alternates"), []byte(objects+"\n"), 0o600),
		copyIndex(index, filepath.Join(scratch, "index")),
	); err != nil {
		return "", err
	}
	env = append(env, "GIT_OBJECT_DIRECTORY="+filepath.Join(scratch, "objects"), "GIT_INDEX_FILE="+filepath.Join(scratch, "index"),
		"GIT_AUTHOR_NAME=Stepform", "GIT_AUTHOR_EMAIL=", "GIT_COMMITTER_NAME=Stepform", "GIT_COMMITTER_EMAIL=")
	git("add", "-A", "--", ".", ":(exclude,glob)**/.terraform/**")
	commit := git("commit-tree", "--no-gpg-sign", "-m", "Draft", git("write-tree"))
	return commit, failed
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
