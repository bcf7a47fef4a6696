package github_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

const someCommit = "0123456789abcdef0123456789abcdef01234567"

type inbox struct {
	http.Handler
	log     bytes.Buffer
	mu      sync.Mutex
	events  []forge.Event
	failure error
}

func newInbox(read github.Secrets, repositories ...deployment.Repository) *inbox {
	in := &inbox{}
	in.Handler = github.Webhook(repositories, read, func(ctx context.Context, e forge.Event) error {
		in.mu.Lock()
		defer in.mu.Unlock()
		if err := errors.Join(in.failure, ctx.Err()); err != nil {
			return err
		}
		in.events = append(in.events, e)
		return nil
	}, slog.New(slog.NewTextHandler(&in.log, nil)))
	return in
}

func (in *inbox) take() []forge.Event {
	in.mu.Lock()
	defer in.mu.Unlock()
	events := in.events
	in.events = nil
	return events
}

func (in *inbox) answer(r *http.Request) int {
	w := httptest.NewRecorder()
	in.ServeHTTP(w, r)
	return w.Code
}

func hooked(name string, secret deployment.Secret) deployment.Repository {
	return deployment.Repository{Name: name, Provider: deployment.ProviderGitHub, WebhookSecret: secret}
}

func signed(event, body, secret string) *http.Request {
	return githubtest.Delivery{ID: "1", Event: event, Body: []byte(body)}.Request("/webhooks/github", secret)
}

func pushTo(repository string) string {
	return fmt.Sprintf(`{"ref": "refs/heads/a+b é", "after": %q, "repository": {"full_name": %q}}`, someCommit, repository)
}

func TestWhatPeopleDoBecomesEvents(t *testing.T) {
	r := newRig(t)
	r.config.Name = "Acme/Infra"
	in := newInbox(r.secrets.read, r.config)
	server := httptest.NewServer(in)
	defer server.Close()
	r.hub.SendTo(server.URL)
	expect := func(want ...forge.Event) []forge.Event {
		t.Helper()
		for i := range want {
			want[i].Repository = r.config.Name
		}
		got := in.take()
		equal(t, got, want, cmpopts.IgnoreFields(forge.Event{}, "At", "Comment.Created", "Comment.ID"))
		return got
	}

	next := r.repo.Push("alice", "next", nil)
	expect(forge.Event{Kind: forge.Pushed, Branch: "next", Head: next})
	pull := r.repo.Open(githubtest.Proposal{Author: "mallory", Fork: true, Files: files{"a": "a"}})
	changed := func() forge.Event { return forge.Event{Kind: forge.PullChanged, Number: "1", Head: pull.Head()} }
	equal(t, expect(changed())[0].At, must(r.Pull(t.Context(), "1")).Updated)
	for _, act := range []func(){
		func() { pull.Push("mallory", nil) }, func() { pull.SetDraft(true) }, func() { pull.SetDraft(false) },
		func() { pull.Retarget("next") }, func() { pull.DeleteFork(); pull.Close() }, pull.Reopen,
	} {
		act()
		expect(changed())
	}
	pull.Lock()
	pull.Comment("bob", "try /stepform plan")
	expect()
	id := pull.Comment("bob", "/stepform plan envs/prod\r\n")
	got := expect(forge.Event{Kind: forge.Commanded, Number: "1", Comment: &forge.Comment{Author: "github:bob", Body: "/stepform plan envs/prod\r\n"}})
	equal(t, got[0].Comment.ID, id)
	equal(t, *got[0].Comment, must(r.Comments(t.Context(), "1"))[1])

	pressed := pull.Head()
	equal(t, r.Check(t.Context(), forge.Check{Name: "stepform", Number: "1", Commit: pressed, Verdict: forge.Held}), nil)
	pull.Push("mallory", nil)
	expect(changed())
	r.repo.Rerun("bob", pressed)
	deliveries := r.hub.Deliveries()
	r.hub.Deliver(deliveries[len(deliveries)-1])
	rerun := forge.Event{Kind: forge.Commanded, Number: "1", Head: pressed, Comment: &forge.Comment{Author: "github:bob", Body: "/stepform plan --commit " + pressed}}
	got = expect(rerun, rerun)
	equal(t, got[0].Comment.ID, got[1].Comment.ID)

	queued := pull.Enqueue()
	group := &forge.Group{Number: "1", Head: queued.Head, Base: next, Ref: "refs/heads/" + queued.Branch, Branch: "next"}
	expect(forge.Event{Kind: forge.GroupQueued, Group: group})
	pull.Merge("bob", githubtest.Queue)
	expect(forge.Event{Kind: forge.Pushed, Branch: "next", Head: queued.Head}, changed(), forge.Event{Kind: forge.GroupDropped, Group: group})
}

