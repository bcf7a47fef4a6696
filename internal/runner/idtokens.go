package runner

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text/mask"
)

// envTokenFile, with a token's name in capitals after it, has the path of that token's file.
const envTokenFile = "STEPFORM_OIDC_FILE_"

// longestNap keeps a machine that has slept from waiting out a timer with a dead token.
const longestNap = 20 * time.Second

// idTokens keeps a job's identity tokens fresh, and points other clouds' providers
// and backends at them. All of it goes by way of the environment and of files outside
// the bundle, so a saved plan holds neither a token nor the identity that made it.
// Set its exported fields, then Start it.
type idTokens struct {
	Broker   *brokerClient
	Identity job.Identity
	// Secrets learns each token before the engine does.
	Secrets *mask.Set
	Log     io.Writer

	dir      string
	stop     context.CancelFunc
	renewers sync.WaitGroup
	server   *loopbackServer
}

// Start writes the tokens under dir and returns the engine's environment for
// them. They are renewed until Close, even after ctx has ended, since an
// interrupted apply has still to write its state.
func (s *idTokens) Start(ctx context.Context, dir string) (env map[string]string, err error) {
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.dir, s.stop, env = filepath.Join(dir, "identity"), stop, map[string]string{}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	if err := os.Mkdir(s.dir, 0o700); err != nil {
		return nil, err
	}
	for _, use := range s.Identity.Tokens {
		token, err := s.fetch(ctx, use.Name, s.Broker.Call)
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(s.Log, "stepform: the token for %s has the subject %s\n", use.Name, token.Subject)
		s.renewers.Go(func() { s.renew(lasting, use.Name, token.Expires) })
		env[envTokenFile+strings.ToUpper(use.Name)] = s.file(use.Name)
		if use.Env != "" {
			env[use.Env] = token.JWT
		}
		if use.FileEnv != "" {
			env[use.FileEnv] = s.file(use.Name)
		}
	}
	return env, errors.Join(s.wireGoogle(env), s.wireAzure(env))
}

// Close stops the renewals and removes the tokens.
func (s *idTokens) Close() error {
	s.stop()
	s.renewers.Wait()
	if s.server != nil {
		_ = s.server.Close()
	}
	return os.RemoveAll(s.dir)
}

func (s *idTokens) file(name string) string { return filepath.Join(s.dir, name+".jwt") }

// fetch replaces the token's file whole, so that no reader sees half of one.
func (s *idTokens) fetch(ctx context.Context, name string, ask func(ctx context.Context, route string, in, out any) error) (token job.Token, err error) {
	if err := ask(ctx, job.RouteToken, job.TokenRequest{Name: name}, &token); err != nil {
		return token, fmt.Errorf("getting the token for %s: %w", name, err)
	}
	s.Secrets.Add(token.JWT)
	return token, renameio.WriteFile(s.file(name), []byte(token.JWT), 0o600, renameio.WithTempDir(s.dir))
}

// renew replaces a token when a third of its life has gone, which leaves time for a broker that is away.
func (s *idTokens) renew(ctx context.Context, name string, expires time.Time) {
	third := max(time.Until(expires)/3, time.Second)
	// Round drops the monotonic clock, which stands still during sleep.
	due, failing := time.Now().Round(0).Add(third), false
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(third, longestNap)):
		}
		if time.Now().Before(due) {
			continue
		}
		_, err := s.fetch(ctx, name, s.Broker.Try)
		if err == nil {
			due = time.Now().Round(0).Add(third)
		} else if !failing && ctx.Err() == nil {
			fmt.Fprintf(s.Log, "stepform: %v: trying again\n", err)
		}
		failing = err != nil
	}
}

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
