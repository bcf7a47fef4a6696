package runner

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// externalAccount is Google's credential file for workload identity. Its
// libraries read the token's file again for every exchange.
type externalAccount struct {
	Type             string `json:"type"`
	Audience         string `json:"audience"`
	SubjectTokenType string `json:"subject_token_type"`
	TokenURL         string `json:"token_url"`
	ImpersonationURL string `json:"service_account_impersonation_url,omitempty"`
	Source           struct {
		File string `json:"file"`
	} `json:"credential_source"`
}

func (s *idTokens) wireGoogle(env map[string]string) error {
	google := s.Identity.Google
	if google == nil {
		return nil
	}
	account := externalAccount{
		Type: "external_account", Audience: "//iam.googleapis.com/" + google.Provider,
		SubjectTokenType: "urn:ietf:params:oauth:token-type:jwt", TokenURL: "https://sts.googleapis.com/v1/token",
	}
	account.Source.File = s.file(google.Token)
	if google.ServiceAccount != "" {
		account.ImpersonationURL = "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/" + google.ServiceAccount + ":generateAccessToken"
	}
	content, err := json.Marshal(account)
	if err != nil {
		return err
	}
	file := filepath.Join(s.dir, "google.json")
	env["GOOGLE_APPLICATION_CREDENTIALS"], env["CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE"] = file, file
	return os.WriteFile(file, content, 0o600)
}

// wireAzure serves the token as GitHub Actions does. The providers and the
// backend ask such an address whenever they need a token, whereas they read
// ARM_OIDC_TOKEN_FILE_PATH once, and would prefer it.
func (s *idTokens) wireAzure(env map[string]string) (err error) {
	azure := s.Identity.Azure
	if azure == nil {
		return nil
	}
	password := rand.Text()
	s.Secrets.Add(password)
	bearer := func(r *http.Request) string {
		_, value, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		return value
	}
	// The audience in the query is ignored: the rule has chosen it.
	s.server, err = serveLoopback(password, bearer, func(w http.ResponseWriter, _ *http.Request) {
		token, err := os.ReadFile(s.file(azure.Token))
		if err != nil {
			http.Error(w, err.Error(), http.StatusFailedDependency)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(struct {
			Value string `json:"value"`
		}{string(token)})
	})
	if err != nil {
		return err
	}
	// Some clients add "&audience=" to the address, so it has a query already.
	env["ARM_OIDC_REQUEST_URL"], env["ARM_OIDC_REQUEST_TOKEN"] = s.server.URL+"/token?api-version=2.0", password
	env["ARM_TENANT_ID"], env["ARM_CLIENT_ID"] = azure.TenantID, azure.ClientID
	env["ARM_USE_OIDC"], env["ARM_USE_CLI"], env["ARM_USE_MSI"] = "true", "false", "false"
	if azure.SubscriptionID != "" {
		env["ARM_SUBSCRIPTION_ID"] = azure.SubscriptionID
	}
	return nil
}
