package notify_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAMailScannerSendsGETAndHEADToEveryLink(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.waiting("a", "b")
	var writes atomic.Int32
	w.Intercept(func(op pt.Op, do func() error) error {
		if op.Writes() {
			writes.Add(1)
		}
		return do()
	})
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodGet} {
		for _, query := range []string{"", "?plan=0", "?plan=1&decision=approve"} {
			a := w.ask(httptest.NewRequest(method, w.link(pt.Ann)+query, nil)).want(http.StatusOK)
			if h := a.Header(); h.Get("Referrer-Policy") != "strict-origin" || h.Get("Cache-Control") != "no-store" {
				t.Errorf("headers: %v", h)
			}
		}
	}
	if w.wantStatuses(id, "a:awaiting_approval b:awaiting_approval"); writes.Load() > 0 {
		t.Errorf("reading wrote %d times", writes.Load())
	}
	w.post(w.link(pt.Ann), "approve", w.get(w.link(pt.Ann)).plans()...).want(http.StatusOK, "Approved")
	w.wantStatuses(id, "a:applied b:applied")
	lacks(t, w.Log(), strings.TrimPrefix(w.link(pt.Ann), base+link.Route))
}

func TestAnApprovalArrivesBeforeThePlanOrForAnEarlierPlan(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.merge("cy", pt.Stack("app", "v1", "network"), pt.Stack("network", "v1"))
	// The link is for network, and app has no plan yet.
	early := w.link(pt.Bob)
	w.post(early, "approve", "0").want(http.StatusBadRequest)
	w.post(early, "approve", "0", "1").want(http.StatusBadRequest)
	w.wantStatuses(id, "app:queued network:awaiting_approval")

	w.On(job.Apply, "network", pt.Stale)
	old := w.channel(deploys, 1)
	w.post(w.link(pt.Ann), "approve", "1").want(http.StatusOK)
	w.work()
	w.get(early).want(http.StatusGone, "This plan has been replaced")
	w.post(early, "approve", "1").want(http.StatusGone, "This plan has been replaced")
	w.click(old, "Approve", "UBOB")
	contains(t, w.whisper("UBOB"), "replaced by a newer plan")
	w.wantStatuses(id, "app:queued network:awaiting_approval")
	if now := w.slack.In(deploys)[0]; len(now.Buttons()) > 0 || len(w.channel(deploys, 2).Buttons()) != 3 {
		t.Errorf("the buttons did not move to a new message:\n%s", now)
	}

	second := w.link(pt.Bob)
	newer := w.merge("cy", pt.Stack("app", "v1", "network"), pt.Stack("network", "v2"))
	w.post(second, "approve", "1").want(http.StatusGone, "replaced by a newer run")
	w.wantStatuses(newer, "app:queued network:awaiting_approval")
}

func TestTheAuthorOrSomeoneOutsideTheTeamApproves(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.merge("ann", pt.Stack("app", "v1"))
	w.inbox(pt.Ann, 0)
	asked := w.channel(deploys, 1)
	for user, why := range map[string]string{"UANN": "wrote this change", "UCY": "not in the team sre", "UNOBODY": "slack: UNOBODY"} {
		w.click(asked, "Approve", user)
		contains(t, w.whisper(user), why)
	}
	if now := w.channel(deploys, 1); now.Updates > 0 {
		t.Errorf("a refusal reached the channel:\n%s", now)
	}

	// The author may read the plan, and reject it.
	w.click(asked, "View plan", "UANN")
	own := linkPattern.FindString(w.whisper("UANN"))
	lacks(t, w.get(own).want(http.StatusOK, "You wrote this change").Body.String(), `value="approve"`)
	w.post(own, "approve", "0").want(http.StatusForbidden, "wrote this change")
	w.click(asked, "View plan", "UCY")
	lacks(t, w.whisper("UCY"), link.Route)
	w.wantStatuses(id, "app:awaiting_approval")
	w.post(own, "reject", "0").want(http.StatusOK, "Rejected")
	if d := w.AwaitStack(id, "app", run.Rejected).Gate.Decisions[0]; d.Channel != "slack" {
		t.Errorf("decision: %+v", d)
	}
}

func TestALinkDecidesOneStackAtATimeAndEachOnce(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.waiting("a", "b")
	address := w.link(pt.Ann)
	lacks(t, w.get(address).want(http.StatusOK, "aws_s3_bucket.old", pt.Cy, "Retire the old bucket", "Approve all 2, destroying 4").Body.String(), value)
	one := w.get(address+"?plan=1").want(http.StatusOK, "Approve b?", value)
	w.ask(form(address, "reject", " not <today>\r\n", one.plans()...)).want(http.StatusOK, "Rejected", "Go on to 1 waiting plan")
	d := w.AwaitStack(id, "b", run.Rejected).Gate.Decisions[0]
	if d.Actor != pt.Ann || d.Channel != "email" || d.Comment != "not <today>" {
		t.Errorf("decision: %+v", d)
	}
	w.post(address, "approve", "0", "1").want(http.StatusGone, "This link has been used", "Nothing was decided")
	w.wantStatuses(id, "a:awaiting_approval b:rejected")
	w.post(address, "approve", w.get(address).plans()...).want(http.StatusOK)
	w.wantStatuses(id, "a:applied b:rejected")
	lacks(t, w.get(address).want(http.StatusGone, "This link has been used", "applied").Body.String(), value, "<today>")
	w.get(w.link(pt.Bob)).want(http.StatusGone, "This has been decided", "Approved by "+pt.Ann)
}

