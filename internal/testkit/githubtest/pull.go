package githubtest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// Proposal describes a new pull request. Every field has a default.
type Proposal struct {
	// Author is alice, Base is Main, and Branch is a new one from Base.
	Author, Title, Branch, Base string
	// Files make its commit. They may be nil for a Branch that exists.
	Files       Files
	Draft, Fork bool
}

// Pull is a pull request.
type Pull struct {
	Number string
	// Branch is its head branch.
	Branch string

	r                                        *Repo
	number                                   int
	author, title, base, baseCommit, head    string
	open, draft, fork, forkDeleted, locked   bool
	createdAt, updatedAt, mergedAt, closedAt time.Time
	mergedBy, mergeCommit                    string
	// landed has the commits that its merge added to the base.
	landed    []commit
	comments  []*Comment
	reviews   []review
	events    []event
	assignees []string
	labels    []string
	group     Group
}

// Comment is a comment on a pull request.
type Comment struct {
	ID, Author, Body string
	// Edits counts the times that it was replaced.
	Edits int

	id               int64
	created, updated time.Time
}

type review struct {
	id                    int64
	author, state, commit string
	at                    time.Time
}

// Copilot is the coding agent, a bot whose login does not say so.
const Copilot = "Copilot"

// event is an entry of the timeline.
type event struct {
	id                    int64
	kind, actor, assignee string
}

// Group is a merge queue's commit.
type Group struct{ Head, Base, Branch string }

// Method is a way to merge.
type Method string

// The ways to merge.
const (
	MergeCommit Method = "merge"
	Squash      Method = "squash"
	Rebase      Method = "rebase"
	// Queue lands the commit that Enqueue made.
	Queue Method = "queue"
	// ByHand pushes a merge commit that was made elsewhere.
	ByHand Method = "by hand"
)

// Open opens a pull request.
func (r *Repo) Open(o Proposal) *Pull {
	defer r.s.act()()
	p := &Pull{r: r, number: len(r.pulls) + 1, author: cmp.Or(o.Author, "alice"), base: cmp.Or(o.Base, Main), open: true, draft: o.Draft, fork: o.Fork}
	p.Number = strconv.Itoa(p.number)
	p.Branch, p.title = cmp.Or(o.Branch, "change-"+p.Number), cmp.Or(o.Title, "Change "+p.Number)
	head := r.branches[p.Branch]
	if p.fork || head == "" {
		head = r.commit(p.author, r.branches[p.base], o.Files)
	} else if o.Files != nil {
		head = r.commit(p.author, head, o.Files)
	}
	if !p.fork && head != r.branches[p.Branch] {
		r.move(p.author, p.Branch, head, "")
	}
	r.pulls = append(r.pulls, p)
	p.createdAt = r.s.now()
	p.setHead(head)
	p.announce("opened", p.author, object{})
	return p
}

func (p *Pull) setHead(head string) {
	p.head, p.baseCommit = head, p.r.branches[p.base]
	p.r.git("update-ref", "refs/pull/"+p.Number+"/head", head)
}

func (p *Pull) synchronize(who, head string) {
	before := p.head
	p.setHead(head)
	p.announce("synchronize", who, object{"before": before, "after": head})
}

func (p *Pull) announce(action, who string, payload object) {
	p.updatedAt = p.r.s.now()
	payload["action"], payload["number"], payload["pull_request"] = action, p.number, p.fullJSON()
	p.r.announce("pull_request", who, payload)
}

// Head returns its last commit.
func (p *Pull) Head() string {
	defer p.r.s.lock()()
	return p.head
}

// Push adds a commit and returns it.
func (p *Pull) Push(who string, files Files) string {
	defer p.r.s.act()()
	return p.push(who, p.r.commit(who, p.head, files))
}

// ForcePush replaces all its commits with one on top of the base branch, and returns that.
func (p *Pull) ForcePush(who string, files Files) string {
	defer p.r.s.act()()
	return p.push(who, p.r.commit(who, p.r.branches[p.base], files))
}

