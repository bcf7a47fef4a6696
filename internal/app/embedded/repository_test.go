package embedded

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/testkit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openHost(t *testing.T, dir string) *Host {
	t.Helper()
	h, err := Open(Options{Dir: dir, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, h.Close()) })
	return h
}

// desk is someone's disk, with a working copy that has had a run.
type desk struct {
	*testkit.Repo
	t    *testing.T
	host *Host
}

func (d desk) target(dir string) Target {
	d.t.Helper()
	repo, err := git.Open(d.t.Context(), dir)
	must(d.t, err)
	target, err := d.host.Repository(d.t.Context(), repo)
	must(d.t, err)
	return target
}

func (d desk) beside(name string) string { return filepath.Join(filepath.Dir(d.Dir), name) }

func (d desk) clone(name string) string {
	d.Git("clone", "-q", d.Dir, d.beside(name))
	return d.beside(name)
}

func (d desk) move() string {
	must(d.t, os.Rename(d.Dir, d.beside("moved")))
	return d.beside("moved")
}

// startAfresh makes another project at the working copy's path.
func (d desk) startAfresh() string {
	must(d.t, os.RemoveAll(d.Dir))
	must(d.t, os.Mkdir(d.Dir, 0o755))
	d.Git("init", "-q", "-b", "main")
	d.Commit(map[string]string{"main.tf": "# another project"})
	return d.Dir
}

func TestWhichWorkingCopiesShareTheirState(t *testing.T) {
	const origin = "git@git.example.com:acme/infra.git"
	for name, c := range map[string]struct {
		origin string
		then   func(desk) string
		same   bool
	}{
		"many commits later": {"", func(d desk) string {
			for range 10 {
				d.Commit(nil)
				d.target(d.Dir)
			}
			return d.Dir
		}, true},
		"an amended first commit": {"", func(d desk) string { d.Git("commit", "-q", "--amend", "-m", "Other words"); return d.Dir }, true},
		"given an origin":         {"", func(d desk) string { d.Git("remote", "add", "origin", origin); return d.Dir }, true},
		"through a symlink": {"", func(d desk) string {
			must(d.t, os.Symlink(d.Dir, d.beside("link")))
			return d.beside("link")
		}, true},
		"a worktree": {"", func(d desk) string { d.Git("worktree", "add", "-q", d.beside("tree")); return d.beside("tree") }, true},
		"a clone":    {"", func(d desk) string { return d.clone("clone") }, true},
		"a clone of its remote, spelled otherwise": {origin, func(d desk) string {
			d.Git("-C", d.clone("clone"), "remote", "set-url", "origin", "https://ann:token@Git.Example.com/acme/infra/")
			return d.beside("clone")
		}, true},
		"moved":               {"", desk.move, true},
		"moved after a clone": {"", func(d desk) string { d.target(d.clone("clone")); return d.move() }, true},
		"moved, and its place taken": {"", func(d desk) string {
			defer func() { d.target(d.startAfresh()) }()
			return d.move()
		}, true},
		"moved there and back": {"", func(d desk) string {
			d.target(d.move())
			must(d.t, os.Rename(d.beside("moved"), d.Dir))
			return d.Dir
		}, true},
		"another project at its path": {"", desk.startAfresh, false},
		"a copy as a new project": {"", func(d desk) string {
			must(d.t, os.CopyFS(d.beside("copy"), os.DirFS(d.Dir)))
			return d.beside("copy")
		}, false},
		"a copy, after it moved there and back": {"", func(d desk) string {
			d.target(d.move())
			must(d.t, os.Rename(d.beside("moved"), d.Dir))
			d.target(d.Dir)
			must(d.t, os.CopyFS(d.beside("copy"), os.DirFS(d.Dir)))
			return d.beside("copy")
		}, false},
		"a fork with its own remote": {origin, func(d desk) string {
			d.Git("-C", d.clone("fork"), "remote", "set-url", "origin", "git@git.example.com:other/infra.git")
			return d.beside("fork")
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := desk{Repo: testkit.NewRepo(t, "équipe infra"), t: t, host: openHost(t, t.TempDir())}
			d.Commit(map[string]string{"main.tf": "# this project"})
			if c.origin != "" {
				d.Git("remote", "add", "origin", c.origin)
			}
			first := d.target(d.Dir)
			dir := c.then(d)
			second := d.target(dir)
			if same := second.Name == first.Name; same != c.same || second.Dir == "" {
				t.Errorf("%+v, and then %+v", first, second)
			}
			if again := d.target(dir); again != second {
				t.Errorf("%+v, and the next time %+v", second, again)
			}
		})
	}
}

func TestAWorkingCopyOfAServedRepositoryBelongsToTheDeployment(t *testing.T) {
	t.Parallel()
	d := desk{Repo: testkit.NewRepo(t, "infra"), t: t, host: openHost(t, t.TempDir())}
	d.Commit(nil)
	d.host.wired().access.Config = &deployment.Config{Repositories: []deployment.Repository{{Name: "served", URL: d.Dir}}}
	for _, dir := range []string{d.Dir, d.clone("clone")} {
		if got := d.target(dir); got != (Target{Name: "served"}) {
			t.Errorf("%s is %+v", dir, got)
		}
	}
	if got := d.target(d.move()); !strings.HasPrefix(got.Name, "moved~") {
		t.Errorf("another working copy is %+v", got)
	}
}

func TestTheDataDirectoryIsPrivateAndNeverCommitted(t *testing.T) {
	t.Parallel()
	repo := testkit.NewRepo(t)
	openHost(t, filepath.Join(repo.Dir, "data"))
	info, err := os.Stat(filepath.Join(repo.Dir, "data"))
	must(t, err)
	if status := repo.Git("status", "--short"); status != "" || info.Mode().Perm() != 0o700 {
		t.Errorf("git sees %q, and the mode is %v", status, info.Mode())
	}
}
