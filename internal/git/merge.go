package git

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

// Conflict is the error of a merge that Git cannot make by itself.
type Conflict struct{ Files []string }

func (c *Conflict) Error() string {
	const most = 20
	return "conflicts in " + plain(text.List(c.Files, most))
}

// Merge returns a commit that has head merged into base. It needs no working
// copy, so no merge driver or hook of the repository's takes part.
func (r *Repo) Merge(ctx context.Context, base, head string) (string, error) {
	// This also fetches the history that the merge needs.
	fork, err := r.MergeBase(ctx, base, head)
	switch {
	case err != nil:
		return "", err
	case fork == base:
		return head, nil
	case fork == head:
		return base, nil
	}
	said, err := r.output(ctx, r.command(ctx, nil, "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", base, head), io.Discard)
	out := records(said)
	if err != nil {
		switch {
		case answeredNo(err) && len(out) > 1:
			return "", &Conflict{Files: out[1:]}
		case strings.Contains(err.Error(), "usage:") || strings.Contains(err.Error(), "unknown rev --"):
			return "", fmt.Errorf("merging needs Git 2.38 or later: %w", err)
		}
		return "", fmt.Errorf("merging: %w", err)
	}
	identity := []setting{{"user.name", "Stepform"}, {"user.email", "stepform@localhost"}}
	return r.gitWith(ctx, identity, "commit-tree", "--no-gpg-sign", "-p", base, "-p", head, "-m", "Merge for a preview", out[0])
}