// UpdateBranch merges the base branch into it, and returns the new head.
func (p *Pull) UpdateBranch(who string) string {
	defer p.r.s.act()()
	base := p.r.branches[p.base]
	return p.push(who, p.r.combine(who, "web-flow", p.head, base, p.head, base))
}

func (p *Pull) push(who, head string) string {
	if !p.fork {
		return p.r.move(who, p.Branch, head, "")
	}
	p.synchronize(who, head)
	return head
}

// Retarget changes its base branch.
func (p *Pull) Retarget(base string) {
	defer p.r.s.act()()
	changes := object{"base": object{"ref": object{"from": p.base}, "sha": object{"from": p.baseCommit}}}
	p.base, p.baseCommit = base, p.r.branches[base]
	p.announce("edited", p.author, object{"changes": changes})
}

// SetDraft makes it a draft, or ready for review.
func (p *Pull) SetDraft(draft bool) {
	defer p.r.s.act()()
	p.draft = draft
	p.announce(map[bool]string{true: "converted_to_draft", false: "ready_for_review"}[draft], p.author, object{})
}

// Close closes it without merging.
func (p *Pull) Close() {
	defer p.r.s.act()()
	p.open, p.closedAt = false, p.r.s.now()
	p.announce("closed", p.author, object{})
}

// Reopen opens it again.
func (p *Pull) Reopen() {
	defer p.r.s.act()()
	p.open, p.closedAt = true, time.Time{}
	p.announce("reopened", p.author, object{})
}

// Lock locks its conversation, so that a new comment is refused.
func (p *Pull) Lock() {
	defer p.r.s.act()()
	p.locked = true
	p.announce("locked", p.author, object{})
}

// DeleteFork deletes the repository that it came from, so that head.repo is null.
func (p *Pull) DeleteFork() {
	defer p.r.s.act()()
	p.forkDeleted = true
}

// Merge merges it, whatever its checks say, and returns the base branch's new head.
func (p *Pull) Merge(who string, method Method) string {
	defer p.r.s.act()()
	r, kind := p.r, "pr_merge"
	base := r.branches[p.base]
	tip := base
	switch method {
	case MergeCommit:
		tip = r.combine(who, "web-flow", base, p.head, base, p.head)
	case ByHand:
		tip, kind = r.combine(who, who, base, p.head, base, p.head), "push"
	case Squash:
		tip = r.combine(p.author, "web-flow", base, p.head, base)
	case Rebase:
		for _, c := range r.log("--no-merges", base+".."+p.head) {
			tip = r.combine(c.author, who, base, c.id, tip)
		}
	case Queue:
		if tip, kind = p.group.Head, "merge_queue_merge"; tip == "" || !r.isAncestor(base, tip) {
			r.s.t.Fatalf("githubtest: pull request %s is not queued on top of %s", p.Number, p.base)
		}
	}
	p.open, p.mergedAt, p.closedAt, p.mergedBy, p.mergeCommit, p.landed = false, r.s.now(), r.s.now(), who, tip, r.log(base+".."+tip)
	r.move(who, p.base, tip, kind)
	p.announce("closed", who, object{})
	p.leaveQueue("merged")
	return tip
}

// Enqueue puts it in the base branch's merge queue, behind those that are there.
func (p *Pull) Enqueue() Group {
	defer p.r.s.act()()
	r := p.r
	base := r.branches[p.base]
	for range r.pulls {
		if i := slices.IndexFunc(r.pulls, func(ahead *Pull) bool { return ahead.group.Base == base }); i >= 0 {
			base = r.pulls[i].group.Head
		}
	}
	p.group = Group{
		Head: r.combine(p.author, "web-flow", base, p.head, base, p.head), Base: base,
		Branch: fmt.Sprintf("gh-readonly-queue/%s/pr-%d-%s", p.base, p.number, base),
	}
	r.move("github-merge-queue[bot]", p.group.Branch, p.group.Head, "")
	p.announceGroup(object{"action": "checks_requested"})
	return p.group
}

