package issuer_test

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"flag"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"pgregory.net/rapid"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/issuer"
	"github.com/stepform/stepform/internal/store/sqlite"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSubjects(t *testing.T) {
	for want, j := range map[string]issuer.Job{
		"repo:acme/infra:stack:envs/prod@eu:job:plan":  {Repository: "acme/infra", Stack: "envs/prod@eu", Kind: "plan"},
		"repo:infra:stack:a%3Ajob%3Aapply:job:preview": {Repository: "infra", Stack: "a:job:apply", Kind: "preview"},
		"repo:infra:stack:%C3%A9%20%2A%25%7E:job:plan": {Repository: "infra", Stack: "é *%~", Kind: "plan"},
		"repo:infra:group:prod:job:apply":              {Repository: "infra", Stack: "a", Group: "prod", Kind: "apply"},
	} {
		if got := j.GroupSubject(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNoTwoJobsShareASubject(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	name := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat("x", rapid.SampledFrom([]int{0, 58, 96, 300}).Draw(t, "padding")) + rapid.StringMatching(`(a|é|:|%3A|~|:job:|:stack:){1,4}`).Draw(t, "end")
	})
	seen := map[string]issuer.Job{}
	rapid.Check(t, func(t *rapid.T) {
		j := issuer.Job{Repository: name.Draw(t, "repository"), Stack: name.Draw(t, "stack"), Kind: rapid.SampledFrom([]string{"preview", "apply"}).Draw(t, "kind")}
		subject := j.Subject()
		if parts := strings.Split(subject, ":"); len(subject) > issuer.MaxSubject || len(parts) != 6 || parts[5] != j.Kind {
			t.Fatalf("%+v has %s", j, subject)
		}
		if other, ok := seen[subject]; ok && (other.Repository != j.Repository || other.Stack != j.Stack) {
			t.Fatalf("%+v and %+v share %s", j, other, subject)
		}
		seen[subject] = j
	})
}

// roundTrip publishes the keys, and verifies a token as a cloud would.
func roundTrip(t *testing.T, keys func(context.Context) ([]issuer.Key, error)) {
	t.Helper()
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	defer server.Close()
	i := &issuer.Issuer{Keys: keys, Now: time.Now, URL: func(context.Context) (string, error) { return server.URL, nil }}
	for pattern, handler := range i.Routes(slog.New(slog.DiscardHandler)) {
		mux.Handle(pattern, handler)
	}
	token, err := i.Token(t.Context(), "subject", "audience", issuer.Job{Stack: "app"})
	must(t, err)
	provider, err := oidc.NewProvider(t.Context(), server.URL)
	must(t, err)
	verified, err := provider.Verifier(&oidc.Config{ClientID: "audience"}).Verify(t.Context(), token.JWT)
	must(t, err)
	var claims struct{ Aud, Stack string }
	if must(t, verified.Claims(&claims)); verified.Subject != "subject" || claims.Stack != "app" || !verified.Expiry.Equal(token.Expires) {
		t.Errorf("got %+v with %+v", verified, claims)
	}
	late := &oidc.Config{ClientID: "audience", Now: func() time.Time { return time.Now().Add(issuer.Life + time.Second) }}
	if _, err := provider.Verifier(late).Verify(t.Context(), token.JWT); err == nil {
		t.Error("the token outlives its life")
	}
}

func TestProcessesAgreeOnAKeptKey(t *testing.T) {
	records, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	must(t, err)
	defer records.Close()
	var ids [3]string
	var all sync.WaitGroup
	for i := range ids {
		all.Go(func() {
			if keys, err := (&issuer.Kept{Records: records, Names: []string{"1"}}).Keys(t.Context()); err == nil {
				ids[i] = keys[0].ID()
			}
		})
	}
	if all.Wait(); ids[0] == "" || ids[0] != ids[1] || ids[1] != ids[2] {
		t.Errorf("the keys are %q", ids)
	}
	roundTrip(t, (&issuer.Kept{Records: records, Names: []string{"2", "1"}}).Keys)
}

func TestKMSSigns(t *testing.T) {
	const first, second = "arn:aws:kms:us-east-1:111111111111:key/new", "arn:aws:kms:us-east-1:111111111111:key/old"
	private := map[string]*rsa.PrivateKey{}
	for _, arn := range []string{first, second} {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		must(t, err)
		private[arn] = key
	}
	var reads atomic.Int32
	awsenv.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		var in struct {
			KeyID, MessageType, SigningAlgorithm string
			Message                              []byte
		}
		_ = json.NewDecoder(r.Body).Decode(&in)
		out := map[string][]byte{}
		switch target := r.Header.Get("X-Amz-Target"); {
		case target == "TrentService.GetPublicKey":
			reads.Add(1)
			out["PublicKey"], _ = x509.MarshalPKIXPublicKey(private[in.KeyID].Public())
		case target == "TrentService.Sign" && in.KeyID == first && in.MessageType == "DIGEST" && in.SigningAlgorithm == "RSASSA_PKCS1_V1_5_SHA_256":
			out["Signature"], _ = rsa.SignPKCS1v15(nil, private[in.KeyID], crypto.SHA256, in.Message)
		default:
			t.Errorf("KMS got %s: %+v", target, in)
		}
		_ = json.NewEncoder(w).Encode(out)
	})
	cfg, err := new(awsutil.LazyConfig).Get(t.Context())
	must(t, err)
	keys := issuer.KMSKeys(cfg, []string{first, second})
	for range 2 {
		roundTrip(t, func(context.Context) ([]issuer.Key, error) { return keys, nil })
	}
	if reads.Load() != 2 || keys[0].ID() != "new" {
		t.Errorf("two public keys took %d calls, and the first is %s", reads.Load(), keys[0].ID())
	}
}
