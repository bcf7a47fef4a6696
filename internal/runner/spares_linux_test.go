package runner

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

func TestASpareCloneIsAsGoodAsAFreshOne(t *testing.T) {
	r := oneEngine(t)
	repo := testkit.NewRepo(t)
	files := map[string]string{".gitattributes": "*.ps1 text eol=crlf\nid.txt ident\n", "boot.ps1": "a\nb\n", "id.txt": "$Id$\n", "envs/app/main.tf": aStack}
	for i := range fewPaths {
		files[fmt.Sprint("many/", i, "/file")] = "committed"
	}
	r.must(os.Symlink("many/1", filepath.Join(repo.Dir, "link")))
	repo.Commit(files)
	checkout, findings := r.checkout(job.Source{URL: repo.Dir}, job.Succeeded)
	r.work.Tree = findings.Tree
	objects := map[job.Object][]byte{job.ObjectSource: checkout.Object(job.ObjectSource), job.ObjectTree: checkout.Object(job.Object(findings.Tree))}
	hooks := func(script string) flow.Hooks {
		return flow.Hooks{BeforeInit: scripts(`cd ../.. && stat -c %i:%w many/9/file >$SCRATCH/inode && (find . -name .git -prune -o -printf '%p %M %l\n' | sort &&
			find . -name .git -prune -o -type f -print | sort | xargs cksum && ls .git) >$SCRATCH/seen && git diff-index --quiet HEAD && ` + script)}
	}
	// look says what a job finds before it runs a script, and the inode of a file that none touches.
	var planned *brokertest.Job
	look := func(run, script string) (seen, inode string) {
		work := r.work
		work.Hooks = hooks(script)
		planned = r.run(r.Add(job.Description{Kind: job.Plan, Run: run, Repository: "infra", Work: &work}, objects), job.Succeeded)
		return r.read(r.scratch, "seen"), r.read(r.scratch, "inode")
	}
	fresh, last := look("run-0", `cp -p many/2/file old && printf COMMITTED >many/2/file && touch -r old many/2/file && chmod 600 many/3/file && chmod 700 many/4 &&
		rm -r many/5 boot.ps1 id.txt link .gitattributes && ln -s 6 many/5 && mkdir -p new/empty && git init -q many/7`)
	for i, step := range []struct {
		run, script string
		spare       bool
	}{
		{"run-0", "sleep 2", true},
		{"run-0", "touch many/8/new", true},
		{"run-0", "git config user.name changed", true},
		{"run-0", `{ setsid sh -c 'touch $SCRATCH/left; while [ -d $SCRATCH ]; do sleep 0.2; done' >/dev/null 2>&1 & } && until [ -e $SCRATCH/left ]; do sleep 0.05; done`, false},
		{"run-0", "true", false},
		{"run-1", "true", false},
		{"run-1", "true", true},
	} {
		seen, inode := look(step.run, step.script)
		if r.equal(fmt.Sprint("the tree of job ", i), seen, fresh); (inode == last) != step.spare {
			r.Errorf("job %d had a spare: %t", i, !step.spare)
		}
		last = inode
	}
	r.must(os.WriteFile(filepath.Join(r.scratch, "began"), nil, 0o600))
	r.work.Hooks = hooks(`test -z "$(find . -name .git -prune -o ! -type d ! -newer $SCRATCH/began -print)"`)
	r.run(r.addApply(planned), job.Succeeded)
	r.equal("the apply's clone", r.read(r.scratch, "inode"), last)
	if spares, _ := os.ReadDir(filepath.Join(r.opts.CacheDir, "clones")); len(spares) != 1 {
		r.Errorf("one job at a time left %d spares", len(spares))
	}
}
