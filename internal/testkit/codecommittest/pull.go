package codecommittest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
)

// Proposal describes a pull request to open.
type Proposal struct {
	// Author defaults to alice, and Base to Main.
	Author, Title, Base string
	// Branch is made from Base unless it exists. It has a made-up name by default.
	Branch string
	// Files are committed to Branch first, unless they are nil.
	Files Files
}

// Pull is a pull request. An account's repositories share one series of numbers.
type Pull struct {
	// Branch is its source.
	Number, Branch string

	repo                            *Repo
	author, title, target           string
	head, base, mergeBase, revision string
	open                            bool
	created, active                 time.Time
	merge                           mergeJSON
	rules                           []Rule
	// approvals has ARNs by revision.
	approvals map[string][]string
	history   []eventJSON
	comments  []*Comment
}

// Comment is a comment on a pull request.
type Comment struct {
	// Author is an ARN.
	ID, Author, Body string
	// Edits counts its updates.
	Edits int

	before, after, token string
	created, modified    time.Time
	deleted              bool
}

// Method is a way to merge.
type Method string

// The methods.
const (
	FastForward Method = "FAST_FORWARD_MERGE"
	Squash      Method = "SQUASH_MERGE"
	ThreeWay    Method = "THREE_WAY_MERGE"
)

// Open opens a pull request.
func (r *Repo) Open(proposal Proposal) *Pull {
	defer r.s.act()()
	number, who := strconv.Itoa(len(r.s.pulls)+1), r.s.ARN(proposal.Author)
	p := &Pull{
		Number: number, Branch: cmp.Or(proposal.Branch, "change-"+number), repo: r, author: who, title: cmp.Or(proposal.Title, "Change "+number),
		target: cmp.Or(proposal.Base, Main), open: true, created: r.s.now(), rules: slices.Clone(r.rules), approvals: map[string][]string{},
	}
	if proposal.Files != nil || r.branches[p.Branch] == "" {
		r.set(who, p.Branch, r.write(who, cmp.Or(r.branches[p.Branch], r.branches[p.target]), proposal.Files))
	}
	r.s.pulls = append(r.s.pulls, p)
	p.revise(who, "pullRequestCreated")
	return p
}

// revise makes a revision, which has no approvals, of the branches as they are.
func (p *Pull) revise(who, event string) {
	r := p.repo
	p.head, p.base = r.branches[p.Branch], r.branches[p.target]
	p.mergeBase, _ = r.run("", "merge-base", p.head, p.base)
	p.revision = fmt.Sprintf("%x", sha256.Sum256([]byte(uuid.NewString())))
	if event == "pullRequestCreated" {
		p.record(who, eventJSON{Type: "PULL_REQUEST_CREATED", Created: &commitsJSON{Repository: r.Name, Source: p.head, Destination: p.base, MergeBase: p.mergeBase}})
	} else {
		p.record(who, eventJSON{Type: "PULL_REQUEST_SOURCE_REFERENCE_UPDATED", Updated: &commitsJSON{Repository: r.Name, After: p.head, Before: p.base, MergeBase: p.mergeBase}})
	}
	p.announce(who, event, "")
}

func (p *Pull) record(who string, e eventJSON) {
	p.active = p.repo.s.now()
	e.Number, e.Actor, e.Date = p.Number, p.repo.s.ARN(who), seconds(p.active)
	p.history = append(p.history, e)
}

// Head returns its last commit.
func (p *Pull) Head() string {
	defer p.repo.s.lock()()
	return p.head
}

// Push adds a commit and returns it.
func (p *Pull) Push(who string, files Files) string { return p.repo.Push(who, p.Branch, files) }

// ForcePush replaces its commits with one on top of the destination.
func (p *Pull) ForcePush(who string, files Files) string {
	defer p.repo.s.act()()
	return p.repo.set(who, p.Branch, p.repo.write(who, p.repo.branches[p.target], files))
}

// UpdateBranch merges the destination into it.
func (p *Pull) UpdateBranch(who string) string {
	defer p.repo.s.act()()
	return p.repo.set(who, p.Branch, p.repo.merged(who, p.head, p.repo.branches[p.target], false))
}

// Close closes it for good: CodeCommit cannot reopen or retarget one.
func (p *Pull) Close() {
	defer p.repo.s.act()()
	p.close(p.author)
}

func (p *Pull) close(who string) {
	p.open = false
	p.record(who, eventJSON{Type: "PULL_REQUEST_STATUS_CHANGED"})
	p.announce(who, "pullRequestStatusChanged", "")
}

