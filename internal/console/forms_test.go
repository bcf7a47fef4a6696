package console_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	ct "github.com/stepform/stepform/internal/testkit/consoletest"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// cookies is the header with which a browser would go on from the answer.
func (a answer) cookies() []string {
	pairs := lo.Map(a.Result().Cookies(), func(c *http.Cookie, _ int) string { return c.Name + "=" + c.Value })
	return []string{"Cookie", strings.Join(pairs, "; ")}
}

func TestEveryFormHasOneEffectHoweverOftenItIsSent(t *testing.T) {
	t.Parallel()
	scene, guarded := ct.NewScene(t), ct.NewGuarded(t)
	for _, c := range []struct {
		site         *ct.Site
		page, button string
		fields       []string
		action       string
	}{
		{scene.Site, "/runs/" + scene.Failed, "Retry", nil, "run"},
		{scene.Site, "/runs/new", "Start", []string{"kind", "preview", "stacks", "network"}, "run"},
		{scene.Site, "/freezes", "Freeze", []string{"pattern", "nothing", "reason", "An incident"}, "freeze"},
		{scene.Site, "/freezes/lift?pattern=nothing", "Lift", nil, "unfreeze"},
		{scene.Site, "/stacks/show?stack=sandbox/lab", "Unlock", []string{"lock", "4f2a"}, "state-unlock"},
		{scene.Site, "/stacks/show?stack=platform/dns", "Unlock", nil, "state-unlock"},
		{scene.Site, "/runs/" + scene.Waiting, "Reject services/api", []string{"comment", "No"}, "reject"},
		{scene.Site, "/runs/" + scene.Waiting, "Cancel the run", nil, "cancel"},
		{guarded.Site, "/drift", "Remediate", nil, "run"},
		{guarded.Site, "/drift", "Check now", nil, "run"},
		{guarded.Site, guarded.Pages()["denied-preview-plan"], "Waive the denial", []string{"comment", "ticket 7"}, "waive"},
		{guarded.Site, guarded.Pages()["denied-plan"], "Waive the denial", []string{"comment", "ticket 7"}, "waive"},
		{guarded.Site, guarded.Pages()["denied-plan"], "Approve, destroying 1", nil, "approve"},
	} {
		person := lo.Ternary(c.site == scene.Site, ct.Admin, ct.Approver)
		own := func() []audit.Event {
			return lo.Filter(trail(t, c.site), func(e audit.Event, _ int) bool { return e.Channel == "console" })
		}
		page, before := as(t, c.site, person).get(c.page), len(own())
		var taps sync.WaitGroup
		answers := make([]answer, 4)
		for i := range 3 {
			taps.Go(func() { answers[i] = page.press(c.button, c.fields...) })
		}
		taps.Wait()
		c.site.Quiet()
		answers[3] = page.press(c.button, c.fields...)
		places := lo.UniqMap(answers, func(a answer, _ int) string { return a.is(http.StatusSeeOther).Header().Get("Location") })
		if events := own(); len(places) != 1 || len(events) != before+1 || events[0].Action != c.action {
			t.Errorf("%s led to %q, and did %+v", c.button, places, events[:len(events)-before])
		}
	}
}

func TestAFreshPageStartsAnotherRunButNoSecondOpenRetry(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.Commit(pt.Stack("app", "v1"))
	pat := as(t, site, ct.Planner)
	first := runOf(pat.get("/runs/new").press("Start"))
	site.Await(first, run.Waiting)
	second := runOf(pat.get("/runs/new").press("Start"))
	site.Await(first, run.RunSuperseded)
	pat.get("/runs/" + second).press("Cancel the run").onward()
	site.Await(second, run.RunCanceled)

	retry := func() string { return runOf(pat.get("/runs/" + second).press("Retry")) }
	open := retry()
	site.Await(open, run.Waiting)
	if again := retry(); again != open {
		t.Errorf("run %s retries what %s still does", again, open)
	}
	pat.get("/runs/" + open).press("Cancel the run").onward()
	site.Await(open, run.RunCanceled)
	if retry() == open {
		t.Error("a retry that has ended keeps another from starting")
	}
}

