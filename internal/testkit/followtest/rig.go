// Package followtest connects pipelinetest's deployment to a forge in memory.
// Tasks are done only within Settle, so a test decides what races with what.
package followtest

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/report"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// The repository and its accounts. Author is pipelinetest.Cy, and Stranger has no write access.
const (
	Repository = "acme/infra"
	Author     = "github:cy"
	Maintainer = "github:max"
	Stranger   = "github:stranger"
)

// Rig is a deployment of one GitHub repository.
type Rig struct {
	*pipelinetest.Rig
	Forge    *Forge
	Follower *follow.Follower
	// Lose keeps events from being sent.
	Lose bool

	t     testing.TB
	tasks map[outbox.Kind]outbox.Handler
	trees map[string]Tree
	edits map[string]Tree
}

// Tree maps stacks' names to their versions. "app<network" comes after network.
type Tree map[string]string

// New connects a repository whose branch has a, b and c at v1, and c comes
// after a. Keys are more of the repository's settings, as "drafts: true".
func New(t testing.TB, keys ...string) *Rig {
	t.Helper()
	yaml := strings.NewReplacer(
		"name: infra, provider: git, url: /srv/git/infra, branch: main", strings.Join(append(keys, "name: acme/infra, provider: github, token: 'env:T'"), ", "),
		"{email: cy@example.com}", "{email: cy@example.com, github: cy}",
	).Replace(pipelinetest.Deployment)
	r := &Rig{Rig: pipelinetest.New(t, yaml), t: t, trees: map[string]Tree{}, edits: map[string]Tree{}, Forge: &Forge{
		Pulls: map[string]*forge.Pull{}, Threads: map[string][]forge.Comment{}, Labels: map[string][]string{},
		Checks: map[string]forge.Check{}, Landings: map[string]forge.Landing{},
	}}
	r.Follower = &follow.Follower{DB: r.DB, Access: r.Access, Control: r.Control, Remote: func(deployment.Repository) forge.Remote { return r.Forge }}
	r.Steps.Landed, r.tasks = r.Follower.Landed, r.Follower.Tasks()
	url := func(context.Context) (string, error) { return "https://stepform.example.com", nil }
	r.tasks[outbox.Show] = (&report.Reporter{Follower: r.Follower, URL: url}).Show
	r.Push(Tree{"a": "v1", "b": "v1", "c<a": "v1"})
	for _, name := range []string{"a", "b", "c"} {
		r.SetWorld(name, "v1")
	}
	r.Settle()
	return r
}

