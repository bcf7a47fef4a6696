package github_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got the error %v, want %v", err, want)
	}
}

func TestHead(t *testing.T) {
	const odd = "release/é#1%2F&x"
	r := newRig(t, func(r *rig) { r.config.Branch = odd })
	r.repo.Push("alice", odd+"-next", files{"a": "a"})
	_, err := r.Head(t.Context())
	wantIs(t, err, forge.ErrNotFound)
	commit := r.repo.Push("alice", odd, files{"a": "a"})
	equal(t, must(r.Head(t.Context())), forge.Branch{Name: odd, Commit: commit})

	r.config.Name = r.hub.NewRepo("acme/empty", nil).Name
	_, err = github.New(r.config, r.secrets.read).Head(t.Context())
	wantIs(t, err, forge.ErrNotFound)
}

func TestPulls(t *testing.T) {
	r := newRig(t)
	ctx, base := t.Context(), r.repo.Head("main")
	first := r.repo.Open(githubtest.Proposal{Title: "`Add` a", Draft: true, Files: files{"a": "a"}})
	got := must(r.Pull(ctx, "1"))
	equal(t, got, forge.Pull{
		Number: "1", Title: "`Add` a", URL: r.hub.URL + "/acme/infra/pull/1", Author: "github:alice", State: forge.Open, Draft: true,
		Head: first.Head(), Ref: "refs/pull/1/head", Branch: "main", Base: base, Updated: got.Updated,
	})
	first.Comment("bob", "hello")
	equal(t, must(r.Pull(ctx, "1")).Updated.After(got.Updated), true)

	r.repo.Open(githubtest.Proposal{Author: "mallory", Fork: true})
	r.open("c").Close()
	r.open("d").Merge("bob", githubtest.Squash)
	r.repo.Push("alice", "next", nil)
	r.open("e").Retarget("next")
	r.open("f")
	var open []string
	for _, pull := range must(r.OpenPulls(ctx, "main")) {
		open = append(open, pull.Number+" "+strconv.FormatBool(pull.Fork))
	}
	equal(t, open, []string{"1 false", "2 true", "6 false"})
	equal(t, must(r.Pull(ctx, "3")).State, forge.Closed)
	equal(t, must(r.Pull(ctx, "4")).State, forge.Merged)
	for _, number := range []string{"99", "0", "1/comments", ""} {
		_, err := r.Pull(ctx, number)
		wantIs(t, err, forge.ErrNotFound)
	}
}

func TestAPullRequestFromADeletedForkIsStillAForks(t *testing.T) {
	r := newRig(t)
	r.repo.Open(githubtest.Proposal{Author: "mallory", Fork: true}).DeleteFork()
	equal(t, must(r.Pull(t.Context(), "1")).Fork, true)
}

func TestGroups(t *testing.T) {
	r := newRig(t)
	r.repo.Push("alice", "gh-readonly-queue/main/pr-9/pr-8-"+r.repo.Head("main"), nil)
	r.repo.Push("alice", "gh-readonly-queue/main/pr-nonsense", nil)
	equal(t, must(r.Groups(t.Context(), "main")), nil)
	a, b := r.open("a").Enqueue(), r.open("b").Enqueue()
	equal(t, must(r.Groups(t.Context(), "main")), []forge.Group{
		{Number: "1", Head: a.Head, Base: r.repo.Head("main"), Ref: "refs/heads/" + a.Branch, Branch: "main"},
		{Number: "2", Head: b.Head, Base: a.Head, Ref: "refs/heads/" + b.Branch, Branch: "main"},
	})
}

