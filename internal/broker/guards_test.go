package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

var objects = []job.Object{
	job.ObjectSource, job.ObjectTree, job.ObjectFormerSource, job.ObjectFindings, job.ObjectBundle, job.ObjectPlan, job.ObjectSummary, job.ObjectErroredState,
	"log/000000", "../1/bundle.tar.gz", "",
}

// powers tries everything that a runner can ask for, and lists what it is given.
func powers(t *testing.T, j *pt.Job) string {
	t.Helper()
	var given []string
	try := func(name string, err error) {
		if err == nil {
			given = append(given, name)
		} else if status := pt.Status(err); status/100 != 4 {
			t.Errorf("%s: %d, %v", name, status, err)
		}
	}
	for _, object := range objects {
		try("get "+string(object), j.Call(job.RouteObject, job.ObjectRequest{Object: object}, nil))
		try("put "+string(object), j.Call(job.RouteObject, job.ObjectRequest{Object: object, Write: true}, nil))
	}
	try("store a tree", j.Call(job.RouteTree, job.TreeRequest{Digest: "sha256:" + strings.Repeat("0", 64)}, nil))
	try("store a path", j.Call(job.RouteTree, job.TreeRequest{Digest: "../state"}, nil))
	for _, profile := range []string{"", "dns", "unknown"} {
		var credentials job.Credentials
		err := j.Call(job.RouteCredentials, job.CredentialsRequest{Profile: profile}, &credentials)
		try("role "+strings.TrimPrefix(credentials.AccessKeyID, role), err)
	}
	for _, name := range []string{"network", "app"} {
		try("outputs of "+name, j.Call(job.RouteOutputs, job.OutputsRequest{Stack: name}, nil))
	}
	try("read state", second(j.ReadState()))
	try("write unlocked state", j.WriteState("lineage-app", 2))
	try("lock", second(j.Lock()))
	try("write state", j.WriteState("lineage-app", 2))
	_ = j.Call(job.RouteStateUnlock, nil, nil)
	return strings.Join(given, ", ")
}

func TestWhatEachKindOfJobMayDo(t *testing.T) {
	const reading = "put plan.json.gz, put summary.json, role plan, role dns-plan, outputs of network, read state"
	for kind, want := range map[job.Kind]string{
		job.Checkout: "put source.tar.gz, put former.tar.gz, put findings.json, store a tree",
		job.Preview:  "get source.tar.gz, get tree.tar.gz, " + reading,
		job.Drift:    "get source.tar.gz, get tree.tar.gz, " + reading,
		job.Plan:     "get source.tar.gz, get tree.tar.gz, put bundle.tar.gz, " + reading,
		job.Apply:    "get source.tar.gz, get tree.tar.gz, get bundle.tar.gz, get plan.json.gz, put errored.tfstate, role apply, role dns-apply, outputs of network, read state, lock, write state",
	} {
		t.Run(string(kind), func(t *testing.T) {
			_, j := started(t, kind)
			equal(t, "before the claim", powers(t, j), "")
			answers(t, "the claim", j.Claim(), http.StatusOK)
			for name, change := range map[string]func(*pt.Job){
				"no secret":       func(j *pt.Job) { j.Secret = "" },
				"a wrong secret":  func(j *pt.Job) { j.Secret += "0" },
				"another session": func(j *pt.Job) { j.Session = "another build" },
				"another kind":    func(j *pt.Job) { j.Kind = job.Kinds[(slices.Index(job.Kinds, kind)+1)%len(job.Kinds)] },
				"no runner":       func(j *pt.Job) { j.Kind = "" },
			} {
				other := *j
				change(&other)
				equal(t, "with "+name, powers(t, &other), "")
				answers(t, "a heartbeat with "+name, second(other.Beat("text")), http.StatusForbidden)
				answers(t, "a result with "+name, other.Call(job.RouteFinish, job.Result{Outcome: job.Failed}, nil), http.StatusForbidden)
			}
			equal(t, "claimed", powers(t, j), want)

			answers(t, "the result", j.Finish(job.Result{Outcome: job.Failed}), http.StatusOK)
			equal(t, "after its result", powers(t, j), map[job.Kind]string{job.Apply: "put errored.tfstate"}[kind])
		})
	}
}