func (r *Rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// Settle does tasks until they and the pipeline have nothing left that is due within a second.
func (r *Rig) Settle() {
	r.t.Helper()
	for calm := 0; calm < 2; calm++ {
		r.Quiet()
		runs := len(r.Jobs(""))
		next, err := r.DB.Outbox.Work(r.t.Context(), r.tasks)
		r.must(err)
		if wait := next.Sub(r.Now()); !next.IsZero() && wait <= time.Second {
			r.Advance(max(wait, 0))
			calm = -1
		} else if !r.IsQuiet() || runs != len(r.Jobs("")) {
			calm = -1
		}
	}
}

// After lets time pass, with its polls, and settles.
func (r *Rig) After(d time.Duration) {
	r.t.Helper()
	r.Advance(d)
	r.must(r.Follower.Tick(r.t.Context()))
	r.Settle()
}

// Send delivers an event, unless events are being lost.
func (r *Rig) Send(event forge.Event) {
	r.t.Helper()
	if event.Repository = Repository; !r.Lose {
		r.must(r.Follower.Take(r.t.Context(), event))
	}
}

// tick gives each of the forge's happenings a second of its own.
func (r *Rig) tick() time.Time {
	r.Advance(time.Second)
	return r.Now().Truncate(time.Second)
}

func (r *Rig) onBranch(edit Tree) (tree Tree, stacks []stack.Stack) {
	tree = Tree{}
	for _, from := range []Tree{r.trees[r.Forge.Tip], edit} {
		for name, version := range from {
			tree[name] = version
		}
	}
	for name, version := range tree {
		names := strings.Split(name, "<")
		stacks = append(stacks, pipelinetest.Stack(names[0], version, names[1:]...))
	}
	return tree, stacks
}

// Push commits an edit straight to the branch.
func (r *Rig) Push(edit Tree) string {
	return r.land(edit, forge.Landing{Authors: []string{Maintainer}})
}

// Rewind forces the branch back to an earlier commit.
func (r *Rig) Rewind(commit string) {
	r.Forge.Tip = commit
	_, stacks := r.onBranch(nil)
	r.CommitFindings("", job.Findings{Catalog: stack.Catalog{Commit: commit, Stacks: stacks}})
	r.Send(forge.Event{Kind: forge.Pushed, Branch: "main", Head: commit})
}

func (r *Rig) land(edit Tree, landing forge.Landing) string {
	tree, stacks := r.onBranch(edit)
	commit := r.Commit(stacks...)
	r.trees[commit], r.Forge.Tip, r.Forge.Landings[commit] = tree, commit, landing
	r.Forge.History = append(r.Forge.History, commit)
	for _, pull := range r.Forge.Pulls {
		r.Revision(pull.Head, r.edits[pull.Head])
	}
	r.Send(forge.Event{Kind: forge.Pushed, Branch: "main", Head: commit})
	return commit
}

// Revision makes a commit, or makes the given one again, whose checkout finds an edit merged into the branch.
func (r *Rig) Revision(commit string, edit Tree) string {
	_, stacks := r.onBranch(edit)
	commit = r.CommitFindings("pull", job.Findings{Catalog: stack.Catalog{Commit: commit, Stacks: stacks}})
	r.edits[commit] = edit
	return commit
}

// Open opens a pull request by Author, after any changes to it, and returns its number.
func (r *Rig) Open(edit Tree, changes ...func(*forge.Pull)) string {
	number := strconv.Itoa(len(r.Forge.Pulls) + 1)
	r.Forge.Pulls[number] = &forge.Pull{Number: number, Author: Author, State: forge.Open, Branch: "main", Head: r.Revision("", edit)}
	r.Change(number, changes...)
	return number
}

// Change changes a pull request, and sends its event.
func (r *Rig) Change(number string, changes ...func(*forge.Pull)) {
	pull := r.Forge.Pulls[number]
	for _, change := range changes {
		change(pull)
	}
	pull.Updated = r.tick()
	r.Send(forge.Event{Kind: forge.PullChanged, Number: number, Head: pull.Head, At: pull.Updated})
}

// Update replaces a pull request's head, and returns it.
func (r *Rig) Update(number string, edit Tree) string {
	r.Change(number, func(p *forge.Pull) { p.Head = r.Revision("", edit) })
	return r.Forge.Pulls[number].Head
}

// Merge merges a pull request that these accounts have approved.
func (r *Rig) Merge(number string, approvers ...string) string {
	r.Change(number, func(p *forge.Pull) { p.State = forge.Merged })
	pull := *r.Forge.Pulls[number]
	return r.land(r.edits[pull.Head], forge.Landing{Pull: &pull, Approvers: approvers})
}

// Say comments on a pull request, and returns the event that it has sent.
func (r *Rig) Say(number, author, body string) forge.Event {
	comment := r.Forge.add(number, forge.Comment{Author: author, Body: body, Created: r.tick()})
	r.Forge.Pulls[number].Updated = comment.Created
	event := forge.Event{Kind: forge.Commanded, Number: number, Comment: &comment}
	r.Send(event)
	return event
}

// Runs lists the runs of a kind, oldest first.
func (r *Rig) Runs(kind run.Kind) []run.Run {
	r.t.Helper()
	runs, err := r.Control.Runs(r.t.Context(), control.Filter{Kind: kind})
	r.must(err)
	slices.Reverse(runs)
	return runs
}

// Last settles, requires that there are so many runs of a kind, and returns the last.
func (r *Rig) Last(kind run.Kind, count int) (last run.Run) {
	r.t.Helper()
	r.Settle()
	runs := r.Runs(kind)
	if len(runs) != count {
		r.t.Fatalf("there are %d %s runs, want %d\n%s", len(runs), kind, count, r.Describe())
	} else if count > 0 {
		last = runs[count-1]
	}
	return last
}

// Comment settles, and requires one comment from Stepform, which has each of the parts.
func (r *Rig) Comment(number string, parts ...string) string {
	r.t.Helper()
	r.Settle()
	mine := slices.DeleteFunc(slices.Clone(r.Forge.Threads[number]), func(c forge.Comment) bool { return !c.Mine })
	if len(mine) != 1 {
		r.t.Fatalf("there are %d comments, want one: %v\n%s", len(mine), mine, r.Describe())
	}
	for _, part := range parts {
		if !strings.Contains(mine[0].Body, part) {
			r.t.Fatalf("the comment lacks %q:\n%s\n%s", part, mine[0].Body, r.Describe())
		}
	}
	return mine[0].Body
}

// Check settles, and requires the verdict on a pull request's head, or on a commit.
func (r *Rig) Check(of string, want forge.Verdict) {
	r.t.Helper()
	r.Settle()
	if pull := r.Forge.Pulls[of]; pull != nil {
		of = pull.Head
	}
	if got := r.Forge.Checks[of]; got.Verdict != want {
		r.t.Fatalf("the check is %+v, want %q\n%s", got, want, r.Describe())
	}
}
