package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/oauth2/google/externalaccount"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text/mask"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBothCloudsSeeARenewedToken(t *testing.T) {
	var calls atomic.Int32
	var renewing atomic.Bool
	broker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		token := job.Token{JWT: "the-first-token", Expires: time.Now().Add(time.Second)}
		if renewing.Load() {
			// One failure must not end the renewals.
			if token.JWT = "the-second-token"; calls.Add(1) == 1 {
				w.WriteHeader(http.StatusBadGateway)
			}
		}
		_ = json.NewEncoder(w).Encode(token)
	}))
	defer broker.Close()
	// This token service gives back what it was given.
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": 1}`, r.FormValue("subject_token"))
	}))
	defer sts.Close()

	secrets := new(mask.Set)
	source := &idTokens{Broker: &brokerClient{URL: broker.URL, Patience: time.Minute}, Secrets: secrets, Log: io.Discard, Identity: job.Identity{
		Tokens: []job.TokenUse{{Name: "one", FileEnv: "ITS_FILE"}}, Google: &job.Google{Token: "one", Provider: "p"}, Azure: &job.Azure{Token: "one"},
	}}
	ctx, interrupt := context.WithCancel(t.Context())
	env, err := source.Start(ctx, t.TempDir())
	interrupt()
	must(t, err)

	var account struct {
		Audience string
		Type     string                           `json:"subject_token_type"`
		Source   externalaccount.CredentialSource `json:"credential_source"`
	}
	content, err := os.ReadFile(env["GOOGLE_APPLICATION_CREDENTIALS"])
	must(t, err)
	must(t, json.Unmarshal(content, &account))
	google, err := externalaccount.NewTokenSource(t.Context(), externalaccount.Config{
		Audience: account.Audience, SubjectTokenType: account.Type, CredentialSource: &account.Source, TokenURL: sts.URL,
	})
	must(t, err)
	azure := func(password string) string {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, env["ARM_OIDC_REQUEST_URL"]+"&audience=any", nil)
		request.Header.Set("Authorization", "Bearer "+password)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		var answer struct{ Value string }
		_ = json.NewDecoder(response.Body).Decode(&answer)
		return answer.Value
	}
	for _, want := range []string{"the-first-token", "the-second-token"} {
		for deadline := time.Now().Add(time.Minute); azure(env["ARM_OIDC_REQUEST_TOKEN"]) != want; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("Azure never got %s", want)
			}
		}
		token, err := google.Token()
		if must(t, err); token.AccessToken != want || secrets.String(want) != mask.Mark {
			t.Errorf("Google got %s, and a log would show %s", token.AccessToken, secrets.String(want))
		}
		renewing.Store(true)
	}
	if got := azure("a guess"); got != "" {
		t.Errorf("a stranger got %s", got)
	}
	must(t, source.Close())
	if _, err := os.Stat(env["ITS_FILE"]); env["ITS_FILE"] != account.Source.File || err == nil {
		t.Errorf("the file %q is not the token's, or was left behind", env["ITS_FILE"])
	}
}
