package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/stepform/stepform/internal/git"
)

// merge returns the pull request merged into base. Planning its own head
// would show everything that has landed since it forked as being reverted.
func (c checkoutJob) merge(ctx context.Context, repo *git.Repo, base string) (string, error) {
	head, err := repo.FetchRev(ctx, c.Source.Merge)
	if errors.Is(err, git.ErrUnknownRevision) && c.Source.MergeRef != "" {
		// The ref only brings objects. If it has moved on, its new head is not planned.
		if _, err = repo.FetchRev(ctx, c.Source.MergeRef); err == nil {
			head, err = repo.Resolve(ctx, c.Source.Merge)
		}
	}
	if err != nil {
		return "", fmt.Errorf("fetching the pull request: %w", err)
	}
	if c.Source.UpToDate {
		if current, err := repo.IsAncestor(ctx, base, head); err != nil {
			return "", err
		} else if !current {
			return "", fmt.Errorf("the branch is behind its base, which is at %.12s: merge or rebase it, as require_up_to_date asks", base)
		}
	}
	merged, err := repo.Merge(ctx, base, head)
	if conflict, ok := errors.AsType[*git.Conflict](err); ok {
		return "", fmt.Errorf("the pull request cannot be merged into its base: it has %w", conflict)
	}
	return merged, err
}
