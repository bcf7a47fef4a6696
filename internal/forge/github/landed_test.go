package github_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

// landed describes each landing as "PULL [AUTHORS] [APPROVERS]".
func (r *rig) landed(t *testing.T, from, to string) []string {
	var lines []string
	for _, l := range must(r.Landed(t.Context(), "main", from, to)) {
		name := "direct"
		if l.Pull != nil {
			name = "#" + l.Pull.Number
			equal(t, l.Pull.State, forge.Merged)
		}
		lines = append(lines, strings.ReplaceAll(fmt.Sprint(name, " ", l.Authors, l.Approvers), "github:", ""))
	}
	return lines
}

func TestEveryWayToMergeIsTraced(t *testing.T) {
	for _, method := range []githubtest.Method{githubtest.MergeCommit, githubtest.Squash, githubtest.Rebase, githubtest.Queue} {
		t.Run(string(method), func(t *testing.T) {
			r := newRig(t)
			from := r.repo.Head("main")
			merge := func(pull *githubtest.Pull) string {
				if method == githubtest.Queue {
					pull.Enqueue()
				}
				return pull.Merge("bob", method)
			}
			first, second := r.open("a"), r.open("b")
			first.Push("carol", files{"a2": "a"})
			first.Push("alice", files{"a3": "a"})
			first.Approve("bob")
			second.Push("alice", files{"b2": "b"})
			r.repo.Push("dave", "main", files{"c": "c"})
			pushed := r.repo.Push("erin", "main", files{"d": "d"})
			middle := merge(first)
			to := merge(second)
			r.repo.Push("frank", "main", files{"e": "e"})

			equal(t, r.landed(t, from, to), []string{"direct [dave erin] []", "#1 [alice carol] [bob]", "#2 [alice] []"})
			equal(t, r.landed(t, pushed, middle), []string{"#1 [alice carol] [bob]"})
			equal(t, r.landed(t, to, to), nil)
			equal(t, must(r.Landed(t.Context(), "main", pushed, middle))[0].Pull.Head, first.Head())
		})
	}
}

func TestOnlyAStandingApprovalOfTheLastRevisionCounts(t *testing.T) {
	r := newRig(t)
	for _, login := range []string{"stale", "withdrawn", "dismissed", "chatty", "persuaded", "helper", "late"} {
		r.repo.SetRole(login, "write")
	}
	r.repo.SetRole("reader", "triage")
	from, pull := r.repo.Head("main"), r.open("a")
	pull.Approve("stale")
	pull.Push("helper", files{"b": "b"})
	pull.Review("persuaded", "CHANGES_REQUESTED")
	for _, login := range []string{"withdrawn", "chatty", "persuaded", "helper", "reader", "mallory", githubtest.Bot, ""} {
		pull.Approve(login)
	}
	pull.Review("withdrawn", "CHANGES_REQUESTED")
	pull.Review("dismissed", "DISMISSED")
	pull.Review("chatty", "COMMENTED")
	to := pull.Merge("alice", githubtest.Squash)
	pull.Approve("late")
	equal(t, r.landed(t, from, to), []string{"#1 [alice helper] [chatty persuaded]"})
}

func TestAPusherCannotHideBehindAnotherName(t *testing.T) {
	r := newRig(t)
	r.repo.Push("earlier", "shared", files{"z": "z"})
	r.repo.SetBranch("earlier", "main", r.repo.Head("shared"))
	from := r.repo.Head("main")
	pull := r.repo.Open(githubtest.Proposal{Branch: "shared", Files: files{"a": "a"}})
	r.repo.SetBranch("bob", pull.Branch, r.repo.Commit("alice", pull.Head(), files{"b": "b"}))
	pull.Approve("bob")
	to := r.repo.Commit("alice", pull.Merge("alice", githubtest.Squash), files{"c": "c"})
	r.repo.SetBranch("mallory", "main", to)
	r.repo.Push("afterwards", pull.Branch, files{"d": "d"})
	equal(t, r.landed(t, from, to), []string{"#1 [alice bob] []", "direct [mallory] []"})
}

func TestACommitsEmailMakesNobodyAnAuthor(t *testing.T) {
	r := newRig(t)
	from, pull := r.repo.Head("main"), r.open("a")
	r.repo.SetBranch("alice", pull.Branch, r.repo.Commit("bob", pull.Head(), files{"b": "b"}))
	pull.Approve("bob")
	to := pull.Merge("alice", githubtest.Squash)
	equal(t, r.landed(t, from, to), []string{"#1 [alice] []"})
	if landings, err := r.Landed(t.Context(), "main", from, to); err != nil || !slices.Contains(landings[0].Writers, "github:bob") {
		t.Errorf("the squash hides a writer: %+v, %v", landings, err)
	}
}

func TestAMergeMadeByHandIsAlsoADirectPush(t *testing.T) {
	r := newRig(t)
	from, pull := r.repo.Head("main"), r.open("a")
	pull.Approve("bob")
	equal(t, r.landed(t, from, pull.Merge("mallory", githubtest.ByHand)), []string{"direct [mallory] []", "#1 [alice] [bob]"})
}

func TestAMergeIntoAnotherBranchIsNoReviewForThisOne(t *testing.T) {
	r := newRig(t)
	from := r.repo.Head("main")
	r.repo.SetBranch("alice", "sandbox", from)
	pull := r.repo.Open(githubtest.Proposal{Base: "sandbox", Files: files{"a": "a"}})
	pull.Approve("bob")
	to := pull.Merge("carol", githubtest.MergeCommit)
	r.repo.SetBranch("mallory", "main", to)
	equal(t, r.landed(t, from, to), []string{"direct [mallory] []"})
}

