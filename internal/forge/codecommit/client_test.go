package codecommit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/testkit"
	fake "github.com/stepform/stepform/internal/testkit/codecommittest"
)

func TestHeadIsTheConfiguredOrTheDefaultBranch(t *testing.T) {
	r := newRig(t)
	equal(t, len(r.service.Calls()), 0)
	equal(t, ok(r.Head(t.Context()))(t), forge.Branch{Name: "main", Commit: r.first})

	settings := r.repository
	settings.Branch = "release/1"
	if _, err := New(settings).Head(t.Context()); !errors.Is(err, forge.ErrNotFound) {
		t.Errorf("a missing branch: %v", err)
	}
	commit := r.repo.Push("bob", "release/1", fake.Files{"x": "x"})
	equal(t, ok(New(settings).Head(t.Context()))(t), forge.Branch{Name: "release/1", Commit: commit})

	settings.Branch, settings.Name = "", r.service.NewRepo("empty", nil).Name
	if _, err := New(settings).Head(t.Context()); !errors.Is(err, forge.ErrNotFound) {
		t.Errorf("an empty repository: %v", err)
	}
	settings.Name = "misspelt"
	if _, err := New(settings).Head(t.Context()); err == nil || errors.Is(err, forge.ErrNotFound) || !strings.Contains(err.Error(), "misspelt") {
		t.Errorf("a missing repository can be put right, and must be named: %v", err)
	}
}

func TestPullsAreThoseOfThisRepositoryAndBranch(t *testing.T) {
	r := newRig(t)
	r.repo.Push("bob", "other", nil)
	first, closed, merged := r.open("alice", "a"), r.open("bob", "b"), r.open("bob", "c")
	r.repo.Open(fake.Proposal{Base: "other"})
	foreign := r.service.NewRepo("apps", fake.Files{}).Open(fake.Proposal{})
	second, third := r.open("bob", "d"), r.open("bob", "e")
	closed.Close()
	merged.Merge("alice", fake.Squash)

	equal(t, ok(r.Pull(t.Context(), first.Number))(t), forge.Pull{
		Number: "1", Title: "Change 1", Author: r.service.ARN("alice"), State: forge.Open, Head: first.Head(), Ref: "refs/heads/change-1", Branch: "main", Base: r.first,
		URL: "https://us-east-1.console.aws.amazon.com/codesuite/codecommit/repositories/infra/pull-requests/1?region=us-east-1",
	})
	equal(t, ok(r.Pull(t.Context(), closed.Number))(t).State, forge.Closed)
	equal(t, ok(r.Pull(t.Context(), merged.Number))(t).State, forge.Merged)
	for _, number := range []string{foreign.Number, "99", "x"} {
		if _, err := r.Pull(t.Context(), number); !errors.Is(err, forge.ErrNotFound) {
			t.Errorf("pull request %s: %v", number, err)
		}
	}
	var numbers []string
	for _, pull := range ok(r.OpenPulls(t.Context(), "main"))(t) {
		numbers = append(numbers, pull.Number)
	}
	equal(t, numbers, []string{third.Number, second.Number, first.Number})
}

func TestOneCommentIsEditedInPlaceAcrossRestarts(t *testing.T) {
	for name, change := range map[string]func(*fake.Server, *deployment.Repository){"role": func(*fake.Server, *deployment.Repository) {}, "no role": withoutRole} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, change)
			p := r.open("alice", "a")
			pull := ok(r.Pull(t.Context(), p.Number))(t)
			theirs := p.Comment("bob", "one")
			id := ok(r.Post(t.Context(), pull, "", "planning"))(t)
			p.DeleteComment(p.Comment("bob", "gone"))
			p.Push("alice", fake.Files{"b": "b"})
			p.Comment("arn:aws:sts::123456789012:assumed-role/Other/stepform", "three")
			equal(t, ok(New(r.repository).Post(t.Context(), pull, id, "planned"))(t), id)

			var got []string
			for _, c := range ok(r.Comments(t.Context(), p.Number))(t) {
				got = append(got, fmt.Sprint(c.Body, " ", c.Mine))
			}
			equal(t, got, []string{"one false", "planned true", "three false"})
			p.DeleteComment(id)
			for _, lost := range []string{id, theirs, "never"} {
				if _, err := r.Post(t.Context(), pull, lost, "again"); !errors.Is(err, forge.ErrNotFound) {
					t.Errorf("editing %s: %v", lost, err)
				}
			}
		})
	}
}

