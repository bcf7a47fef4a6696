package runner

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
)

// uploadPolicies returns the hash of what it uploads, or nothing without policies.
// fetched is the commit that the checkout began with, before any merge.
func (c checkoutJob) uploadPolicies(ctx context.Context, repo *git.Repo, fetched string) (_ string, err error) {
	// Unmerged code does not choose its own judge.
	if source := c.Source; !source.Local && source.Commit != "" {
		branch := "HEAD"
		if source.Branch != "" {
			branch = "refs/heads/" + strings.TrimPrefix(source.Branch, "refs/heads/")
		}
		if fetched, err = repo.FetchRev(ctx, branch); err != nil {
			return "", fmt.Errorf("getting the default branch for its policies: %w", err)
		}
	}
	set, err := discover.PoliciesAt(ctx, repo, fetched)
	if err != nil {
		return "", fmt.Errorf("reading the policies of %.12s: %w", fetched, err)
	} else if set.Empty() {
		return "", nil
	}
	c.log.Say("policy files at %.12s: %d", fetched, len(set.Files))
	content, err := json.Marshal(set)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:]), c.broker.Upload(ctx, job.ObjectPolicies, content)
}

// uploadUnmarked lets the review mask what only the job knows to be secret, should
// a policy quote it. It uploads nothing that the plan does not already hold in clear.
func (r *runner) uploadUnmarked(ctx context.Context, document []byte) error {
	held := slices.DeleteFunc(r.secrets.Forms(), func(secret string) bool {
		quoted, _ := json.Marshal(secret)
		return !bytes.Contains(document, quoted[1:len(quoted)-1])
	})
	if len(held) == 0 {
		return nil
	}
	return r.uploadJSON(ctx, job.ObjectUnmarked, held)
}
