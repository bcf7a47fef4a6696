package notify_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/oauth2-proxy/mockoidc"

	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/config/deployment"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// network serves the deployment's address in process, and the provider's over loopback.
type network struct {
	site http.Handler
	t    *testing.T
}

func (n network) RoundTrip(r *http.Request) (*http.Response, error) {
	if !strings.HasPrefix(r.URL.String(), base) {
		lacks(n.t, r.URL.String(), "approve")
		return http.DefaultTransport.RoundTrip(r)
	}
	served := httptest.NewRequest(r.Method, r.URL.String(), r.Body)
	served.Header = r.Header
	recorder := httptest.NewRecorder()
	n.site.ServeHTTP(recorder, served)
	return recorder.Result(), nil
}

func TestWithAnIdentityProviderALinkNeedsItsOwner(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	provider, err := mockoidc.NewServer(nil)
	check(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	check(provider.Start(listener, nil))
	t.Cleanup(func() { provider.Server.Close() })
	w := newWorld(t, fmt.Sprintf("%s\nsign_in: {issuer: %q, client_id: %q, client_secret: 'env:OIDC'}", bySRE, provider.Issuer(), provider.ClientID))
	site := (&service.Service{
		DB: w.DB, Access: w.Access, Control: w.Control, URL: w.notifier.URL,
		Secrets: func(context.Context, deployment.Secret) (string, error) { return provider.ClientSecret, nil },
	}).Handler()
	id := w.waiting("app")
	address := w.link(pt.Ann)

	// browser returns a way to open the link, or to post its form, as that account.
	browser := func(email string) func(method string, status int, parts ...string) string {
		provider.QueueUser(&mockoidc.MockUser{Subject: email, Email: email, EmailVerified: true})
		jar, _ := cookiejar.New(nil)
		client := &http.Client{Jar: jar, Transport: network{site, t}}
		return func(method string, status int, parts ...string) string {
			t.Helper()
			r := form(address, "approve", "", "0")
			r.Method, r.RequestURI = method, ""
			response, err := client.Do(r)
			check(err)
			defer response.Body.Close()
			got := answer{httptest.NewRecorder(), t}
			got.WriteHeader(response.StatusCode)
			_, err = io.Copy(got, response.Body)
			check(err)
			return got.want(status, parts...).Body.String()
		}
	}
	bob := browser(pt.Bob)
	bob(http.MethodPost, http.StatusUnauthorized, "Nothing was decided", "Your session has ended", "/auth/login?next=")
	lacks(t, bob(http.MethodGet, http.StatusForbidden, "someone else's"), value)
	bob(http.MethodPost, http.StatusForbidden, "someone else's")
	ann := browser("Ann@Example.com")
	ann(http.MethodGet, http.StatusOK, "Approve app?", value)
	w.wantStatuses(id, "app:awaiting_approval")
	ann(http.MethodPost, http.StatusOK, "Approved")
	w.wantStatuses(id, "app:applied")
}