func TestACommentFitsTheLimit(t *testing.T) {
	r := newRig(t)
	p := r.open("alice", "a")
	pull := ok(r.Pull(t.Context(), p.Number))(t)
	id := ""
	for body, whole := range map[string]bool{
		strings.Repeat("x", 10240): true, strings.Repeat("é", 10240): true, strings.Repeat("🔥", 5120): true,
		strings.Repeat("x", 10241): false, "x" + strings.Repeat("🔥", 5120): false, strings.Repeat("🔥", 20000): false,
	} {
		id = ok(r.Post(t.Context(), pull, id, body))(t)
		got := p.Comments(bot)[0].Body
		kept, cut := strings.CutSuffix(got, "\n\n(cut short)")
		if cut == whole || whole && got != body || !strings.HasPrefix(body, kept) || !utf8.ValidString(got) || len(kept) < 10000 {
			t.Errorf("%d bytes became %d, cut: %t", len(body), len(got), cut)
		}
	}
}

func TestAMergedPullRequestTakesAFirstComment(t *testing.T) {
	r := newRig(t)
	for _, method := range []fake.Method{fake.FastForward, fake.Squash, fake.ThreeWay} {
		p := r.open("alice", string(method))
		p.Merge("bob", method)
		ok(r.Post(t.Context(), ok(r.Pull(t.Context(), p.Number))(t), "", "applied"))(t)
		equal(t, len(p.Comments(bot)), 1)
	}
}

func (r rig) check(t *testing.T, p *fake.Pull, commit string, verdict forge.Verdict) error {
	return r.Check(t.Context(), forge.Check{Number: p.Number, Commit: commit, Verdict: verdict})
}

func TestOnlyAPassingCheckOfTheHeadApproves(t *testing.T) {
	r := newRig(t)
	r.repo.Require(fake.Rule{Needed: 1, Pool: []string{bot}})
	p := r.open("alice", "a")
	p.Approve("bob")
	expect := func(commit string, verdict forge.Verdict, mergeable bool) {
		t.Helper()
		if err := r.check(t, p, commit, verdict); err != nil || p.Mergeable() != mergeable {
			t.Fatalf("after %s: %v, approved by %v", verdict, err, p.Approvals())
		}
	}
	old := p.Head()
	for _, verdict := range []forge.Verdict{forge.Pending, forge.Failed, forge.Held, forge.Canceled} {
		expect(old, forge.Passed, true)
		expect(old, verdict, false)
	}
	equal(t, p.Approvals(), []string{r.service.ARN("bob")})
	head := p.Push("alice", fake.Files{"b": "b"})
	expect(old, forge.Passed, false)
	expect(head, forge.Passed, true)
	expect(old, forge.Canceled, true)
	p.Close()
	expect(head, forge.Failed, false)
}

func TestAPushDuringTheApprovalIsNotApproved(t *testing.T) {
	r := newRig(t)
	p := r.open("alice", "a")
	checked := p.Head()
	r.service.Fail(fake.Fault{Action: "UpdatePullRequestApprovalState", Before: func() { p.Push("alice", fake.Files{"b": "b"}) }})
	if _, later := errors.AsType[*forge.Throttled](r.check(t, p, checked, forge.Passed)); !later {
		t.Error("a revision that has moved should be looked at again")
	}
	equal(t, r.check(t, p, checked, forge.Passed), nil)
	equal(t, p.Approvals(), nil)
}

func TestAnIdentityCannotApproveItsOwnPullRequest(t *testing.T) {
	r := newRig(t, withoutRole)
	p := r.open("operator", "a")
	equal(t, r.check(t, p, p.Head(), forge.Pending), nil)
	if err := r.check(t, p, p.Head(), forge.Passed); !errors.Is(err, forge.ErrRefused) {
		t.Error(err)
	}
}

