package embedded

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

// Target is a repository as a run's request names it.
type Target struct {
	Name string
	// Dir is empty for a repository of the deployment that is served from the data directory.
	Dir string
}

// Repository says whose ledgers and kept states a working copy uses. A clone,
// a worktree and a moved directory keep theirs. Another project made at the
// same path does not, since planning it against them would destroy things.
func (h *Host) Repository(ctx context.Context, repo *git.Repo) (Target, error) {
	dir, origin := mainCheckout(repo.Root()), git.RemoteKey(repo.Origin(ctx))
	if config := h.config(); config != nil {
		for _, r := range config.Repositories {
			if serves(r, dir, origin) {
				return Target{Name: r.Name}, nil
			}
		}
		if name, err := h.formerly(ctx, dir, origin); name != "" || err != nil {
			return Target{Name: name}, err
		}
	}
	head, err := repo.Resolve(ctx, "HEAD")
	if err != nil {
		return Target{}, err
	}
	target := Target{Dir: repo.Root()}
	_, err = store.Upsert(ctx, h.db.Records, records.LocalsKey, func(known *[]records.LocalRepository) error {
		i := recognise(ctx, *known, repo, dir, origin)
		if i < 0 {
			i = len(*known)
			*known = append(*known, records.LocalRepository{Name: filepath.Base(dir) + access.LocalMark + strings.ToLower(rand.Text()[:6])})
		}
		r := &(*known)[i]
		target.Name = r.Name
		if origin == "" && len(r.Dirs) > 0 && r.Dirs[0] != dir {
			// It has moved here, so a copy of it is told from this place.
			r.Dirs = slices.Insert(slices.DeleteFunc(r.Dirs, func(d string) bool { return d == dir }), 0, dir)
		} else if slices.Contains(r.Dirs, dir) && slices.Contains(r.Commits, head) && (r.Origin != "" || origin == "") {
			return store.ErrKeep
		}
		if origin != "" && !slices.ContainsFunc(r.Dirs, func(d string) bool { return git.RemoteKey(d) == origin }) {
			r.Origin = origin
		}
		r.Dirs, r.Commits = remember(r.Dirs, dir), remember(r.Commits, head)
		return nil
	})
	return target, err
}

// serves reports whether a working copy, with the key of its origin if it has one, is of a deployment's repository.
func serves(r deployment.Repository, dir, origin string) bool {
	remote := git.RemoteKey(r.URL)
	return remote == origin || remote == git.RemoteKey(dir)
}

// formerly names the served repository that has moved from where a working copy
// still points. Taken for a local one, the copy would create everything again.
func (h *Host) formerly(ctx context.Context, dir, origin string) (string, error) {
	r, err := h.db.Identities(ctx)
	for _, served := range h.config().Repositories {
		for _, id := range append(r.Holds[served.Name].Candidates, r.IDs[served.Name]) {
			known := r.Find(id)
			addresses := append(known.Earlier, known.Address)
			if origin != "" && slices.Contains(addresses, origin) || slices.Contains(addresses, git.RemoteKey(dir)) {
				return served.Name, nil
			}
		}
	}
	return "", err
}

func recognise(ctx context.Context, known []records.LocalRepository, repo *git.Repo, dir, origin string) int {
	related := func(r records.LocalRepository) bool { return shares(ctx, repo, r) }
	// A copy of a working copy that is still there is another project.
	moved := func(r records.LocalRepository) bool {
		old, err := git.Open(ctx, r.Dirs[0])
		return err != nil || !shares(ctx, old, r)
	}
	for _, match := range []func(records.LocalRepository) bool{
		func(r records.LocalRepository) bool { return slices.Contains(r.Dirs, dir) && related(r) },
		func(r records.LocalRepository) bool { return origin != "" && r.Origin == origin },
		func(r records.LocalRepository) bool {
			return slices.ContainsFunc(r.Dirs, func(d string) bool { return git.RemoteKey(d) == origin }) && related(r)
		},
		func(r records.LocalRepository) bool {
			return (origin == "" || r.Origin == "") && related(r) && moved(r)
		},
	} {
		if i := slices.IndexFunc(known, match); i >= 0 {
			return i
		}
	}
	return -1
}

func shares(ctx context.Context, repo *git.Repo, r records.LocalRepository) bool {
	return slices.ContainsFunc(r.Commits, func(commit string) bool { return repo.Has(ctx, commit) })
}

// remember keeps the first item and the latest few.
func remember(items []string, item string) []string {
	if !slices.Contains(items, item) {
		items = append(items, item)
	}
	if len(items) > 8 {
		items = slices.Delete(items, 1, 2)
	}
	return items
}

// mainCheckout returns the working copy that a linked worktree belongs to.
func mainCheckout(root string) string {
	link, _ := os.ReadFile(filepath.Join(root, ".git"))
	gitDir := strings.TrimSpace(strings.TrimPrefix(string(link), "gitdir:"))
	if main, _, linked := strings.Cut(gitDir, "/.git/worktrees/"); linked && filepath.IsAbs(main) {
		return main
	}
	return root
}

// neighbours lets the selection see what local runs kept for a working copy that is
// now served, or for an earlier repository in its directory.
func (d *data) neighbours(ctx context.Context, name string) (map[string]bool, error) {
	locals, err := d.db.Locals(ctx)
	own, isLocal := lo.Find(locals, func(r records.LocalRepository) bool { return r.Name == name })
	neighbours := map[string]bool{}
	for _, local := range locals {
		if !isLocal && d.wired().access.Deploys(name) {
			// One with no origin on record may have been pushed since.
			served, _ := d.config().Repository(name)
			neighbours[local.Name] = slices.ContainsFunc(local.Dirs, func(dir string) bool { return serves(served, dir, local.Origin) })
		} else if local.Name != name && lo.Some(local.Dirs, own.Dirs) {
			neighbours[local.Name] = false
		}
	}
	return neighbours, err
}
