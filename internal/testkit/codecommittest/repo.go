package codecommittest

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/google/uuid"
)

// Main is every repository's default branch.
const Main = "main"

const (
	heads   = "refs/heads/"
	scratch = "refs/scratch"
)

// Repo is a repository.
type Repo struct {
	// URL is the clone address, and Dir the bare repository.
	Name, ARN, URL, Dir string

	s        *Server
	id       string
	branches map[string]string
	rules    []Rule
}

// NewRepo makes a repository whose first commit has the files. With nil it has no commit.
func (s *Server) NewRepo(name string, files Files) *Repo {
	defer s.act()()
	r := &Repo{
		Name: name, ARN: "arn:aws:codecommit:" + s.Region + ":" + s.Account + ":" + name, URL: s.URL + gitPath + name, Dir: s.t.TempDir(),
		s: s, id: uuid.NewString(), branches: map[string]string{},
	}
	r.must("", "init", "--bare", "--template=", "-b", Main)
	config := "[core]\n\tbare = true\n\tfsync = none\n[gc]\n\tauto = 0\n[transfer]\n\thideRefs = " + scratch + "\n"
	if err := os.WriteFile(filepath.Join(r.Dir, "config"), []byte(config), 0o600); err != nil {
		s.t.Fatal(err)
	}
	if s.repos[name] = r; files != nil {
		r.set("alice", Main, r.write("alice", "", files))
	}
	return r
}

// Rule is an approval rule.
type Rule struct {
	Needed int
	// Pool has the ARNs that count, as patterns of path.Match. Empty means anyone.
	Pool []string
}

// Require puts a rule on pull requests that are opened from now on, as a template does.
func (r *Repo) Require(rule Rule) {
	defer r.s.lock()()
	r.rules = append(r.rules, rule)
}

// Head returns a branch's commit, or "".
func (r *Repo) Head(branch string) string {
	defer r.s.lock()()
	return r.branches[branch]
}

// Push adds a commit to a branch and returns it. A new branch starts from Main.
func (r *Repo) Push(who, branch string, files Files) string {
	defer r.s.act()()
	parent := cmp.Or(r.branches[branch], r.branches[Main])
	return r.set(who, branch, r.write(who, parent, files))
}

// Commit makes a commit that no branch has yet. An empty parent makes a root.
func (r *Repo) Commit(author, parent string, files Files) string {
	defer r.s.lock()()
	return r.write(author, parent, files)
}

// SetBranch pushes a commit to a branch, by force if need be. An empty one deletes the branch.
func (r *Repo) SetBranch(who, branch, commit string) {
	defer r.s.act()()
	r.set(who, branch, commit)
}

// PushFrom pushes the HEAD of a working copy to a branch, by force if need be, and returns it.
func (r *Repo) PushFrom(who, branch, dir string) string {
	defer r.s.act()()
	r.must("", "fetch", "--", dir, "+HEAD:"+scratch)
	return r.set(who, branch, r.must("", "rev-parse", scratch))
}

// Tag pushes a tag, and sends no event.
func (r *Repo) Tag(name, commit string) {
	defer r.s.act()()
	r.must("", "update-ref", "refs/tags/"+name, commit)
}

func (r *Repo) set(who, branch, commit string) string {
	change := referenceDetail{
		Event: "referenceUpdated", Repository: r.Name, RepositoryID: r.id, Caller: r.s.ARN(who),
		Type: "branch", Name: branch, FullName: heads + branch, Commit: commit, OldCommit: r.branches[branch],
	}
	if commit == "" {
		change.Event = "referenceDeleted"
		r.must("", "update-ref", "-d", heads+branch)
		delete(r.branches, branch)
	} else {
		r.must("", "update-ref", heads+branch, commit)
		r.branches[branch] = commit
	}
	if change.OldCommit == "" {
		change.Event = "referenceCreated"
	}
	r.announce("CodeCommit Repository State Change", change)
	for _, p := range r.s.pulls {
		if p.repo != r || !p.open || p.Branch != branch {
			continue
		}
		if commit == "" {
			p.close(who)
		} else if commit != p.head {
			p.revise(who, "pullRequestSourceBranchUpdated")
		}
	}
	return commit
}
