package runner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
)

// checkoutJob is a job that reads a repository, and runs no engine.
type checkoutJob struct{ *claimedJob }

// checkout reads a commit's stacks and uploads a clone of it. It runs nothing from the repository.
func (c checkoutJob) checkout(ctx context.Context, dir string, _ *job.Result) error {
	c.secrets.Add(c.Source.Token)
	repo, head, err := c.open(ctx, filepath.Join(dir, "git"))
	if err != nil {
		return err
	}
	policies, err := c.uploadPolicies(ctx, repo, head)
	if err != nil {
		return err
	}
	workingCopy := ""
	if c.Source.Local && !repo.Bare() {
		workingCopy = repo.Root()
	}
	opened := repo
	if repo, head, err = c.uploaded(ctx, repo, head, dir); err != nil {
		return err
	}
	base := c.Source.Base
	if c.Source.Merge != "" {
		base = head
		if head, err = c.merge(ctx, repo, base); err != nil {
			return err
		}
	}
	// This refuses a path that Git would not check out, and a fetched repository remembers the answer.
	if !c.Source.Local {
		if _, err := repo.Tree(ctx, head); err != nil {
			return err
		}
	}
	writers, err := c.writers(ctx, repo, base, head)
	if err != nil {
		return fmt.Errorf("reading who wrote the change: %w", err)
	}
	var findings job.Findings
	var subject, author, tree string
	var cloned git.Head
	parts, all := errgroup.WithContext(ctx)
	parts.Go(func() (err error) {
		if findings, err = c.survey(all, repo, base, head, workingCopy); err != nil {
			return err
		}
		if findings.Strays, err = strays(all, repo, findings.Catalog, workingCopy, c.Source.Stateful); err != nil {
			return fmt.Errorf("looking for state files: %w", err)
		}
		findings.Uncommitted = findings.Catalog.Uncommitted
		return nil
	})
	parts.Go(func() (err error) {
		if subject, author, err = repo.Describe(all, head); err != nil {
			return err
		}
		if cloned, err = c.describeHead(all, opened, head); err != nil {
			return err
		}
		return c.uploadHead(all, repo, cloned, dir, job.ObjectSource)
	})
	parts.Go(func() (err error) {
		tree, err = c.uploadTree(all, repo, head, filepath.Join(dir, "tree"))
		return err
	})
	if err := parts.Wait(); err != nil {
		return err
	}
	findings.Policies, findings.Subject, findings.Author, findings.Tree = policies, subject, author, tree
	findings.Writers = writers
	c.log.Say("stacks at %.12s: %d", head, len(findings.Catalog.Stacks))

	if findings.FormerCommit != "" {
		cloned.Commit = findings.FormerCommit
		if err := c.uploadHead(ctx, repo, cloned, dir, job.ObjectFormerSource); err != nil {
			return err
		}
		if findings.FormerTree, err = c.uploadTree(ctx, repo, cloned.Commit, filepath.Join(dir, "former-tree")); err != nil {
			return err
		}
	}
	return c.broker.UploadJSON(ctx, job.ObjectFindings, findings)
}

func (c checkoutJob) open(ctx context.Context, dir string) (*git.Repo, string, error) {
	source := c.Source
	if !source.Local {
		return git.Fetch(ctx, dir, git.Remote{
			URL: source.URL, Branch: source.Branch, Commit: source.Commit, Also: cmp.Or(source.Merge, lo.FirstOrEmpty(source.Since)),
			Username: source.Username, Token: source.Token,
		})
	}
	repo, err := git.Open(ctx, source.URL)
	if err != nil {
		return nil, "", err
	}
	head, err := repo.Resolve(ctx, cmp.Or(source.Commit, source.Branch, "HEAD"))
	return repo, head, err
}

