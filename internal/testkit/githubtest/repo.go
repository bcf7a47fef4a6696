package githubtest

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Main is every repository's default branch.
const Main = "main"

const (
	heads    = "refs/heads/"
	noCommit = "0000000000000000000000000000000000000000"
)

// Repo is a private repository. The App is installed on it, and alice and bob may write to it.
type Repo struct {
	// Name is OWNER/NAME, URL the clone address and Dir the bare repository.
	Name, URL, Dir string

	s         *Server
	id        int64
	installed bool
	roles     map[string]string
	branches  map[string]string
	activity  []activity
	pulls     []*Pull
	checks    []*Check
}

type activity struct {
	id                              int64
	kind, ref, before, after, actor string
	at                              time.Time
}

// Check is a check run, or a commit status.
type Check struct {
	Name, Commit string
	// State is a run's conclusion or, without one, its status. For a commit status it is its state.
	State      string
	Title, URL string
	// Status is true for a commit status.
	Status bool

	id                                  int64
	progress, conclusion, external, sum string
}

// NewRepo makes a repository whose first commit has the files. With nil it has no commit.
func (s *Server) NewRepo(name string, files Files) *Repo {
	defer s.act()()
	r := &Repo{
		Name: name, URL: s.URL + "/" + name + ".git", Dir: filepath.Join(s.dir, strconv.FormatInt(s.nextID(), 10)+".git"),
		s: s, id: s.nextID(), installed: true, roles: map[string]string{"alice": "write", "bob": "write"}, branches: map[string]string{},
	}
	const config = "[core]\nbare = true\nfsync = none\n[gc]\nauto = 0\n[transfer]\nhideRefs = refs/scratch\n" +
		"[uploadpack]\nallowAnySHA1InWant = true\nallowFilter = true\n"
	if err := os.Mkdir(r.Dir, 0o700); err != nil {
		s.t.Fatal(err)
	}
	r.git("init", "--quiet", "--bare", "--template=", "--initial-branch="+Main)
	if err := os.WriteFile(filepath.Join(r.Dir, "config"), []byte(config), 0o600); err != nil {
		s.t.Fatal(err)
	}
	s.repos[strings.ToLower(name)] = r
	if files != nil {
		r.move("alice", Main, r.commit("alice", "", files), "")
	}
	return r
}

func (r *Repo) owner() string { return r.Name[:strings.Index(r.Name, "/")] }
func (r *Repo) name() string  { return r.Name[len(r.owner())+1:] }

// Rename renames or transfers the repository. Unlike GitHub, it leaves no redirect.
func (r *Repo) Rename(name string) {
	defer r.s.act()()
	delete(r.s.repos, strings.ToLower(r.Name))
	r.Name, r.URL, r.s.repos[strings.ToLower(name)] = name, r.s.URL+"/"+name+".git", r
}

// Uninstall takes the App off the repository.
func (r *Repo) Uninstall() {
	defer r.s.act()()
	r.installed = false
}

// SetRole gives a login the role read, triage, write, maintain or admin, or with "" none.
func (r *Repo) SetRole(login, role string) {
	defer r.s.act()()
	r.roles[login] = role
}

func (r *Repo) permission(login string) string {
	role := r.roles[login]
	return cmp.Or(map[string]string{"maintain": "write", "triage": "read"}[role], role, "none")
}

// Head returns a branch's commit, or "".
func (r *Repo) Head(branch string) string {
	defer r.s.lock()()
	return r.branches[branch]
}

// Push adds a commit to a branch and returns it. A new branch starts from Main.
func (r *Repo) Push(who, branch string, files Files) string {
	defer r.s.act()()
	return r.move(who, branch, r.commit(who, cmp.Or(r.branches[branch], r.branches[Main]), files), "")
}

// Commit makes a commit in an author's name that no branch has yet. An empty parent makes a root.
func (r *Repo) Commit(author, parent string, files Files) string {
	defer r.s.act()()
	return r.commit(author, parent, files)
}

// SetBranch pushes a commit to a branch, by force if need be.
func (r *Repo) SetBranch(who, branch, commit string) {
	defer r.s.act()()
	r.move(who, branch, commit, "")
}

// PushFrom pushes the HEAD of a working copy to a branch, by force if need be, and returns it.
func (r *Repo) PushFrom(who, branch, dir string) string {
	defer r.s.act()()
	r.git("fetch", "--quiet", "--", dir, "+HEAD:refs/scratch")
	return r.move(who, branch, r.resolve("refs/scratch"), "")
}

// Tag pushes an annotated tag.
func (r *Repo) Tag(who, name, commit string) {
	defer r.s.act()()
	id := r.pipeGit("object "+commit+"\ntype commit\ntag "+name+"\ntagger "+r.signature(who)+"\n\nRelease\n", "mktag")
	r.git("update-ref", "refs/tags/"+name, id)
	r.announce("push", who, object{
		"ref": "refs/tags/" + name, "before": noCommit, "after": id, "commits": []object{}, "pusher": object{"name": who},
		"created": true, "deleted": false, "forced": false,
	})
}

// move sets a branch, or with noCommit deletes it, and does all that follows.
func (r *Repo) move(who, branch, to, kind string) string {
	before := cmp.Or(r.branches[branch], noCommit)
	r.git("update-ref", heads+branch, to)
	r.branches[branch] = to
	switch {
	case to == noCommit:
		kind = "branch_deletion"
		delete(r.branches, branch)
	case before == noCommit:
		kind = "branch_creation"
	case kind == "" && r.isAncestor(before, to):
		kind = "push"
	case kind == "":
		kind = "force_push"
	}
	r.activity = append(r.activity, activity{id: r.s.nextID(), kind: kind, ref: heads + branch, before: before, after: to, actor: who, at: r.s.now()})
	r.announce("push", who, object{
		"ref": heads + branch, "before": before, "after": to, "commits": []object{}, "pusher": object{"name": who},
		"created": before == noCommit, "deleted": to == noCommit, "forced": kind == "force_push",
	})
	for _, p := range r.pulls {
		if p.open && !p.fork && p.Branch == branch && to != noCommit {
			p.synchronize(who, to)
		}
	}
	return to
}

// Checks returns a commit's check runs and statuses, oldest first.
func (r *Repo) Checks(commit string) []Check {
	defer r.s.lock()()
	var checks []Check
	for _, c := range r.checks {
		if c.Commit == commit {
			checks = append(checks, *c)
		}
	}
	return checks
}

// Check returns a commit's newest check run or status, which is zero if it has none.
func (r *Repo) Check(commit string) Check {
	checks := slices.Insert(r.Checks(commit), 0, Check{})
	return checks[len(checks)-1]
}

// Rerun presses the re-run button of a commit's newest check run.
func (r *Repo) Rerun(who, commit string) {
	check := r.Check(commit)
	if check.id == 0 || check.Status {
		r.s.t.Fatalf("githubtest: %s has no check run", commit)
	}
	defer r.s.act()()
	r.announce("check_run", who, object{"action": "rerequested", "check_run": r.checkJSON(&check)})
}
