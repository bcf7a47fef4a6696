package gitrepo

import (
	"context"
	"fmt"
	"strings"
)

// Author returns "Name <email>" as a commit gives it. Anyone can write anything there.
func (r *Repo) Author(ctx context.Context, commit string) (string, error) {
	id, err := r.Resolve(ctx, commit)
	if err != nil {
		return "", err
	}
	out, err := r.git(ctx, "rev-list", "--max-count=1", "--encoding=UTF-8", "--format=%an <%ae>", id, "--")
	if err != nil {
		return "", fmt.Errorf("reading commit %s: %w", id, err)
	}
	_, author, _ := strings.Cut(out, "\n")
	return plain(author), nil
}