// survey finds the stacks at head, and the changes that the source asks for.
func (c checkoutJob) survey(ctx context.Context, repo *git.Repo, base, head, workingCopy string) (job.Findings, error) {
	outside := c.outside()
	if outside.WorkingCopy.Dir = workingCopy; workingCopy != "" && c.Source.Uploader == "" {
		outside.WorkingCopy.Head, _ = repo.Resolve(ctx, "HEAD") // A new branch may have no commit.
	}
	if base != "" {
		base, err := repo.FetchRev(ctx, base)
		if err != nil {
			return job.Findings{}, err
		}
		compared, err := outside.Affected(ctx, repo, base, head)
		if err != nil {
			return job.Findings{}, err
		}
		findings := job.Findings{Catalog: compared.Head, Base: base, Changes: compared.Changes}
		for _, former := range compared.Base.Stacks {
			if slices.ContainsFunc(compared.Changes, func(change stack.Change) bool { return change.Kind == stack.Removed && change.Name == former.Name }) {
				findings.Former, findings.FormerCommit = append(findings.Former, former), compared.Base.Commit
			}
		}
		return findings, nil
	}
	catalog, err := outside.Stacks(ctx, repo, head)
	return job.Findings{Catalog: catalog}, err
}

// describeHead names the branch and the origin that a clone made by hand would have.
// A preview has the branch that it would land on, so that it plans what the deploy will.
func (c checkoutJob) describeHead(ctx context.Context, repo *git.Repo, commit string) (head git.Head, err error) {
	head = git.Head{Commit: commit, Origin: repo.Origin(ctx)}
	head.Branch, err = repo.Branch(ctx)
	return head, err
}

// uploadHead stores the part of a clone that is the commit's own.
func (c checkoutJob) uploadHead(ctx context.Context, repo *git.Repo, head git.Head, dir string, object job.Object) error {
	scratch := filepath.Join(dir, "head-"+string(object))
	if err := repo.WriteHead(ctx, head, scratch); err != nil {
		return err
	}
	_, err := c.broker.UploadStream(ctx, dir, object, func(w io.Writer) error { return archive.Tree.Pack(w, scratch, nil) })
	return err
}

// uploadTree stores the rest, unless another checkout has, and returns its digest.
func (c checkoutJob) uploadTree(ctx context.Context, repo *git.Repo, commit, scratch string) (string, error) {
	if err := repo.WriteTree(ctx, commit, scratch); err != nil {
		return "", err
	}
	file := scratch + ".tar.gz"
	sum, err := writeDigested(file, func(w io.Writer) error { return archive.Tree.Pack(w, scratch, nil) })
	if err != nil {
		return "", err
	}
	return sum, c.broker.UploadTree(ctx, sum, file)
}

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

// uploaded puts a commit of the uploaded working tree, if there is one, in place
// of head. That commit exists only in the job's directory.
func (c checkoutJob) uploaded(ctx context.Context, repo *git.Repo, head, dir string) (_ *git.Repo, _ string, err error) {
	source := c.Source
	if source.Uploader == "" {
		return repo, head, nil
	}
	parent := head
	if source.Base != "" {
		if parent, err = repo.FetchRev(ctx, source.Base); errors.Is(err, git.ErrUnknownRevision) {
			c.log.Say("%.12s has not been pushed, so the working tree is compared with the branch's head", source.Base)
			parent = head
		} else if err != nil {
			return nil, "", err
		}
		source.Base = parent
	}
	if source.Local {
		if repo, err = repo.Borrow(ctx, filepath.Join(dir, "git")); err != nil {
			return nil, "", err
		}
	}
	archive, _, err := c.broker.Open(ctx, job.ObjectUpload, "", dir)
	if err != nil {
		return nil, "", err
	}
	defer archive.Close()
	head, err = repo.Import(ctx, git.Upload{
		Archive: io.LimitReader(archive, job.MaxUpload), MaxBytes: job.MaxUploadUnpacked, MaxFiles: job.MaxUploadFiles,
		Parent: parent, Author: source.Uploader, Subject: "Working tree of " + source.Uploader,
	})
	if err != nil {
		return nil, "", fmt.Errorf("the uploaded working tree cannot be read: %w", err)
	}
	return repo, head, nil
}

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