func TestAnEventOutlivesItsBodysBuffer(t *testing.T) {
	in := newInbox(secrets{"env:A": "a"}.read, hooked("acme/infra", "env:A"))
	var want []forge.Event
	for _, branch := range []string{"first", "again", "third"} {
		equal(t, in.answer(signed("push", strings.Replace(pushTo("acme/infra"), "a+b é", branch, 1), "a")), http.StatusAccepted)
		want = append(want, forge.Event{Kind: forge.Pushed, Repository: "acme/infra", Branch: branch, Head: someCommit})
	}
	equal(t, in.take(), want)
}

func TestAnswers(t *testing.T) {
	overridden := hooked("acme/infra", "env:A")
	overridden.App = "env:APP"
	in := newInbox(secrets{"env:A": "a", "env:B": "b", "env:APP": `{"webhook_secret": "app"}`, "env:BARE": `{"id": 1}`}.read,
		overridden, hooked("acme/other", "env:B"), hooked("acme/polled", ""), deployment.Repository{Name: "acme/git", Provider: deployment.ProviderGit},
		deployment.Repository{Name: "acme/bare", Provider: deployment.ProviderGitHub, App: "env:BARE"})
	push := pushTo("acme/infra")
	header := func(name, value string) *http.Request {
		r := signed("push", push, "a")
		r.Header.Set(name, value)
		return r
	}
	const repository = `{"repository": {"full_name": "acme/infra"}}`
	for name, c := range map[string]struct {
		request *http.Request
		want    int
	}{
		"JSON":                        {signed("push", push, "a"), 202},
		"a form":                      {signed("push", "payload="+url.QueryEscape(push), "a"), 202},
		"text that is not UTF-8":      {signed("push", "{\"message\": \"\xff\\ud83d\", "+push[1:], "a"), 202},
		"ping":                        {signed("ping", `{"zen": "z"}`, "b"), 200},
		"an unknown event":            {signed("star", push, "a"), 200},
		"an unknown repository":       {signed("push", pushTo("acme/unknown"), "a"), 200},
		"another provider's":          {signed("push", pushTo("acme/git"), "a"), 200},
		"a tag":                       {signed("push", strings.Replace(push, "heads", "tags", 1), "a"), 202},
		"no signature":                {header("X-Hub-Signature-256", ""), 401},
		"a signature that is not hex": {header("X-Hub-Signature-256", "sha256=zz"), 401},
		"an empty signature":          {header("X-Hub-Signature-256", "sha256="), 401},
		"a wrong secret":              {signed("push", push, "c"), 401},
		"another repository's secret": {signed("push", push, "b"), 401},
		"that, in another case":       {signed("push", pushTo("ACME/infra"), "b"), 401},
		"that, with two names":        {signed("push", `{"repository": {"full_name": "acme/other"}, `+push[1:], "b"), 401},
		"the overridden secret":       {signed("push", push, "app"), 401},
		"a repository without one":    {signed("push", pushTo("acme/polled"), "a"), 401},
		"an empty key":                {signed("push", pushTo("acme/bare"), ""), 401},
		"unknown and wrongly signed":  {signed("push", pushTo("acme/unknown"), "c"), 401},
		"malformed and wrongly so":    {signed("push", "{", "c"), 401},
		"no event":                    {header("X-GitHub-Event", ""), 400},
		"an empty body":               {signed("push", "", "a"), 400},
		"cut short":                   {signed("push", push[:40], "a"), 400},
		"trailing text":               {signed("push", push+"x", "a"), 400},
		"null":                        {signed("push", "null", "a"), 400},
		"a broken form":               {signed("push", "payload=%zz", "a"), 400},
		"an option for a commit":      {signed("push", strings.Replace(push, someCommit, "--upload-pack=x", 1), "a"), 400},
		"no pull request":             {signed("pull_request", repository, "a"), 400},
		"no comment":                  {signed("issue_comment", repository, "a"), 400},
		"no group":                    {signed("merge_group", `{"action": "destroyed", `+repository[1:], "a"), 400},
		"too large":                   {signed("push", push+strings.Repeat(" ", 25<<20), "a"), 413},
		"GET":                         {httptest.NewRequest(http.MethodGet, "/", nil), 405},
	} {
		t.Run(name, func(t *testing.T) {
			in.log.Reset()
			equal(t, in.answer(c.request), c.want)
			if name == "a tag" {
				equal(t, in.take(), []forge.Event{{Kind: forge.Tagged, Repository: "acme/infra"}})
			} else if c.want == 202 {
				equal(t, in.take(), []forge.Event{{Kind: forge.Pushed, Repository: "acme/infra", Branch: "a+b é", Head: someCommit}})
			} else {
				equal(t, in.take(), nil)
				equal(t, strings.Count(in.log.String(), "\n"), 1)
			}
		})
	}
}