func TestASecondClaimFailsTheJobAndRaisesTheAlarm(t *testing.T) {
	for _, kind := range []job.Kind{job.Checkout, job.Plan, job.Apply} {
		t.Run(string(kind), func(t *testing.T) {
			rig, j := claimed(t, kind)
			secret := j.Secret
			answers(t, "the same claim again", j.Claim(), http.StatusOK)
			equal(t, "its secret", j.Secret, secret)
			equal(t, "alarms", alarms(rig), 0)

			result, _ := j.Do()
			answers(t, "a second runner", j.Rival().Claim(), http.StatusConflict)
			equal(t, "alarms", alarms(rig), 1)
			cancel, _ := j.Beat("")
			equal(t, "the first is told to stop", cancel, true)
			answers(t, "its credentials", j.Call(job.RouteCredentials, nil, nil), http.StatusGone)

			j.Release(func(j *pt.Job) error { return j.Finish(result) })
			equal(t, "the failure names the cause", strings.Contains(fmt.Sprint(rig.Await(j.Run, run.RunFailed)), "a second runner claimed"), true)
			equal(t, "the log has the job's id or secret", strings.Contains(rig.Log(), j.ID) || strings.Contains(rig.Log(), secret), false)
		})
	}
}

func TestAClaimIsBoundToItsSession(t *testing.T) {
	rig, j := claimed(t, job.Plan)
	other := *j
	other.Session = "another build"
	answers(t, "the same nonce from elsewhere", other.Claim(), http.StatusConflict)
	equal(t, "alarms", alarms(rig), 1)
}

func TestAnotherKindOfRunnerCannotClaimOrSpoilAJob(t *testing.T) {
	rig, j := started(t, job.Apply)
	for _, kind := range []job.Kind{job.Checkout, job.Preview, job.Drift, job.Plan} {
		other := j.Rival()
		other.Kind = kind
		answers(t, string(kind), other.Claim(), http.StatusForbidden)
	}
	equal(t, "alarms", alarms(rig), 4)
	j.Release(pt.Succeed)
	rig.Await(j.Run, run.Succeeded)
}

func TestAnApplyThatWasTurnedAwayGetsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		spoil  func(*pt.Rig, *pt.Job)
		status run.Status
		detail string
	}{
		"canceled": {func(rig *pt.Rig, j *pt.Job) {
			_, _ = rig.Client(pt.Ann).Cancel(context.Background(), j.Run, api.Cancel{})
		}, run.RunCanceled, "canceled by"},
		"superseded": {func(rig *pt.Rig, _ *pt.Job) {
			rig.Await(rig.Submit(run.Request{Stacks: []string{"app"}}), run.Waiting)
		}, run.RunSuperseded, "superseded by"},
		"its rule is gone": {func(rig *pt.Rig, _ *pt.Job) { rig.Access.Config.Rules = nil }, run.RunFailed, "no rule"},
		"its secret is gone": {func(rig *pt.Rig, _ *pt.Job) {
			rig.Broker.Secrets = func(context.Context, deployment.Secret) (string, error) { return "", errors.New("not set") }
		}, run.RunFailed, "reading the secret for password: not set"},
	} {
		t.Run(name, func(t *testing.T) {
			rig, j := started(t, job.Apply)
			rig.Quiet()
			c.spoil(rig, j)
			answers(t, "the claim", j.Claim(), http.StatusGone)
			answers(t, "the claim again", j.Claim(), http.StatusGone)
			equal(t, "powers", powers(t, j), "")
			j.Release(pt.Exit)
			equal(t, "the stack says why", strings.Contains(fmt.Sprint(rig.Await(j.Run, c.status)), c.detail), true)
			ledgers, _ := rig.DB.Ledgers(t.Context(), "infra")
			equal(t, "the ledger has a half-done apply", ledgers[0].Dirty, false)
		})
	}
}