// Mergeable reports whether it is open and meets its approval rules.
func (p *Pull) Mergeable() bool {
	defer p.repo.s.lock()()
	return p.open && !slices.ContainsFunc(p.rules, func(rule Rule) bool {
		counted := slices.DeleteFunc(slices.Clone(p.approvals[p.revision]), func(arn string) bool {
			return len(rule.Pool) > 0 && !slices.ContainsFunc(rule.Pool, func(pattern string) bool {
				member, _ := path.Match(pattern, arn)
				return member
			})
		})
		return len(counted) < rule.Needed
	})
}

// Merge merges it, deletes its branch as the console does, and returns the
// destination's new commit. It fails the test if CodeCommit would refuse.
func (p *Pull) Merge(who string, method Method) string {
	r := p.repo
	if !p.Mergeable() {
		r.s.t.Fatalf("codecommittest: pull request %s is closed, or its approval rules are not met", p.Number)
	}
	defer r.s.act()()
	commit, onto := p.head, r.branches[p.target]
	if method == FastForward {
		r.must("", "merge-base", "--is-ancestor", onto, commit)
		// The service has been seen to answer so, though its examples keep the old destination.
		p.base, p.mergeBase = commit, ""
	} else {
		p.base, commit = onto, r.merged(who, onto, p.head, method == Squash)
	}
	p.open, p.merge = false, mergeJSON{Merged: true, By: r.s.ARN(who), Commit: commit, Option: method}
	p.record(who, eventJSON{Type: "PULL_REQUEST_MERGE_STATE_CHANGED"})
	r.set(who, p.target, commit)
	p.announce(who, "pullRequestMergeStatusUpdated", "")
	r.set(who, p.Branch, "")
	return commit
}

// Approve approves its revision.
func (p *Pull) Approve(who string) { p.review(who, "APPROVE") }

// Revoke withdraws an approval.
func (p *Pull) Revoke(who string) { p.review(who, "REVOKE") }

func (p *Pull) review(who, state string) {
	defer p.repo.s.act()()
	if err := p.vote(p.repo.s.ARN(who), state); err != nil {
		p.repo.s.t.Fatalf("codecommittest: %v", err)
	}
}

func (p *Pull) vote(arn, state string) error {
	switch {
	case state != "APPROVE" && state != "REVOKE":
		return exception("InvalidApprovalStateException")
	case !p.open:
		return exception("PullRequestAlreadyClosedException")
	case arn == p.author:
		return exception("PullRequestCannotBeApprovedByAuthorException")
	}
	approvals := slices.DeleteFunc(p.approvals[p.revision], func(other string) bool { return other == arn })
	if state == "APPROVE" {
		approvals = append(approvals, arn)
	}
	p.approvals[p.revision] = approvals
	p.record(arn, eventJSON{Type: "PULL_REQUEST_APPROVAL_STATE_CHANGED"})
	p.announce(arn, "pullRequestApprovalStateChanged", state)
	return nil
}

// Approvals returns the ARNs that approve its current revision.
func (p *Pull) Approvals() []string {
	defer p.repo.s.lock()()
	return slices.Clone(p.approvals[p.revision])
}

// Comment adds a comment and returns its id.
func (p *Pull) Comment(who, body string) string {
	defer p.repo.s.act()()
	return p.comment(&Comment{Author: p.repo.s.ARN(who), Body: body, before: p.base, after: p.head}).ID
}

func (p *Pull) comment(c *Comment) *Comment {
	c.ID, c.created = uuid.NewString()+":"+uuid.NewString(), p.repo.s.now()
	c.modified, p.comments = c.created, append(p.comments, c)
	p.announceComment(c, "commentOnPullRequestCreated")
	return c
}

// DeleteComment empties a comment, which is all that CodeCommit does.
func (p *Pull) DeleteComment(id string) {
	defer p.repo.s.lock()()
	for _, c := range p.comments {
		if c.ID == id {
			c.deleted, c.Body = true, ""
		}
	}
}

// Comments returns those that are not deleted, oldest first: all, or those by the given authors.
func (p *Pull) Comments(by ...string) (comments []Comment) {
	defer p.repo.s.lock()()
	for _, c := range p.comments {
		if !c.deleted && (by == nil || slices.ContainsFunc(by, func(who string) bool { return p.repo.s.ARN(who) == c.Author })) {
			comments = append(comments, *c)
		}
	}
	return comments
}
