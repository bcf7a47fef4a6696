package brokertest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit"
)

// AddWork offers a job on a commit of the files in dir.
func (b *Broker) AddWork(description job.Description, dir string) *Job {
	b.t.Helper()
	origin := testkit.NewRepo(b.t)
	origin.Git("--work-tree", dir, "add", "--all", "--force")
	origin.Git("commit", "-q", "--allow-empty", "-m", "Change")
	commit, ctx := origin.Git("rev-parse", "HEAD"), b.t.Context()
	repo, err := git.Open(ctx, origin.Dir)
	if err != nil {
		b.t.Fatal(err)
	}
	objects := map[job.Object][]byte{
		job.ObjectSource: packed(b.t, func(dir string) error { return repo.WriteHead(ctx, git.Head{Commit: commit, Branch: "main"}, dir) }),
		job.ObjectTree:   packed(b.t, func(dir string) error { return repo.WriteTree(ctx, commit, dir) }),
	}
	work := *description.Work
	work.Tree, description.Work = fmt.Sprintf("sha256:%x", sha256.Sum256(objects[job.ObjectTree])), &work
	return b.Add(description, objects)
}

// Planned returns the objects that a job on this one's saved plan may read.
func (j *Job) Planned() map[job.Object][]byte {
	objects := map[job.Object][]byte{}
	for _, name := range []job.Object{job.ObjectSource, job.ObjectTree, job.ObjectBundle, job.ObjectPlan} {
		objects[name] = j.Object(name)
	}
	return objects
}

func packed(t testing.TB, fill func(dir string) error) []byte {
	t.Helper()
	dir := t.TempDir()
	defer os.RemoveAll(dir)
	var packed bytes.Buffer
	err := fill(dir)
	if err == nil {
		err = archive.Tree.Pack(&packed, dir, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}