func TestACanceledApplyKeepsItsCredentialsToWriteItsState(t *testing.T) {
	rig, j := claimed(t, job.Apply)
	equal(t, "cancel", second(rig.Client(pt.Bob).Cancel(t.Context(), j.Run, api.Cancel{})), nil)
	cancel, _ := j.Beat("")
	equal(t, "it is told to stop", cancel, true)
	answers(t, "credentials", j.Call(job.RouteCredentials, nil, nil), http.StatusOK)
	s := rig.Sessions()[0]
	equal(t, "session", fmt.Sprintln(s.Role, s.Run, s.Stack, s.Approver), fmt.Sprintln(role+"apply", j.Run, "app", pt.Ann))
}

func TestAPreviewGetsOnlyPreviewValues(t *testing.T) {
	secret := func(name deployment.Secret) job.Value { return job.Value{Text: pt.SecretValue(name), Secret: true} }
	type values = map[string]job.Value
	whole := fmt.Sprint(values{"password": secret("env:PASSWORD"), "size": {Text: "large"}}, values{"API_KEY": secret("env:API_KEY"), "DB_KEY": secret("env:DB_KEY")}, []string{})
	for kind, want := range map[job.Kind]string{
		job.Preview: fmt.Sprint(values{"password": {Text: "stand-in"}}, values{"DB_KEY": secret("env:DB_READ_KEY")}, []string{"size", "API_KEY"}),
		job.Plan:    whole,
		job.Apply:   whole,
	} {
		t.Run(string(kind), func(t *testing.T) {
			_, j := claimed(t, kind)
			work := j.Description.Work
			equal(t, "values", fmt.Sprint(work.Variables, work.Env, work.Withheld), want)
			equal(t, "it has the repository's token", j.Description.Source != nil, false)
			equal(t, "it has a digest and an engine", work.Digest != "" && work.Engine.Version != "", kind == job.Apply)
		})
	}
}

func TestOnlyACheckoutGetsTheRepositorysToken(t *testing.T) {
	_, j := claimed(t, job.Checkout)
	source := j.Description.Source
	equal(t, "source", fmt.Sprintln(source.URL, source.Branch, source.Token), fmt.Sprintln("https://git.example.com/infra", "main", pt.SecretValue("env:GIT_TOKEN")))
	equal(t, "it has a stack's values", j.Description.Work != nil, false)
}

func TestMalformedCalls(t *testing.T) {
	rig, j := started(t, job.Plan)
	rig.Quiet()
	// Embedded, nothing vouches for the caller.
	rig.Broker.Caller = nil
	for name, c := range map[string]struct {
		method, route, id, body string
		want                    int
	}{
		"an unknown route": {http.MethodPost, "/v1/other", j.ID, "{}", http.StatusNotFound},
		"a GET":            {http.MethodGet, job.RouteClaim, j.ID, "{}", http.StatusNotFound},
		"no job":           {http.MethodPost, job.RouteClaim, "", "{}", http.StatusNotFound},
		"an unknown job":   {http.MethodPost, job.RouteClaim, "NOSUCHJOB", "{}", http.StatusNotFound},
		"a very long id":   {http.MethodPost, job.RouteClaim, strings.Repeat("J", 5000), "{}", http.StatusNotFound},
		"no JSON":          {http.MethodPost, job.RouteClaim, j.ID, "nonce", http.StatusBadRequest},
		"a short nonce":    {http.MethodPost, job.RouteClaim, j.ID, `{"nonce": "1"}`, http.StatusBadRequest},
		"a huge body":      {http.MethodPost, job.RouteClaim, j.ID, `{"nonce": "` + strings.Repeat("n", 2<<20) + `"}`, http.StatusBadRequest},
		"no claim":         {http.MethodPost, job.RouteHeartbeat, j.ID, "{}", http.StatusForbidden},
	} {
		request, answer := httptest.NewRequest(c.method, c.route, strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header.Set(job.HeaderID, c.id)
		rig.Broker.ServeHTTP(answer, request)
		equal(t, name, answer.Code, c.want)
		equal(t, name+" is explained", strings.HasPrefix(answer.Body.String(), `{"error":"`), true)
	}
	j.Release(pt.Succeed)
	rig.Await(j.Run, run.Waiting)
}