func TestABadLinkOrFormSaysWhyAndChangesNothing(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.waiting("app")
	address := w.link(pt.Ann)
	elsewhere := another(t, bySRE)
	elsewhere.waiting("app")
	both := func(address string, status int, title string) {
		t.Helper()
		lacks(t, w.get(address).want(status, title).Body.String(), "aws_s3_bucket", value)
		w.post(address, "approve", "0").want(status, title)
	}
	both(address[:len(address)-9], http.StatusBadRequest, "altered")
	both(base+link.Route, http.StatusBadRequest, "altered")
	both(elsewhere.link(pt.Ann), http.StatusForbidden, "another deployment")

	w.post(address, "maybe", "0").want(http.StatusBadRequest)
	w.post(address, "approve").want(http.StatusBadRequest)
	w.get(address + "?plan=7").want(http.StatusNotFound)
	w.ask(form(address, "approve", strings.Repeat("x", 2001), "0")).want(http.StatusConflict, "the comment has 2001 bytes")
	w.ask(httptest.NewRequest(http.MethodDelete, address, nil)).want(http.StatusMethodNotAllowed)
	crossSite := form(address, "approve", "", "0")
	crossSite.Header.Set("Sec-Fetch-Site", "cross-site")
	w.ask(crossSite).want(http.StatusForbidden, "another site")

	config := w.Access.Config
	ann := slices.IndexFunc(config.People, func(p deployment.Person) bool { return p.Email == pt.Ann })
	config.People[ann].Teams = nil
	both(address, http.StatusForbidden, "no longer")
	config.People = slices.Delete(config.People, ann, ann+1)
	both(address, http.StatusForbidden, "no longer")
	w.wantStatuses(id, "app:awaiting_approval")

	w.Advance(25 * time.Hour)
	both(w.link(pt.Bob), http.StatusGone, "This link has expired")
	if w.applies(id) > 0 {
		t.Error("something was applied")
	}
}

func TestALinkTellsOfAFreezeWhileItLasts(t *testing.T) {
	w := newWorld(t, bySRE)
	w.waiting("app")
	if err := w.Control.Freeze(t.Context(), access.Itself, "", "**", "a failover"); err != nil {
		t.Fatal(err)
	}
	w.get(w.link(pt.Ann)).want(http.StatusOK, "the apply will wait", "a failover")
	if err := w.Control.Unfreeze(t.Context(), access.Itself, "", "**", "", ""); err != nil {
		t.Fatal(err)
	}
	lacks(t, w.get(w.link(pt.Ann)).want(http.StatusOK).Body.String(), "a failover")
}

func TestALargePlanIsPaged(t *testing.T) {
	w := newWorld(t, bySRE)
	large := plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Destroy: 5000}}}
	for i := range 5000 {
		large.Resources = append(large.Resources, plan.Resource{Address: fmt.Sprintf("aws_instance.web[%d]", i), Action: "delete"})
	}
	w.On(job.Plan, "app", pt.Plan(large))
	w.merge("cy", pt.Stack("app", "v1"))
	contains(t, w.inbox(pt.Ann, 1).Text, "and 4992 more, 4992 of them destroyed")
	lacks(t, w.get(w.link(pt.Ann)).want(http.StatusOK, "Page 1 of 25", "?page=2&plan=0").Body.String(), "web[4999]")
	w.get(w.link(pt.Ann)+"?page=25&plan=0").want(http.StatusOK, "web[4999]", "Approve, destroying 5000")
}

func TestFiftyDecisionsThroughLinksAndButtonsHaveOneOutcome(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.waiting("app")
	asked, links := w.channel(deploys, 1), []string{w.link(pt.Ann), w.link(pt.Bob)}
	var deciders sync.WaitGroup
	var accepted, clicks atomic.Int32
	var told sync.Map
	start := make(chan struct{})
	for i := range 50 {
		decision, who := []string{"Approve", "Reject"}[i/2%2], i/4%2
		if i%2 == 0 {
			deciders.Go(func() {
				<-start
				if a := w.post(links[who], strings.ToLower(decision), "0"); a.Code == http.StatusOK {
					// A repeat of the answer that counted is told so too.
					if _, repeated := told.LoadOrStore(fmt.Sprint([]string{pt.Ann, pt.Bob}[who], decision == "Approve"), true); !repeated {
						accepted.Add(1)
					}
				} else if a.Code != http.StatusGone {
					t.Errorf("status %d:\n%s", a.Code, a.Body)
				}
			})
			continue
		}
		// A click is only queued, so the race is between the tasks and the links.
		if w.press(asked, decision, []string{"UANN", "UBOB"}[who], "") == http.StatusOK {
			clicks.Add(1)
		}
		deciders.Go(func() {
			<-start
			if _, err := w.DB.Outbox.Work(t.Context(), w.notifier.Tasks()); err != nil {
				t.Error(err)
			}
		})
	}
	close(start)
	deciders.Wait()
	w.work()

	s, err := w.DB.Stack(t.Context(), run.Ref{Run: id})
	if err != nil || len(s.Gate.Decisions) != 1 {
		t.Fatalf("%v: %+v", err, s.Gate)
	}
	status, applies := run.Rejected, 0
	if s.Gate.Decisions[0].Approve {
		status, applies = run.Applied, 1
	}
	refused := len(w.slack.Whispers("UANN")) + len(w.slack.Whispers("UBOB"))
	winners := int(clicks.Load()) - refused
	if _, same := told.Load(fmt.Sprint(s.Gate.Decisions[0].Actor, s.Gate.Decisions[0].Approve)); same && winners == 1 {
		winners--
	}
	if winners += int(accepted.Load()); s.Status != status || w.applies(id) != applies || winners != 1 {
		t.Errorf("%s after %+v, with %d applies and %d people told that theirs counted", s.Status, s.Gate.Decisions, w.applies(id), winners)
	}
}