func TestADeliveryIsAcceptedOnlyOnceItIsStored(t *testing.T) {
	known := secrets{}
	in := newInbox(known.read, hooked("acme/infra", "env:A"))
	push := func() *http.Request { return signed("push", pushTo("acme/infra"), "a") }
	equal(t, in.answer(push()), 503)
	known["env:A"], in.failure = "a", errors.New("the disk is full")
	equal(t, in.answer(push()), 503)

	in.failure = nil
	hungUp, hangUp := context.WithCancel(t.Context())
	hangUp()
	equal(t, in.answer(push().WithContext(hungUp)), 202)
	equal(t, len(in.take()), 1)
}

func TestABurstReadsTheSecretOnceAndANewSecretTakesAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int32
		secret := "old"
		in := newInbox(func(context.Context, deployment.Secret) (string, error) {
			reads.Add(1)
			time.Sleep(time.Second)
			return secret, nil
		}, hooked("acme/infra", "env:A"))
		var group sync.WaitGroup
		for range 200 {
			group.Go(func() { equal(t, in.answer(signed("push", pushTo("acme/infra"), "old")), 202) })
		}
		group.Wait()
		equal(t, len(in.take()), 200)
		equal(t, reads.Load(), 1)

		secret = "new"
		time.Sleep(time.Minute)
		equal(t, in.answer(signed("push", pushTo("acme/infra"), "old")), 401)
		equal(t, in.answer(signed("push", pushTo("acme/infra"), "new")), 202)
	})
}

// BenchmarkWebhook is the handler's own cost for a pull request's delivery, without storing it.
func BenchmarkWebhook(b *testing.B) {
	hub := githubtest.New(b)
	hub.NewRepo("acme/infra", files{"a": "a"}).Open(githubtest.Proposal{})
	deliveries := hub.Deliveries()
	opened := deliveries[len(deliveries)-1]
	in := newInbox(secrets{"env:A": "a"}.read, hooked("acme/infra", "env:A"))
	b.SetBytes(int64(len(opened.Body)))
	for b.Loop() {
		if code := in.answer(opened.Request("/", "a")); code != 202 || len(in.take()) != 1 {
			b.Fatal(code)
		}
	}
}