func TestComments(t *testing.T) {
	for self, change := range map[string]func(*rig){githubtest.Bot: func(*rig) {}, "bob": withToken} {
		t.Run(self, func(t *testing.T) {
			r := newRig(t, change)
			ctx, pull, at := t.Context(), r.open("a"), forge.Pull{Number: "1"}
			one, two := pull.Comment(githubtest.AppSlug, "one"), pull.Comment("", "two")
			id := must(r.Post(ctx, at, "", "first"))
			longest := strings.Repeat("é", r.Style().Limit)
			equal(t, must(r.Post(ctx, at, id, longest)), id)
			equal(t, must(r.Comments(ctx, "1")), []forge.Comment{
				{ID: one, Author: "github:" + githubtest.AppSlug, Body: "one"},
				{ID: two, Body: "two"},
				{ID: id, Author: "github:" + self, Body: longest, Mine: true},
			}, cmpopts.IgnoreFields(forge.Comment{}, "Created"))

			_, err := r.Post(ctx, at, id, longest+"!")
			wantIs(t, err, forge.ErrRefused)
			pull.DeleteComment(id)
			_, err = r.Post(ctx, at, id, "again")
			wantIs(t, err, forge.ErrNotFound)
			pull.Lock()
			_, err = r.Post(ctx, at, "", "again")
			wantIs(t, err, forge.ErrRefused)
		})
	}
}

func TestLabels(t *testing.T) {
	r := newRig(t)
	pull := r.open("a")
	const odd = "plan/no changes?#%"
	equal(t, r.Label(t.Context(), "1", []string{"theirs", odd}, []string{"never set"}), nil)
	equal(t, r.Label(t.Context(), "1", []string{"stepform:destroy"}, []string{odd}), nil)
	equal(t, r.Label(t.Context(), "1", nil, nil), nil)
	equal(t, pull.Labels(), []string{"stepform:destroy", "theirs"})
	wantIs(t, r.Label(t.Context(), "9", nil, []string{odd}), forge.ErrNotFound)
	// Trying again would hold up the pull request's other reports.
	r.hub.Fail(githubtest.Fault{Status: 403, Message: "You do not have permission to create labels on this repository."})
	wantIs(t, r.Label(t.Context(), "1", []string{"new"}, nil), forge.ErrRefused)
}

func TestCanWrite(t *testing.T) {
	r := newRig(t)
	for _, role := range []string{"read", "triage", "write", "maintain", "admin"} {
		r.repo.SetRole(role, role)
	}
	for account, want := range map[string]bool{
		"github:read": false, "github:triage": false, "github:write": true, "github:maintain": true, "github:admin": true,
		"github:mallory": false, "github:dependabot[bot]": false, "github:admin/permission?": false, "github:": false, "admin": false, "": false,
	} {
		if got := must(r.CanWrite(t.Context(), account)); got != want {
			t.Errorf("CanWrite(%q) = %v", account, got)
		}
	}
	r.repo.Uninstall()
	_, err := r.CanWrite(t.Context(), "github:admin")
	wantError(t, err, "cannot see it")
}

func TestChecks(t *testing.T) {
	verdicts := []forge.Verdict{forge.Pending, forge.Pending, forge.Held, forge.Failed, forge.Pending, forge.Canceled, forge.Pending, forge.Passed, "unheard of"}
	for name, c := range map[string]struct {
		change func(*rig)
		states string
		made   int
	}{
		"App":   {func(*rig) {}, "in_progress in_progress action_required failure in_progress cancelled in_progress success failure", 3},
		"token": {withToken, "pending pending failure failure pending error pending success failure", 9},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.change)
			pull := r.open("a")
			check := forge.Check{Name: "stepform", Number: "1", Commit: pull.Head(), Title: strings.Repeat("x", 140)}
			var states []string
			for _, check.Verdict = range verdicts {
				equal(t, r.Check(t.Context(), check), nil)
				states, check.URL = append(states, pull.Check().State), "https://stepform.example.com/runs/1"
			}
			equal(t, strings.Join(states, " "), c.states)
			equal(t, len(r.repo.Checks(pull.Head())), c.made)
			equal(t, pull.Check(), githubtest.Check{
				Name: "stepform", Commit: check.Commit, State: "failure", Title: check.Title, URL: check.URL, Status: name == "token",
			}, cmpopts.IgnoreUnexported(githubtest.Check{}))
			for _, check.Commit = range []string{strings.Repeat("f", 40), "main"} {
				wantIs(t, r.Check(t.Context(), check), forge.ErrNotFound)
			}
		})
	}
}

