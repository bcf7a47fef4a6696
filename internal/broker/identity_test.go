package broker_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/issuer"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// plainIssuer writes what it was asked to sign.
type plainIssuer struct{}

func (plainIssuer) Token(_ context.Context, subject, audience string, _ issuer.Job) (job.Token, error) {
	return job.Token{JWT: audience + " " + subject}, nil
}

func TestATokenNamesWhatTheJobReallyIs(t *testing.T) {
	for name, c := range map[string]struct {
		kind    job.Kind
		request run.Request
	}{
		"checkout": {job.Checkout, run.Request{}},
		"preview":  {job.Preview, run.Request{Kind: run.Preview}},
		"plan":     {job.Plan, run.Request{}},
		"apply":    {job.Apply, run.Request{}},
		"unlock":   {job.Apply, run.Request{Kind: run.Unlock, Lock: "a-lock"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig := pt.New(t, pt.Deployment+"    tokens: {vault: {audience: the-operators}}\n")
			rig.Broker.Issuer = plainIssuer{}
			rig.Commit(pt.Stack("app", "v1"))
			held := rig.Hold(c.kind, map[bool]string{true: "app"}[c.kind != job.Checkout])
			c.request.Stacks = []string{"app"}
			r, err := rig.Client(pt.Admin).Start(t.Context(), api.RunRequest(c.request))
			if err != nil {
				t.Fatal(err)
			} else if name == "apply" {
				rig.Approve(r.ID, "app")
			}
			j := held.Started()
			var token job.Token
			ask := func(name string) error {
				return j.Call(job.RouteToken, map[string]string{"name": name, "audience": "the-runners"}, &token)
			}
			answers(t, "before the claim", ask("vault"), http.StatusForbidden)
			answers(t, "the claim", j.Claim(), http.StatusOK)
			if c.kind == job.Checkout {
				answers(t, "a checkout", ask("vault"), http.StatusForbidden)
				return
			}
			answers(t, "a token that the rule lacks", ask("google"), http.StatusForbidden)
			answers(t, "the rule's token", ask("vault"), http.StatusOK)
			equal(t, "the token", token.JWT, "the-operators repo:infra:stack:app:job:"+name)
			answers(t, "finishing", j.Finish(job.Result{Outcome: job.Failed}), http.StatusOK)
			answers(t, "after the end", ask("vault"), http.StatusGone)
		})
	}
}
