package pipelinetest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// Stack describes a stack with a backend of its own. Its fingerprint is version.
func Stack(name, version string, after ...string) stack.Stack {
	return stack.Stack{Name: name, Dir: name, Fingerprint: version, After: after, State: stack.State{Backend: "s3", Key: "s3:" + name}}
}

// Kept describes a stack whose state Stepform keeps, and which reads the states of those before it.
func Kept(name, version string, after ...string) stack.Stack {
	s := Stack(name, version, after...)
	s.State = stack.State{Kept: true, LocalPath: name + "/terraform.tfstate"}
	for _, upstream := range after {
		s.Reads = append(s.Reads, stack.Read{Stack: upstream, Path: upstream + "/terraform.tfstate"})
	}
	return s
}

// repository stands for every repository of the deployment.
type repository struct {
	commits map[string]job.Findings
	// refs has the default branch as "".
	refs map[string]string
	// history lists the default branch's commits, and changes has what Land said of them.
	history []string
	changes map[string]run.Change
}

func newRepository() repository {
	return repository{commits: map[string]job.Findings{}, refs: map[string]string{}, changes: map[string]run.Change{}}
}

// Commit moves the default branch to a new commit that has just these stacks.
func (r *Rig) Commit(stacks ...stack.Stack) string { return r.Branch("", stacks...) }

// Land is Commit for a change that the forge knows of, such as a merged pull request.
func (r *Rig) Land(change run.Change, stacks ...stack.Stack) string {
	commit := r.Commit(stacks...)
	r.with(func() { r.changes[commit] = change })
	return commit
}

func (r *Rig) landed(_ context.Context, _, from, to string) (changes []run.Change, _ error) {
	r.with(func() {
		for i := slices.Index(r.history, from) + 1; i <= slices.Index(r.history, to); i++ {
			if change, known := r.changes[r.history[i]]; known {
				changes = append(changes, change)
			}
		}
	})
	return changes, nil
}

// Branch is Commit for another branch or ref.
func (r *Rig) Branch(ref string, stacks ...stack.Stack) string {
	return r.CommitFindings(ref, job.Findings{Catalog: stack.Catalog{Stacks: stacks}, Subject: "Change"})
}

// CommitFindings is Branch with all that a checkout will report. It makes up
// the commit's id unless the catalog has one.
func (r *Rig) CommitFindings(ref string, findings job.Findings) string {
	catalog := &findings.Catalog
	catalog.Stacks = slices.SortedFunc(slices.Values(catalog.Stacks), func(a, b stack.Stack) int { return cmp.Compare(a.Name, b.Name) })
	r.with(func() {
		catalog.Commit = cmp.Or(catalog.Commit, fmt.Sprintf("%.20x", sha256.Sum256(fmt.Append(nil, len(r.commits)))))
		r.commits[catalog.Commit], r.refs[ref] = findings, catalog.Commit
		if ref == "" {
			r.history = append(r.history, catalog.Commit)
		}
	})
	return catalog.Commit
}

func (r *repository) resolve(rev string) (job.Findings, error) {
	if rev == "main" || rev == "HEAD" {
		rev = ""
	}
	findings, ok := r.commits[cmp.Or(r.refs[rev], rev)]
	if !ok {
		return findings, fmt.Errorf("unknown revision %q", rev)
	}
	return findings, nil
}

// survey is what a checkout finds now. A base stands for the merge base with it,
// and a pull request's head for its merge into the default branch.
func (r *repository) survey(source job.Source) (job.Findings, error) {
	findings, err := r.resolve(cmp.Or(source.Merge, source.Commit))
	if source.Merge != "" {
		findings.Base, source.Base = r.refs[""], "main"
	}
	if err != nil || source.Base == "" || findings.Changes != nil {
		return findings, err
	}
	base, err := r.resolve(source.Base)
	before := map[string]string{}
	for _, s := range base.Catalog.Stacks {
		if before[s.Name] = s.Fingerprint; findings.Catalog.Gone(s.Name, s.Dir) {
			findings.Changes = append(findings.Changes, stack.Change{Name: s.Name, Kind: stack.Removed})
			findings.Former, findings.FormerCommit = append(findings.Former, s), base.Catalog.Commit
		}
	}
	for _, s := range findings.Catalog.Stacks {
		if was, existed := before[s.Name]; !existed {
			findings.Changes = append(findings.Changes, stack.Change{Name: s.Name, Kind: stack.Added, After: s.After})
		} else if was != s.Fingerprint {
			findings.Changes = append(findings.Changes, stack.Change{Name: s.Name, Kind: stack.Modified, After: s.After})
		}
	}
	return findings, err
}
