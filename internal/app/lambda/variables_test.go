package lambda

import (
	"encoding/json"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestWebHasTheBrokerLookForRotatedSecrets(t *testing.T) {
	rig := pipelinetest.New(t, pipelinetest.Base+"rules: [{match: a, variables: {size: {secret: 'ssm:size'}}}]\n")
	a := pipelinetest.Stack("a", "v1")
	a.Declared = []string{"size"}
	rig.Commit(a)
	rig.Deploy(run.Request{})
	rig.Quiet()

	var broker *Deployment
	value, reads := "rotated", 0
	aws := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Amz-Target") == "AmazonSSM.GetParameter" {
			reads++
			_ = json.NewEncoder(w).Encode(map[string]map[string]string{"Parameter": {"Value": value}})
			return
		}
		body, _ := io.ReadAll(r.Body)
		if _, err := Broker(broker)(r.Context(), event[BrokerEvent](t, string(body))); err != nil || r.URL.Path != "/2015-03-31/functions/"+broker.own.Name+"-broker/invocations" {
			t.Errorf("%s: %v", r.URL.Path, err)
		}
	}
	broker = start(t, aws)
	web := start(t, aws)
	for _, d := range []*Deployment{broker, web} {
		d.db.Reader, d.db.Records, d.db.Objects, d.access.Config, d.db.Clock = rig.DB.Reader, rig.DB.Records, rig.DB.Objects, rig.Access.Config, rig.Now
	}
	Web(web)
	check := func(want run.Standing, wantReads int) {
		t.Helper()
		ledgers, _ := web.db.Ledgers(t.Context(), "infra")
		if got, err := web.control.Standings(t.Context(), "infra", ledgers); err != nil || got["a"] != want || reads != wantReads {
			t.Errorf("got %v after %d reads (%v), want %s after %d", got, reads, err, want, wantReads)
		}
	}
	check(run.StandsUnapplied, 1)
	value = pipelinetest.SecretValue(deployment.Secret("ssm:size"))
	check(run.StandsUnapplied, 1)
	rig.Advance(lookEvery + time.Second)
	check(run.StandsApplied, 2)
}
