package runner

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/stepform/stepform/internal/gitrepo"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/tarball"
	"github.com/stepform/stepform/internal/worktree"
)

// source has the digests of the two parts of a job's clone.
type source struct {
	Head string `json:"head,omitempty"`
	// Tree is empty for a source of format 1, whose one archive has the files themselves.
	Tree string `json:"tree,omitempty"`
}

// clone checks the commit out in the job's directory. It refuses a part that
// has another digest than want, and fills in the digest that want lacks.
func (r *runner) clone(ctx context.Context, dir string, want source) (_ source, err error) {
	root := filepath.Join(dir, bundleDir, treeDir)
	if want.Head, err = r.unpack(ctx, job.ObjectSource, want.Head, dir, root); err != nil || want.Tree == "" {
		return want, err
	}
	if _, err := r.unpack(ctx, job.ObjectTree, want.Tree, dir, root); err != nil {
		return want, err
	}
	return want, gitrepo.CheckOut(ctx, root)
}

// openSource opens a session on a fresh clone of the commit.
func (r *runner) openSource(ctx context.Context, dir string) (*session, error) {
	from, err := r.clone(ctx, dir, source{Tree: r.Work.Tree})
	if err != nil {
		return nil, err
	}
	s, err := r.openSession(dir)
	if err != nil {
		return nil, err
	}
	if s.source = from; s.Kind == job.Plan {
		s.checkedOut, err = worktree.Take(s.tree.Name(), s.staysBehind)
	}
	if err == nil {
		// Somebody's committed .terraform must not choose the backend or the modules.
		err = s.tree.RemoveAll(s.inStack(dataDir))
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("preparing the checkout: %w", err)
	}
	s.takeLiterals()
	return s, nil
}

// describeHead names the branch and the origin that a clone made by hand would have.
// A preview has the branch that it would land on, so that it plans what the deploy will.
func (r *runner) describeHead(ctx context.Context, repo *gitrepo.Repo, commit string) (head gitrepo.Head, err error) {
	head = gitrepo.Head{Commit: commit, Origin: repo.Origin(ctx)}
	head.Branch, err = repo.Branch(ctx)
	return head, err
}

// uploadHead stores the part of a clone that is the commit's own.
func (r *runner) uploadHead(ctx context.Context, repo *gitrepo.Repo, head gitrepo.Head, dir string, object job.Object) error {
	scratch := filepath.Join(dir, "head-"+string(object))
	if err := repo.WriteHead(ctx, head, scratch); err != nil {
		return err
	}
	_, err := r.uploadStream(ctx, dir, object, func(w io.Writer) error { return tarball.Pack(w, scratch, nil) })
	return err
}

// uploadTree stores the rest, unless another checkout has, and returns its digest.
func (r *runner) uploadTree(ctx context.Context, repo *gitrepo.Repo, commit, scratch string) (string, error) {
	if err := repo.WriteTree(ctx, commit, scratch); err != nil {
		return "", err
	}
	file := scratch + ".tar.gz"
	sum, err := writeDigested(file, func(w io.Writer) error { return tarball.Pack(w, scratch, nil) })
	if err != nil {
		return "", err
	}
	return sum, r.broker.UploadTree(ctx, sum, file)
}
