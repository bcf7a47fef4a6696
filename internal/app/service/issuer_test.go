package service

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/issuer"
)

func TestDoctorChecksTheIssuer(t *testing.T) {
	with := func(rule, keys string) *fixture {
		return newFixture(t, strings.Replace(everyRole, `rules: [{match: "**"}]`, `rules: [{match: "**", `+rule+`}]`, 1)+keys)
	}
	want := func(f *fixture, status, part string) {
		t.Helper()
		if got := f.service.checks(t.Context()); len(got) != 1 || got[0].Status != status || !strings.Contains(got[0].Detail, part) {
			t.Errorf("got %+v, want %s with %q", got, status, part)
		}
	}
	if got := newFixture(t, everyRole).service.checks(t.Context()); len(got) > 0 {
		t.Errorf("without tokens: %+v", got)
	}
	const vault, google = "tokens: {vault: {audience: vault}}", "google: {provider: projects/1/locations/global/workloadIdentityPools/pool/providers/stepform}"
	want(with(vault, ""), api.CheckOK, address)
	want(with(google, ""), api.CheckWarning, "public HTTPS")
	want(with(google, "url: https://10.0.0.1\n"), api.CheckWarning, "public HTTPS")
	want(with(google, "url: https://stepform.example.com\n"), api.CheckOK, "https://stepform.example.com")

	var copied atomic.Pointer[fixture]
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := copied.Load(); f != nil {
			f.handler.ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer host.Close()
	elsewhere := "issuer: {url: " + host.URL + "}\n"
	f := with(vault, elsewhere)
	want(f, api.CheckFailed, "404")
	copied.Store(with(vault, ""))
	want(f, api.CheckFailed, issuer.DiscoveryPath+" names the issuer")
	copied.Store(with(vault, elsewhere))
	want(f, api.CheckFailed, "other keys")
	copied.Store(f)
	want(f, api.CheckOK, host.URL)
}
