package awsutil

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/stepform/stepform/internal/testkit/awsenv"
)

const (
	server = "stepform.example.com"
	ana    = "arn:aws:sts::111111111111:assumed-role/Admin/ana"
)

// serveSTS checks signatures as STS does, by signing what arrived, and counts the calls.
func serveSTS(t *testing.T, arn string) *atomic.Int32 {
	calls := new(atomic.Int32)
	awsenv.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		query := r.URL.Query()
		signature := query.Get("X-Amz-Signature")
		query.Del("X-Amz-Signature")
		again, _ := http.NewRequest(r.Method, "http://"+r.Host+r.URL.Path+"?"+query.Encode(), nil)
		again.Header.Set(audienceHeader, r.Header.Get(audienceHeader))
		when, _ := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
		const emptyBody = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
		keys := aws.Credentials{AccessKeyID: awsenv.AccessKey, SecretAccessKey: awsenv.SecretKey}
		signed, _, _ := v4.NewSigner().PresignHTTP(r.Context(), keys, again, emptyBody, "sts", awsenv.Region, when)
		if !strings.HasSuffix(signed, "X-Amz-Signature="+signature) {
			http.Error(w, `<ErrorResponse><Error><Code>SignatureDoesNotMatch</Code></Error></ErrorResponse>`, http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `<GetCallerIdentityResponse><GetCallerIdentityResult><Arn>%s</Arn></GetCallerIdentityResult></GetCallerIdentityResponse>`, arn)
	})
	return calls
}

func token(t *testing.T) string {
	token, err := TokenSource("Stepform.example.com")(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func TestTokenWorksAtItsServerAlone(t *testing.T) {
	calls, token, v := serveSTS(t, ana), token(t), new(TokenVerifier)
	for range 2 {
		if got, err := v.Verify(t.Context(), token, server); got != ana || err != nil || calls.Load() != 1 {
			t.Fatalf("got %q, %v after %d calls", got, err, calls.Load())
		}
	}
	if _, err := v.Verify(t.Context(), token, "other.example.com"); !errors.Is(err, ErrTokenRefused) {
		t.Errorf("at another server: %v", err)
	}
}

func TestBadTokensNeverReachSTS(t *testing.T) {
	calls, good := serveSTS(t, ana), token(t)
	with := func(name string, values ...string) string {
		raw, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(good, TokenPrefix))
		query, _ := url.ParseQuery(string(raw))
		query[name] = values
		return TokenPrefix + base64.RawURLEncoding.EncodeToString([]byte(query.Encode()))
	}
	at := func(d time.Duration) string { return time.Now().Add(d).UTC().Format("20060102T150405Z") }
	for name, token := range map[string]string{
		"empty": "", "not base64": TokenPrefix + "!", "no prefix": strings.TrimPrefix(good, TokenPrefix),
		"another action": with("Action", "GetSessionToken"), "two actions": with("Action", "GetCallerIdentity", "AssumeRole"),
		"a stray parameter": with("RoleArn", "a"), "no audience": with("X-Amz-SignedHeaders", "host"),
		"expired": with("X-Amz-Date", at(-time.Hour)), "future": with("X-Amz-Date", at(time.Hour)), "lasting": with("X-Amz-Expires", "86400"),
		"no region": with("X-Amz-Credential", "a/20260101/s3-us-west-1/sts/aws4_request"),
	} {
		if _, err := new(TokenVerifier).Verify(t.Context(), token, server); !errors.Is(err, ErrTokenRefused) || calls.Load() != 0 {
			t.Errorf("%s: got %v after %d calls", name, err, calls.Load())
		}
	}
}

func TestJobSessionCannotSignIn(t *testing.T) {
	serveSTS(t, "arn:aws:sts::111111111111:assumed-role/Admin/sf=r1,envs.prod")
	if _, err := new(TokenVerifier).Verify(t.Context(), token(t), server); !errors.Is(err, ErrTokenRefused) {
		t.Errorf("got %v", err)
	}
}

func TestOutageIsNoRefusal(t *testing.T) {
	awsenv.Serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	_, err := new(TokenVerifier).Verify(t.Context(), token(t), server)
	if err == nil || errors.Is(err, ErrTokenRefused) || strings.Contains(err.Error(), "X-Amz-Signature") {
		t.Errorf("got %v", err)
	}
}

func TestEndpointFollowsTheSignersRegion(t *testing.T) {
	awsenv.Use(t, "")
	os.Unsetenv("AWS_ENDPOINT_URL")
	if got, err := new(TokenVerifier).endpoint(t.Context(), "eu-west-1"); got.String() != "https://sts.eu-west-1.amazonaws.com" || err != nil {
		t.Errorf("got %s, %v", got.String(), err)
	}
}
