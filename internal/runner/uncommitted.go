package runner

import (
	"context"
	"fmt"

	"github.com/stepform/stepform/internal/gitrepo"
	"github.com/stepform/stepform/internal/stack"
)

// uncommitted finds the stacks for which the engine, run by hand in the working
// copy, would load a file that a job will not have.
func (r *runner) uncommitted(ctx context.Context, repo *gitrepo.Repo, commit, workingCopy string) (map[string]string, error) {
	if workingCopy == "" {
		return nil, nil
	}
	in := stack.WorkingCopy{Dir: workingCopy}
	if r.Source.Uploader == "" {
		in.Head, _ = repo.Resolve(ctx, "HEAD") // A new branch may have no commit.
	}
	advice, err := stack.Uncommitted(ctx, repo, commit, in)
	if err != nil {
		return nil, fmt.Errorf("looking for uncommitted files: %w", err)
	}
	return advice, nil
}
