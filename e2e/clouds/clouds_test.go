package clouds

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/issuer"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	ana         = "ana@example.com"
	pool        = "projects/123/locations/global/workloadIdentityPools/ci/providers/stepform"
	tenant      = "00000000-0000-0000-0000-00000000000a"
	planClient  = "00000000-0000-0000-0000-00000000000b"
	applyClient = "00000000-0000-0000-0000-00000000000c"
	exchange    = "api://AzureADTokenExchange"

	config = `version: 1
repositories: [{name: infra, url: "$REPO", branch: main, poll: 0s}]
people: [{email: ` + ana + `}]
rules:
  - match: "**"
    trust_group: prod
    google:
      provider: ` + pool + `
      plan_service_account: plan@acme.iam.gserviceaccount.com
      apply_service_account: apply@acme.iam.gserviceaccount.com
    azure: {tenant_id: ` + tenant + `, plan_client_id: ` + planClient + `, apply_client_id: ` + applyClient + `}
    tokens:
      vault: {audience: "https://vault.example.com", env: VAULT_JWT}
`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

// verify checks a token as a cloud would, knowing only the issuer's address.
func verify(t *testing.T, url, audience, token string) (subject string, claims issuer.Job, err error) {
	provider, err := oidc.NewProvider(t.Context(), url)
	if err != nil {
		return "", claims, err
	}
	verified, err := provider.Verifier(&oidc.Config{ClientID: audience}).Verify(t.Context(), token)
	if err != nil {
		return "", claims, err
	}
	return verified.Subject, claims, verified.Claims(&claims)
}

func TestEachJobGetsTokensForItsOwnKind(t *testing.T) {
	t.Parallel()
	const name = "envs/prod:job:apply"
	s, seen := h.New(t, h.OpenTofu), t.TempDir()
	s.WrapEngine(t, `case $1 in plan|apply)
	out=`+text.ShellQuote(seen)+`/$1; mkdir -p "$out"; env >"$out/env"
	cp "$GOOGLE_APPLICATION_CREDENTIALS" "$STEPFORM_OIDC_FILE_GOOGLE" "$STEPFORM_OIDC_FILE_AZURE" "$STEPFORM_OIDC_FILE_VAULT" "$out"
	echo "careless: $VAULT_JWT $ARM_OIDC_REQUEST_TOKEN"
esac
exec "$ENGINE" "$@"`)
	s.Commit(h.Files{name + "/main.tf": `resource "terraform_data" "a" {}`})
	server := s.Serve(t, config, "GOOGLE_CREDENTIALS=inherited", "GOOGLE_OAUTH_ACCESS_TOKEN=inherited", "ARM_CLIENT_SECRET=inherited", "ARM_ACCESS_KEY=inherited")
	user := server.As(t, ana)
	waiting := user.Run(t, h.Waiting, "run")
	user.Run(t, h.Done, "approve", waiting.ID).Want(t, h.Stacks{name: run.Applied})
	log, bundle := user.Log(t, waiting.ID, name), unpackBundle(t, s.Data)
	h.Contains(t, log, "careless: *** ***")

	for kind, client := range map[string]string{"plan": planClient, "apply": applyClient} {
		ofStack := "repo:infra:stack:envs/prod%3Ajob%3Aapply:job:" + kind
		for file, want := range map[string]struct{ audience, subject string }{
			"google.jwt": {"https://iam.googleapis.com/" + pool, ofStack},
			"vault.jwt":  {"https://vault.example.com", ofStack},
			"azure.jwt":  {exchange, "repo:infra:group:prod:job:" + kind},
		} {
			token := read(t, seen, kind, file)
			subject, claims, err := verify(t, server.URL, want.audience, token)
			must(t, err)
			if subject != want.subject || claims.Stack != name || claims.Kind != kind || claims.Run != waiting.ID || claims.Commit != waiting.Commit {
				t.Errorf("%s of the %s has %s, %+v", file, kind, subject, claims)
			}
			if approved := claims.Digest == waiting.Stack(t, name).Digest && slices.Equal(claims.Approvers, []string{ana}); approved != (kind == "apply") {
				t.Errorf("%s of the %s says of its approval: %+v", file, kind, claims)
			}
			h.Contains(t, log, subject)
			h.Lacks(t, log+bundle, token)
		}
		var account struct {
			Type, Audience string
			URL            string                `json:"service_account_impersonation_url"`
			Source         struct{ File string } `json:"credential_source"`
		}
		must(t, json.Unmarshal([]byte(read(t, seen, kind, "google.json")), &account))
		if account.Type != "external_account" || account.Audience != "//iam.googleapis.com/"+pool || !strings.Contains(account.URL, "/"+kind+"@acme.") {
			t.Errorf("the %s's Google credentials are %+v", kind, account)
		}
		if _, err := os.Stat(account.Source.File); err == nil {
			t.Errorf("%s outlives its job", account.Source.File)
		}
		env := read(t, seen, kind, "env")
		h.Contains(t, env, "ARM_CLIENT_ID="+client, "STEPFORM_OIDC_FILE_GOOGLE="+account.Source.File)
		h.Lacks(t, env, "inherited", "ARM_OIDC_TOKEN")
	}
	h.Lacks(t, bundle, planClient, "plan@acme")

	// The old key verifies for as long as it is listed, and a name used again is a new key.
	token := read(t, seen, "apply", "vault.jwt")
	for _, step := range []struct {
		keys  string
		valid bool
	}{{`["2", "1"]`, true}, {`["2"]`, false}, {`["2", "1"]`, false}} {
		server.Stop(t)
		server = s.Serve(t, config+"issuer: {keys: "+step.keys+"}\n")
		_, err := oidc.NewRemoteKeySet(t.Context(), server.URL+issuer.KeysPath).VerifySignature(t.Context(), token)
		if (err == nil) != step.valid {
			t.Errorf("with the keys %s, the first key's token gets %v", step.keys, err)
		}
	}
}

// unpackBundle returns the text of the only saved plan and of all that travels with it.
func unpackBundle(t *testing.T, data string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(data, "objects", "runs", "*", "*", "*", "bundle.tar.gz"))
	if len(found) != 1 {
		t.Fatalf("the bundles are %v", found)
	}
	dir := t.TempDir()
	must(t, archive.Tree.Unpack(strings.NewReader(read(t, found[0])), dir))
	saved := read(t, dir, "saved.tfplan")
	plan, err := zip.NewReader(strings.NewReader(saved), int64(len(saved)))
	must(t, err)
	var all bytes.Buffer
	for _, files := range []fs.FS{os.DirFS(dir), plan} {
		must(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := fs.ReadFile(files, name)
			all.Write(content)
			return err
		}))
	}
	return all.String()
}
