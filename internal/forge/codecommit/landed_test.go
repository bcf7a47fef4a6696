package codecommit

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/forge"
	fake "github.com/stepform/stepform/internal/testkit/codecommittest"
)

// landed writes each landing as "NUMBER [AUTHORS] [APPROVERS]". An ARN is its last part.
func (r rig) landed(t *testing.T, from string) (lines []string) {
	t.Helper()
	short := func(accounts []string) (names []string) {
		for _, account := range accounts {
			names = append(names, path.Base(account))
		}
		slices.Sort(names)
		return names
	}
	for _, l := range ok(r.Landed(t.Context(), "main", from, r.repo.Head("main")))(t) {
		number := "direct"
		if l.Pull != nil {
			number = l.Pull.Number
		}
		lines = append(lines, fmt.Sprint(number, " ", short(l.Authors), short(l.Approvers)))
	}
	return lines
}

func TestEachMethodIsTracedToItsAuthorsAndApprovers(t *testing.T) {
	for _, method := range []fake.Method{fake.FastForward, fake.Squash, fake.ThreeWay} {
		t.Run(string(method), func(t *testing.T) {
			r := newRig(t)
			r.repo.Push("dave", "main", fake.Files{"before": "x"})
			r.repo.Push("early", "topic", fake.Files{"a": "a"})
			p := r.repo.Open(fake.Proposal{Author: "alice", Branch: "topic"})
			p.Approve("stale")
			p.Push("carol", fake.Files{"b": "b"})
			for _, who := range []string{"bob", "carol", "regrets", "arn:aws:sts::123456789012:assumed-role/Staging/stepform", fake.SessionOf(role, "other")} {
				p.Approve(who)
			}
			p.Revoke("regrets")
			equal(t, r.check(t, p, p.Head(), forge.Passed), nil)
			merge := p.Merge("bob", method)
			r.repo.Push("erin", "main", fake.Files{"after": "x"})
			r.repo.Push("frank", "main", fake.Files{"after": "y"})

			equal(t, r.landed(t, r.first), []string{"direct [] []", "1 [alice carol] [bob]", "direct [] []"})
			equal(t, ok(r.Landed(t.Context(), "main", r.first, merge))(t)[1].Pull.Head, p.Head())
			equal(t, r.landed(t, r.repo.Head("main")), nil)
		})
	}
}

func TestAFastForwardDoesNotHideADirectPush(t *testing.T) {
	for name, update := range map[string]func(*fake.Pull){
		"merged in": func(p *fake.Pull) { p.UpdateBranch("alice"); p.Push("alice", fake.Files{"c": "c"}) },
		"rebased":   func(p *fake.Pull) { p.ForcePush("alice", fake.Files{"a": "a"}) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			p := r.open("alice", "a")
			direct := r.repo.Push("dave", "main", fake.Files{"b": "b"})
			update(p)
			p.Merge("bob", fake.FastForward)
			equal(t, r.landed(t, r.first), []string{"direct [] []", "1 [alice] []"})
			equal(t, r.landed(t, direct), []string{"1 [alice] []"})
		})
	}
}

func TestStackedFastForwardsAreToldApart(t *testing.T) {
	r := newRig(t)
	lower := r.open("alice", "a")
	r.repo.SetBranch("bob", "upper", lower.Head())
	upper := r.repo.Open(fake.Proposal{Author: "bob", Branch: "upper", Files: fake.Files{"b": "b"}})
	upper.Push("bob", fake.Files{"c": "c"})
	lower.Merge("bob", fake.FastForward)
	upper.Merge("bob", fake.FastForward)
	equal(t, r.landed(t, r.first), []string{"1 [alice] []", "2 [bob] []"})
}

func TestOnlyAMergeIntoTheBranchCounts(t *testing.T) {
	r := newRig(t)
	r.repo.SetBranch("alice", "sandbox", r.first)
	p := r.repo.Open(fake.Proposal{Base: "sandbox"})
	p.Approve("bob")
	r.repo.SetBranch("alice", "main", p.Merge("alice", fake.FastForward))
	unmerged := r.open("alice", "a")
	unmerged.Approve("bob")
	unmerged.Close()
	r.repo.SetBranch("alice", "main", unmerged.Head())
	equal(t, r.landed(t, r.first), []string{"direct [] []"})
}

func TestAnUnknownRangeKeepsOnlyTheNewestMerge(t *testing.T) {
	r := newRig(t)
	r.open("carol", "old").Merge("bob", fake.Squash)
	r.open("alice", "new").Merge("bob", fake.ThreeWay)
	for _, from := range []string{"", strings.Repeat("1", 40), r.repo.Commit("dave", r.first, nil)} {
		equal(t, r.landed(t, from), []string{"direct [] []", "2 [alice] []"})
	}
	if _, err := r.Landed(t.Context(), "main", r.first, strings.Repeat("1", 40)); !errors.Is(err, forge.ErrNotFound) {
		t.Errorf("an unknown commit: %v", err)
	}
}

func TestALongLivedPullRequestIsFoundDespiteThrottling(t *testing.T) {
	r := newRig(t)
	old := r.open("alice", "a")
	r.repo.Push("bob", "topic", nil)
	for range 2 * batch {
		r.repo.Open(fake.Proposal{Branch: "topic"}).Close()
	}
	merge := old.Merge("bob", fake.Squash)
	r.service.Fail(fake.Fault{Action: "GetPullRequest", After: 2 * batch, Error: "ThrottlingException"})
	_, err := r.Landed(t.Context(), "main", r.first, merge)
	if _, later := errors.AsType[*forge.Throttled](err); !later {
		t.Fatalf("throttled: %v", err)
	}
	before := len(r.service.Calls("GetPullRequest"))
	equal(t, r.landed(t, r.first), []string{"1 [alice] []"})
	equal(t, len(r.service.Calls("GetPullRequest"))-before, 1)
}

func TestItsOwnApprovalIsNotAPersonsWithoutARole(t *testing.T) {
	r := newRig(t, withoutRole)
	p := r.open("alice", "a")
	equal(t, r.check(t, p, p.Head(), forge.Passed), nil)
	equal(t, p.Approvals(), []string{r.service.ARN("operator")})
	p.Merge("alice", fake.Squash)
	equal(t, r.landed(t, r.first), []string{"1 [alice] []"})
}