func TestATapWhoseConnectionIsDroppedDecidesAllItsPlans(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.Commit(pt.Stack("a", "v1"), pt.Stack("b", "v1"))
	id := site.Submit(run.Request{})
	site.Await(id, run.Waiting)
	form := url.Values{"approve": {value(as(t, site, ct.Approver).get("/").need("button", "Approve 2 stacks"), "value")}}
	dropped, drop := context.WithCancel(t.Context())
	drop()
	r := httptest.NewRequestWithContext(dropped, http.MethodPost, "/runs/"+id+"/decide", strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.AddCookie(&http.Cookie{Name: ct.Cookie, Value: ct.Approver})
	w := httptest.NewRecorder()
	if site.Console.ServeHTTP(w, r); w.Code != http.StatusSeeOther {
		t.Fatalf("status %d", w.Code)
	}
	site.Await(id, run.Succeeded)
}

func TestAnotherAnswerIsNoRepeat(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	id := waiting(site, "github:pat")
	anns, bobs := as(t, site, ct.Approver).get("/"), as(t, site, ct.Second).get("/")
	anns.press("Approve").onward()
	site.Await(id, run.Succeeded)
	for _, refused := range []answer{anns.press("Reject", "comment", "Wait"), anns.press("Approve", "comment", "Wait"), bobs.press("Approve", "comment", "Wait")} {
		refused.is(http.StatusConflict).shows("Nothing was decided", "app: approved by ann@example.com, applied", "Wait")
	}
}

func TestARefusedFormComesBackAsItWasTyped(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	waiting(site, "github:pat")
	ann := as(t, site, ct.Approver)
	again := ann.get("/freezes").press("Freeze", "pattern", "envs/[", "reason", `An "incident"`).is(http.StatusBadRequest).shows("Nothing was done", "is not a pattern")
	again.press("Freeze", "pattern", "envs/**").onward().shows("envs/**", `An "incident"`)

	// The comment follows the link to the plan that replaced its own, and goes to no other.
	old := ann.get("/")
	site.Commit(pt.Stack("app", "v2"))
	newer := site.Submit(run.Request{})
	site.Await(newer, run.Waiting)
	refused := old.press("Approve", "comment", "Read it all").is(http.StatusConflict)
	ann.send(http.MethodGet, value(refused.need("a", "app: replaced by a newer run"), "href"), nil, refused.cookies()...).shows("Read it all")
	site.Commit(pt.Stack("app", "v3"))
	site.Await(site.Submit(run.Request{}), run.Waiting)
	ann.send(http.MethodGet, "/", nil, refused.cookies()...).shows("Approve").lacks("Read it all")
}

func TestAnEndedSessionLeadsBackToThisSiteAlone(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	for referer, want := range map[string]string{
		"http://example.com/freezes?x=1": "/freezes?x=1", "http://example.com//elsewhere.example": "/freezes", "": "/freezes",
		`http://example.com/\elsewhere.example`: "/%5Celsewhere.example",
	} {
		out := as(t, site, "").send(http.MethodPost, "/freezes", url.Values{"reason": {strings.Repeat("long ", 2000)}}, "Referer", referer)
		out.is(http.StatusUnauthorized).shows("Nothing was done", "long long")
		back := as(t, site, ct.Approver).send(http.MethodGet, "/", nil, out.cookies()...).is(http.StatusSeeOther)
		if got, login := back.Header().Get("Location"), value(out.need("a", "Sign in"), "href"); got != want || login != "/auth/login?next="+url.QueryEscape(want) {
			t.Errorf("%q leads to %s and %s", referer, login, got)
		}
	}
}

func TestNewsIsOnlyOfStacksThatTheReaderSees(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	id := waiting(site, "github:pat")
	shown := value(as(t, site, ct.Approver).get("/").root.LastChild.LastChild, "data-shown")
	site.Approve(id, "app")
	site.Await(id, run.Succeeded)
	refresh := func(person string) answer {
		headers := []string{"Stepform-Refresh", "1", "Stepform-Shown", "junk " + id + "/99/0/0/0/x " + shown}
		return as(t, site, person).send(http.MethodGet, "/", nil, headers...).is(http.StatusOK)
	}
	refresh(ct.Approver).shows("app: approved by")
	refresh(ct.Elsewhere).lacks("app:")
}

func TestAWaiverOfScriptsIsForTheFailureThatThePageShowed(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	fail := func(version string) string {
		s := pt.Stack("app", version)
		s.Flow = &flow.Flow{Name: "smoke", Rounds: []flow.Round{{Apply: &flow.Hooks{After: []flow.Script{{Run: "probe"}}}}}}
		site.Commit(s)
		site.On(job.Apply, "app", pt.Fail("the script failed"))
		id := site.Submit(run.Request{})
		site.Approve(id, "app")
		site.Await(id, run.RunFailed)
		return id
	}
	ann := as(t, site, ct.Approver)
	first := fail("v1")
	old := ann.get("/runs/" + first)
	second := fail("v2")
	old.press("Waive the scripts", "comment", "Flaky").is(http.StatusConflict).shows("applied again since, in run "+second, "Flaky")
	// Nor does a button that waives a denial stand in for one that waives scripts.
	ann.send(http.MethodPost, "/runs/"+second+"/decide", url.Values{"waive": {"0:0:x"}, "comment": {"Flaky"}}).is(http.StatusConflict)
	ann.get("/runs/" + first).lacks("Waive the scripts")
	page := ann.get("/runs/" + second)
	page.press("Waive the scripts").is(http.StatusBadRequest).shows("needs a reason")
	page.press("Waive the scripts", "comment", "Flaky").onward().shows("ann@example.com has waived the scripts")
	if last := trail(t, site)[0]; last.Action != "waive" || !strings.HasSuffix(last.Detail, second+": Flaky") {
		t.Errorf("the last event is %+v", last)
	}
}

func TestARepeatIsKnownThoughItsCommentNamesAHiddenStack(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.Commit(pt.Stack("prod/db", "v1"), pt.Stack("sandbox/lab", "v1"))
	site.Await(site.Submit(run.Request{}), run.Waiting)
	page := as(t, site, ct.Elsewhere).get("/")
	for range 2 {
		page.press("Reject", "comment", "After prod/db").onward().shows("rejected by "+ct.Elsewhere, "After [hidden]")
	}
}