func TestRateLimitsPutAChoreOff(t *testing.T) {
	r := newRig(t)
	r.open("a")
	now := time.Unix(1_700_000_000, 0).UTC()
	type header = map[string]string
	date := now.Format(http.TimeFormat)
	for _, c := range []struct {
		fault githubtest.Fault
		want  time.Duration
	}{
		{githubtest.Fault{Status: 429, Header: header{"Retry-After": "9"}, Match: "/installation"}, 9 * time.Second},
		{githubtest.Fault{Status: 403, Header: header{"Retry-After": "8"}, Match: "/access_tokens"}, 8 * time.Second},
		{githubtest.Fault{Status: 403, Header: header{"Date": date, "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1700000600"}}, 601 * time.Second},
		{githubtest.Fault{Status: 429, Header: header{"Date": date, "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}}, time.Second},
		{githubtest.Fault{Status: 403, Header: header{"X-RateLimit-Remaining": "9", "X-RateLimit-Reset": "4000000000"}, Message: "You have exceeded a secondary rate limit."}, time.Minute},
		{githubtest.Fault{Status: 429}, time.Minute},
		{githubtest.Fault{Status: 422, Message: "was submitted too quickly", Match: "/comments"}, time.Minute},
		{githubtest.Fault{Status: 503, Header: header{"Date": date, "Retry-After": now.Add(2 * time.Minute).Format(http.TimeFormat)}}, 2 * time.Minute},
		{githubtest.Fault{Status: 429, Header: header{"Retry-After": "999999"}}, time.Hour},
		{githubtest.Fault{Status: 502}, 0},
		{githubtest.Fault{Status: 403, Message: "Resource not accessible by integration"}, 0},
	} {
		r.hub.Fail(c.fault)
		_, err := github.New(r.config, r.secrets.read).Post(t.Context(), forge.Pull{Number: "1"}, "", "hello")
		var got time.Duration
		if later, ok := errors.AsType[*forge.Throttled](err); ok {
			got = later.After
		}
		if err == nil || got != c.want || errors.Is(err, forge.ErrRefused) || errors.Is(err, forge.ErrNotFound) {
			t.Errorf("%+v gave %v, want a pause of %s", c.fault, err, c.want)
		}
	}
	must(r.Post(t.Context(), forge.Pull{Number: "1"}, "", "hello"))
	equal(t, r.hub.Writes(), 1)
}

func TestARateLimitHoldsForEveryCallerUntilItEnds(t *testing.T) {
	r := newRig(t)
	r.hub.Fail(githubtest.Fault{Status: 429, Header: map[string]string{"Retry-After": "600"}, Match: "/pulls"})
	_, err := r.OpenPulls(t.Context(), "main")
	wantError(t, err, "429")
	calls := len(r.hub.Calls())
	_, err = r.Head(t.Context())
	if later, ok := errors.AsType[*forge.Throttled](err); !ok || later.After < time.Minute || later.After > 10*time.Minute {
		t.Errorf("another caller got %v", err)
	}
	equal(t, len(r.hub.Calls()), calls)

	brief := github.New(r.config, r.secrets.read)
	r.hub.Fail(githubtest.Fault{Status: 429, Header: map[string]string{"Retry-After": "1"}})
	_, err = brief.Head(t.Context())
	wantError(t, err, "429")
	time.Sleep(time.Second)
	equal(t, must(brief.Head(t.Context())).Name, "main")
}

func TestAFailedPageFailsTheList(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"a", "b", "c"} {
		r.open(name)
	}
	r.hub.Fail(githubtest.Fault{Match: "&page=2", Status: 500})
	pulls, err := r.OpenPulls(t.Context(), "main")
	wantError(t, err, "500")
	equal(t, pulls, nil)
}

func TestACallEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}))
	defer silent.Close()
	_, err := newRig(t, withToken, func(r *rig) { r.config.APIURL = silent.URL }).Head(ctx)
	wantIs(t, err, context.Canceled)
}
