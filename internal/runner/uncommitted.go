package runner

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/runner/providercache"
)

// uncommitted finds the stacks for which the engine, run by hand in the working
// copy, would load a file that a job will not have.
func (r *runner) uncommitted(ctx context.Context, repo *git.Repo, commit, workingCopy string) (map[string]string, error) {
	if workingCopy == "" {
		return nil, nil
	}
	in := discover.WorkingCopy{Dir: workingCopy, Outside: r.outside()}
	if r.Source.Uploader == "" {
		in.Head, _ = repo.Resolve(ctx, "HEAD") // A new branch may have no commit.
	}
	advice, err := discover.Uncommitted(ctx, repo, commit, in)
	if err != nil {
		return nil, fmt.Errorf("looking for uncommitted files: %w", err)
	}
	return advice, nil
}

// checkUncommittedLock refuses to plan with other providers than the working copy's
// lock file pins. That file blocks no stack by itself, since every init by hand leaves one.
func (s *session) checkUncommittedLock() error {
	name := s.inStack(providercache.LockFile)
	if s.Work.WorkingCopy == "" || s.clone.checkedOut.Has(name) {
		return nil
	}
	// Either may have none.
	theirs, _ := os.ReadFile(filepath.Join(s.Work.WorkingCopy, name))
	ours, _ := s.tree.ReadFile(name)
	pinned, chosen := providercache.Versions(theirs), providercache.Versions(ours)
	for _, address := range slices.Sorted(maps.Keys(chosen)) {
		if version, ok := pinned[address]; ok && version != chosen[address] {
			return fmt.Errorf("%s, which Git ignores or has not committed, pins %s at %s, and without it the plan would use %s: commit it (git add -f), or move it away",
				name, address, version, chosen[address])
		}
	}
	return nil
}