func TestAnUnknownRangeHasALandingWithoutAPullRequest(t *testing.T) {
	r := newRig(t)
	root := r.repo.Head("main")
	pull := r.repo.Open(githubtest.Proposal{Author: "carol", Fork: true, Files: files{"a": "a"}})
	pull.Approve("bob")
	to := pull.Merge("bob", githubtest.Squash)
	for name, from := range map[string]string{
		"empty": "", "gone": strings.Repeat("f", 40), "rewritten": r.repo.Commit("alice", root, nil),
		"unrelated": r.repo.Commit("alice", "", nil), "rewound": r.repo.Commit("alice", to, nil),
	} {
		t.Run(name, func(t *testing.T) { equal(t, r.landed(t, from, to), []string{"direct [] []", "#1 [carol] [bob]"}) })
	}
	_, err := r.Landed(t.Context(), "main", root, strings.Repeat("f", 40))
	wantIs(t, err, forge.ErrNotFound)
}

func TestAServerWithoutAnActivityLogStillTraces(t *testing.T) {
	r := newRig(t)
	r.hub.Fail(githubtest.Fault{Match: "/activity", Times: 99, Status: 404})
	from, pull := r.repo.Head("main"), r.open("a")
	pull.Push("alice", files{"b": "b"})
	pull.Approve("bob")
	r.repo.Push("dave", "main", files{"c": "c"})
	equal(t, r.landed(t, from, pull.Merge("bob", githubtest.Rebase)), []string{"direct [] []", "#1 [alice] [bob]"})
}

func TestAMergeIsFoundBeforeItsCommitIsLinked(t *testing.T) {
	r := newRig(t)
	from := r.repo.Head("main")
	to := r.open("a").Merge("bob", githubtest.Squash)
	r.hub.Fail(githubtest.Fault{Match: to + "/pulls", Status: 200, Body: "[]"})
	equal(t, r.landed(t, from, to), []string{"#1 [alice] []"})
}

func TestARangeTooLongToTraceIsNotTakenForReviewed(t *testing.T) {
	r := newRig(t)
	from, pull := r.repo.Head("main"), r.open("a")
	pull.Approve("bob")
	r.open("b").Merge("bob", githubtest.Squash)
	to := pull.Merge("bob", githubtest.Squash)
	const slow = "Server Error: Sorry, this diff is taking too long to generate."
	for _, fault := range []githubtest.Fault{{Status: 200, Body: `{"total_commits": 5000}`}, {Status: 422, Message: slow}, {Status: 500, Message: slow}} {
		fault.Match = "/compare/"
		r.hub.Fail(fault)
		equal(t, r.landed(t, from, to), []string{"direct [] []", "#1 [alice] [bob]"})
	}
}

func TestLongListsAreNotTakenForWhole(t *testing.T) {
	r := newRig(t)
	r.hub.SetPageSize(100)
	from := r.repo.Head("main")
	head := from
	for range 250 {
		head = r.repo.Commit("alice", head, nil)
	}
	r.repo.SetBranch("alice", "long", r.repo.Commit("bob", head, files{"a": "a"}))
	pull := r.repo.Open(githubtest.Proposal{Branch: "long"})
	pull.Approve("bob")
	equal(t, r.landed(t, from, pull.Merge("alice", githubtest.MergeCommit)), []string{"#1 [alice] []"})
}

func TestWhoeverHadABotOpenAPullRequestIsItsAuthor(t *testing.T) {
	for name, c := range map[string]struct {
		bot  string
		do   func(*rig, *githubtest.Pull)
		want string
	}{
		"by its session": {githubtest.Copilot, func(_ *rig, p *githubtest.Pull) { p.AskCopilot("bob") }, "#1 [Copilot bob] []"},
		"though no longer assigned": {"agent[bot]", func(_ *rig, p *githubtest.Pull) {
			p.Assign("agent[bot]", "bob")
			p.Unassign("bob", "bob")
		}, "#1 [agent[bot] bob] []"},
		"with no timeline": {githubtest.Copilot, func(r *rig, p *githubtest.Pull) {
			p.Assign(githubtest.Copilot, "bob")
			r.hub.Fail(githubtest.Fault{Match: "/timeline", Status: 404})
		}, "#1 [Copilot bob] []"},
		"but not who is asked to review it": {githubtest.Copilot, func(_ *rig, p *githubtest.Pull) {
			p.AskCopilot("alice")
			p.Assign("alice", "bob")
		}, "#1 [Copilot alice] [bob]"},
		"nor the assignee of an update": {"dependabot[bot]", func(_ *rig, p *githubtest.Pull) { p.Assign("dependabot[bot]", "bob") }, "#1 [dependabot[bot]] [bob]"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			from, pull := r.repo.Head("main"), r.repo.Open(githubtest.Proposal{Author: c.bot, Files: files{"a": "a"}})
			c.do(r, pull)
			pull.Approve("bob")
			equal(t, r.landed(t, from, pull.Merge("bob", githubtest.Squash)), []string{c.want})
		})
	}
}

func TestARebaseNamesWhoeverMergedApartFromItsWriters(t *testing.T) {
	r := newRig(t)
	from, pull := r.repo.Head("main"), r.open("a")
	pull.Push("alice", files{"b": "b"})
	landings, err := r.Landed(t.Context(), "main", from, pull.Merge("bob", githubtest.Rebase))
	if err != nil || len(landings[0].Mergers) != 1 || !strings.HasPrefix(landings[0].Mergers[0], "bob@") || slices.Contains(landings[0].Writers, landings[0].Mergers[0]) {
		t.Errorf("got %+v, %v", landings, err)
	}
}