// Dequeue takes it out of the merge queue.
func (p *Pull) Dequeue() {
	defer p.r.s.act()()
	p.leaveQueue("dequeued")
}

func (p *Pull) leaveQueue(reason string) {
	if p.group.Head != "" {
		p.announceGroup(object{"action": "destroyed", "reason": reason})
		p.r.move("github-merge-queue[bot]", p.group.Branch, noCommit, "")
		p.group = Group{}
	}
}

func (p *Pull) announceGroup(payload object) {
	payload["merge_group"] = object{"head_sha": p.group.Head, "head_ref": heads + p.group.Branch, "base_sha": p.group.Base, "base_ref": heads + p.base}
	p.r.announce("merge_group", p.author, payload)
}

// Approve approves its present head.
func (p *Pull) Approve(who string) { p.Review(who, "APPROVED") }

// Review adds a review of its present head: APPROVED, CHANGES_REQUESTED, COMMENTED or DISMISSED.
func (p *Pull) Review(who, state string) {
	defer p.r.s.act()()
	p.reviews = append(p.reviews, review{id: p.r.s.nextID(), author: who, state: state, commit: p.head, at: p.r.s.now()})
	p.updatedAt = p.r.s.now()
}

// Assign adds an assignee.
func (p *Pull) Assign(who, assignee string) {
	defer p.r.s.act()()
	p.assignees, p.events = append(p.assignees, assignee), append(p.events, event{p.r.s.nextID(), "assigned", who, assignee})
}

// Unassign removes an assignee.
func (p *Pull) Unassign(who, assignee string) {
	defer p.r.s.act()()
	p.assignees = slices.DeleteFunc(p.assignees, func(login string) bool { return login == assignee })
	p.events = append(p.events, event{p.r.s.nextID(), "unassigned", who, assignee})
}

// AskCopilot starts a session of the coding agent on someone's behalf.
func (p *Pull) AskCopilot(who string) {
	defer p.r.s.act()()
	p.events = append(p.events, event{id: p.r.s.nextID(), kind: "copilot_work_started", actor: who})
}

// Comment adds a comment and returns its id.
func (p *Pull) Comment(who, body string) string {
	defer p.r.s.act()()
	c := p.addComment(who, body)
	issue := object{"number": p.number, "title": p.title, "user": p.r.s.userJSON(p.author), "pull_request": object{"url": p.apiURL()}}
	p.r.announce("issue_comment", who, object{"action": "created", "issue": issue, "comment": p.commentJSON(c)})
	return c.ID
}

func (p *Pull) addComment(who, body string) *Comment {
	id, now := p.r.s.nextID(), p.r.s.now()
	c := &Comment{ID: strconv.FormatInt(id, 10), Author: who, Body: body, id: id, created: now, updated: now}
	p.comments, p.updatedAt = append(p.comments, c), now
	return c
}

// DeleteComment deletes a comment.
func (p *Pull) DeleteComment(id string) {
	defer p.r.s.act()()
	p.comments = slices.DeleteFunc(p.comments, func(c *Comment) bool { return c.ID == id })
}

// Comments returns the comments, oldest first: those by one of the logins, if any are given.
func (p *Pull) Comments(by ...string) []Comment {
	defer p.r.s.lock()()
	var comments []Comment
	for _, c := range p.comments {
		if len(by) == 0 || slices.Contains(by, c.Author) {
			comments = append(comments, *c)
		}
	}
	return comments
}

// Labels returns its labels, sorted.
func (p *Pull) Labels() []string {
	defer p.r.s.lock()()
	return slices.Sorted(slices.Values(p.labels))
}

// Check returns the newest check run or status of its head.
func (p *Pull) Check() Check { return p.r.Check(p.Head()) }
