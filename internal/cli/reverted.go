package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// checkAgainstHead warns of waiting plans whose stacks have changed since, and
// returns an error for one whose change was undone. A deployment learns of a
// revert by its push, and a local run has only this.
func checkAgainstHead(ctx context.Context, s *session, r api.Run, waiting []api.Stack) error {
	if !r.Local || s.copy == nil || len(waiting) == 0 {
		return nil
	}
	head, err := s.copy.Resolve(ctx, "HEAD")
	if err != nil || head == r.Commit {
		return nil //nolint:nilerr // A working copy that cannot be read says nothing about the plan.
	}
	if follows, _ := s.copy.IsAncestor(ctx, r.Commit, head); !follows {
		return nil
	}
	catalogs := map[string]*stack.Catalog{}
	// same is false for a commit that cannot be read, and true where both lack the stack.
	same := func(name, rev string) bool {
		var fingerprints []string
		for _, commit := range []string{head, rev} {
			if _, tried := catalogs[commit]; !tried {
				catalogs[commit] = nil
				if catalog, err := discoverAt(ctx, s.copy, commit); err == nil {
					catalogs[commit] = &catalog
				}
			}
			if catalogs[commit] == nil {
				return false
			}
			found, _ := catalogs[commit].Find(name)
			fingerprints = append(fingerprints, found.Fingerprint)
		}
		return fingerprints[0] == fingerprints[1]
	}
	known, _ := s.storedStacks(ctx, r.Repository)
	var changed, reverted []string
	for _, w := range waiting {
		applied := slices.IndexFunc(known, func(k api.KnownStack) bool { return k.Path == w.Path && k.Commit != "" })
		switch {
		case same(w.Path, r.Commit):
		case same(w.Path, r.Commit+"^") || applied >= 0 && same(w.Path, known[applied].Commit):
			reverted = append(reverted, w.Path)
		default:
			changed = append(changed, w.Path)
		}
	}
	if len(changed) > 0 {
		s.warnf("later commits change %s, and this run's plans are from before them", text.List(changed, 5))
	}
	if len(reverted) > 0 {
		return fmt.Errorf("the change to %s has been reverted since its plan was made: `%s` plans HEAD instead\nTo apply it all the same, check out %s and approve there",
			text.List(reverted, 5), s.suggest("run"), shortCommit(r.Commit))
	}
	return nil
}
