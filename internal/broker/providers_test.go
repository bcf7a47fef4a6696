package broker_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func awsProvider(version string, write bool) job.ProviderRequest {
	aws := job.Provider{Address: "registry.terraform.io/hashicorp/aws", Version: version, Platform: "linux_amd64"}
	return job.ProviderRequest{Package: job.Package{Provider: aws}, Write: write}
}

func sharing(t *testing.T, kind job.Kind) (*pt.Rig, *pt.Job) {
	t.Helper()
	rig, j := started(t, kind)
	rig.Broker.SharesProviders = true
	if err := j.Claim(); err != nil {
		t.Fatal(err)
	}
	return rig, j
}

func TestOnlyTheDefaultBranchAddsProviders(t *testing.T) {
	const ok, no = http.StatusOK, http.StatusForbidden
	for kind, want := range map[job.Kind]struct{ read, add int }{
		job.Checkout: {no, no}, job.Preview: {ok, no}, job.Drift: {ok, ok}, job.Plan: {ok, ok}, job.Apply: {ok, ok},
	} {
		t.Run(string(kind), func(t *testing.T) {
			_, j := sharing(t, kind)
			var link job.Link
			answers(t, "reading", j.Call(job.RouteProvider, awsProvider("6.0.0", false), &link), want.read)
			if link.URL != "" && second(j.Follow(http.MethodPut, link, []byte("other"))) == nil {
				t.Error("a link for reading took a write")
			}
			answers(t, "writing", j.Call(job.RouteProvider, awsProvider("6.0.0", true), nil), want.add)
		})
	}
}

func TestTheProviderStoreNamesOnlyPackages(t *testing.T) {
	_, j := sharing(t, job.Drift)
	for _, version := range []string{"", "..", "../../../../../runs/x", "1/2", strings.Repeat("1", 400)} {
		answers(t, version, j.Call(job.RouteProvider, awsProvider(version, true), nil), http.StatusBadRequest)
	}
	for _, hash := range []string{"h1:", "h1:../x", "zh:" + strings.Repeat("A", 43) + "="} {
		asked := awsProvider("6.0.0", true)
		asked.Hash = hash
		answers(t, hash, j.Call(job.RouteProvider, asked, nil), http.StatusBadRequest)
	}
}

// A voucher was a runner's word for the hash of a provider that no lock file pinned.
func TestNoRouteTakesAVoucher(t *testing.T) {
	rig, j := sharing(t, job.Drift)
	voucher := `"address": "registry.terraform.io/hashicorp/aws", "version": "6.0.0", "platform": "linux_amd64", "origin": "o", "hash": "h1:` + strings.Repeat("A", 43) + `="`
	// A runner of format 1 is answered, and what it says is dropped.
	answers(t, "vouching", j.Call("/v1/provider/seal", json.RawMessage(`{"vouchers": [{`+voucher+`}]}`), nil), http.StatusOK)
	answers(t, "writing", j.Call(job.RouteProvider, json.RawMessage(`{"write": true, `+voucher+`}`), nil), http.StatusOK)

	held := rig.Hold(job.Preview, "app")
	rig.Submit(run.Request{Kind: run.Preview, Stacks: []string{"app"}})
	if told, _ := json.Marshal(held.Claimed().Description.Work.Providers); string(told) != "{}" {
		t.Errorf("a preview is told %s", told)
	}
}
