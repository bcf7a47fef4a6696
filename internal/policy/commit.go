package policy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/git"
)

// ReadCommit reads the policies that a commit's own stepform.yaml lists. What
// is wrong with them is the set's Error, and the error is Git's.
func ReadCommit(ctx context.Context, repo *git.Repo, commit string) (Set, error) {
	files, err := repo.ReadTree(ctx, commit)
	if err != nil {
		return Set{}, err
	}
	place := files.Resolve(repoconfig.FileName)
	if place.Kind != git.AtFile {
		return Set{}, nil
	}
	raw, err := repo.ReadFile(ctx, commit, place.Path)
	// A broken file that cannot be listing policies must not block the preview of its repair.
	if err != nil || !bytes.Contains(raw, []byte("policies")) {
		return Set{}, err
	}
	config, err := repoconfig.Parse(repoconfig.FileName, raw)
	if err != nil {
		return Set{Error: err.Error()}, nil
	}
	var found []File
	var ids []string
	for i, dir := range config.Policies {
		err := list(files, dir, func(dir, name string, place git.Place) {
			found, ids = append(found, File{Dir: dir, Name: name}), append(ids, files.Entry(place).ID)
		})
		if err != nil {
			return Set{Error: config.Errorf([]any{"policies", i}, "%w", err).Error()}, nil
		}
	}
	var g gatherer
	var fault error
	err = repo.Blobs(ctx, ids, func(i int, _ int64, content io.Reader) error {
		if fault == nil {
			fault = g.add(found[i].Dir, found[i].Name, content)
		}
		return nil
	})
	return g.set(config.Policies, fault), err
}

// list refuses what it cannot read, since a policy left out is a policy passed.
func list(files *git.Tree, dir string, add func(dir, name string, place git.Place)) (fault error) {
	unreadable := func(name string) error {
		return fmt.Errorf("%s is a submodule, or a symlink that leads to no file of the repository", name)
	}
	switch place := files.Resolve(dir); place.Kind {
	case git.AtNothing:
		return Missing(dir)
	case git.AtFile:
		add(path.Dir(dir), path.Base(dir), place)
	case git.AtDir:
		files.Walk(place.Path, func(name string, place git.Place) {
			if place.Kind == git.AtFile && wanted(name) {
				add(dir, name, place)
			} else if place.Kind != git.AtFile && (wanted(name) || path.Ext(name) == "") {
				fault = cmp.Or(fault, unreadable(path.Join(dir, name)))
			}
		})
	default:
		return unreadable(dir)
	}
	return fault
}
