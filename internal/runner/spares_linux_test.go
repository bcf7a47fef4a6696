package runner

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit"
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
	// look says what a job of some kind finds before it runs a script, and returns the inode of a file that none touches.
	look := func(kind job.Kind, script string) (seen, inode string) {
		r.must(os.WriteFile(filepath.Join(r.scratch, "began"), nil, 0o600))
		r.work.Hooks = flow.Hooks{BeforeInit: scripts(`cd ../.. && stat -c %i:%w many/9/file >$SCRATCH/inode && cp -a . $SCRATCH/copy && (cd $SCRATCH/copy &&
			find . -name .git -prune -o ! -newer ../began -print && find . -name .git -prune -o -printf '%p %M %l\n' | sort &&
			git ls-files -z | xargs -0 -I @ sh -c 'test -d @ || cksum @') >$SCRATCH/seen && rm -r $SCRATCH/copy && git diff-index --quiet HEAD && ` + script)}
		r.run(r.offer(kind, r.work, map[job.Object][]byte{job.ObjectSource: checkout.Object(job.ObjectSource), job.ObjectTree: checkout.Object(job.Object(findings.Tree))}), job.Succeeded)
		return r.read(r.scratch, "seen"), r.read(r.scratch, "inode")
	}
	fresh, last := look(job.Plan, `cp -p many/2/file old && printf COMMITTED >many/2/file && touch -r old many/2/file && chmod 600 many/3/file && chmod 700 many/4 &&
		rm -r many/5 boot.ps1 id.txt link .gitattributes && ln -s 6 many/5 && mkdir -p new/empty && git init -q many/7`)
	for i, step := range []struct {
		kind   job.Kind
		script string
		spare  bool
	}{
		{job.Drift, "git config user.name changed", true},
		{job.Plan, `{ setsid sh -c 'touch $SCRATCH/left; while [ -d $SCRATCH ]; do sleep 0.2; done' >/dev/null 2>&1 & } && until [ -e $SCRATCH/left ]; do sleep 0.05; done`, false},
		{job.Plan, "true", false},
		{job.Preview, "true", false},
		{job.Preview, "true", true},
	} {
		seen, inode := look(step.kind, step.script)
		if r.equal(fmt.Sprint("the tree of job ", i), seen, fresh); (inode == last) != step.spare {
			r.Errorf("job %d had a spare: %t", i, !step.spare)
		}
		last = inode
	}
	if spares, _ := os.ReadDir(filepath.Join(r.opts.CacheDir, "clones")); len(spares) != 1 {
		r.Errorf("one job at a time left %d spares", len(spares))
	}
}