func TestFaultsAreTriedAgainAndLimitsAreWaitedFor(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		fault fake.Fault
		pause time.Duration
	}{
		{fake.Fault{Error: "ThrottlingException"}, pause},
		{fake.Fault{Error: "Busy", Status: 429}, pause},
		{fake.Fault{Error: "Busy", Status: 429, RetryAfter: "90"}, 90 * time.Second},
		{fake.Fault{Error: "InternalFailure", Status: 500, Times: 2}, 0},
		{fake.Fault{Error: "AccessDeniedException"}, 0},
	} {
		r.service.Fail(c.fault)
		_, err := r.Head(t.Context())
		later, _ := errors.AsType[*forge.Throttled](err)
		if err == nil || errors.Is(err, forge.ErrRefused) || errors.Is(err, forge.ErrNotFound) || lo.FromPtr(later).After != c.pause {
			t.Errorf("%s: %v", c.fault.Error, err)
		}
	}
	r.service.Outage(true)
	if pulls, err := r.OpenPulls(t.Context(), "main"); err == nil {
		t.Errorf("an outage gave %v", pulls)
	}
	r.service.Outage(false)
	equal(t, ok(r.Head(t.Context()))(t).Commit, r.first)
}

func TestAnotherAccountAndRegionAreReachedThroughTheRole(t *testing.T) {
	r := newRig(t, func(s *fake.Server, r *deployment.Repository) {
		s.Account, s.Region = "210987654321", "eu-west-1"
		r.Region, r.Role = s.Region, "arn:aws:iam::210987654321:role/Source"
	})
	// The repository's own role comes before the deployment's.
	t.Setenv(RoleVariable, role)
	equal(t, ok(r.Head(t.Context()))(t).Commit, r.first)
	equal(t, fetched(t, ok(r.Login(t.Context()))(t), ""), r.first)
	settings := r.repository
	settings.Role = ""
	if _, err := New(settings).Head(t.Context()); codeOf(err) != "RepositoryDoesNotExistException" {
		t.Errorf("from the deployment's own account: %v", err)
	}
}

func TestLambdaNeedsARole(t *testing.T) {
	r := newRig(t, withoutRole)
	t.Setenv("AWS_LAMBDA_FUNCTION_NAME", "steps")
	if _, err := r.Head(t.Context()); err == nil || !strings.Contains(err.Error(), RoleVariable) {
		t.Errorf("without one: %v", err)
	}
	t.Setenv(RoleVariable, role)
	ok(r.Head(t.Context()))(t)
	equal(t, r.service.Calls("GetBranch"), []fake.Call{{Action: "GetBranch", Caller: bot}})
}

func TestAnyIAMIdentityCanWrite(t *testing.T) {
	for account, want := range map[string]bool{bot: true, "arn:aws:iam::123456789012:user/bob": true, "": false, "github:bob": false, "arn:aws:s3:::bob": false} {
		equal(t, ok(New(deployment.Repository{}).CanWrite(t.Context(), account))(t), want)
	}
}

func TestTheRoleIsGrantedExactlyWhatIsCalled(t *testing.T) {
	r := newRig(t)
	p := r.open("alice", "a")
	pull := ok(r.OpenPulls(t.Context(), ok(r.Head(t.Context()))(t).Name))(t)[0]
	ok(r.Post(t.Context(), pull, ok(r.Post(t.Context(), pull, "", "one"))(t), "two"))(t)
	ok(r.Comments(t.Context(), p.Number))(t)
	equal(t, r.check(t, p, p.Head(), forge.Passed), nil)
	ok(r.Landed(t.Context(), "main", r.first, p.Merge("bob", fake.Squash)))(t)
	fetched(t, ok(r.Login(t.Context()))(t), "")
	var called []string
	for _, call := range r.service.Calls() {
		called = with(called, "codecommit:"+call.Action)
	}
	equal(t, slices.Sorted(slices.Values(called)), slices.Sorted(slices.Values(Actions())))
	equal(t, r.service.Writes(), 3)
}

func TestTheManualGrantsTheSameActions(t *testing.T) {
	page := ok(os.ReadFile(filepath.Join(testkit.Root(), "docs", "codecommit.md")))(t)
	var listed []string
	for _, match := range regexp.MustCompile(`"(codecommit:\w+)"`).FindAllStringSubmatch(string(page), -1) {
		listed = append(listed, match[1])
	}
	equal(t, listed, Actions())
}
