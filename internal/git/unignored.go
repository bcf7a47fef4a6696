package git

import (
	"context"
	"fmt"
)

// Unignored lists the working copy's files, tracked or new, without those that
// Git ignores. A file that has been deleted since the last commit is among them.
func (r *Repo) Unignored(ctx context.Context) ([]string, error) {
	out, err := r.git(ctx, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	if err != nil {
		return nil, fmt.Errorf("listing the working copy: %w", err)
	}
	return records(out), nil
}
