//go:build deployed

package signin

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"testing"

	"github.com/oauth2-proxy/mockoidc"

	h "github.com/stepform/stepform/e2e/harness"
	chromium "github.com/stepform/stepform/internal/testkit/browser"
)

// serveWithProvider has a provider that behaves as real ones do: it shows a page
// on which to choose an account, and then remembers the choice unless it is prompted.
func serveWithProvider(t *testing.T) (*h.Site, *h.Server) {
	provider, err := mockoidc.NewServer(nil)
	must(t, err)
	var mu sync.Mutex
	var current string
	must(t, provider.AddMiddleware(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if query := r.URL.Query(); r.URL.Path == mockoidc.AuthorizationEndpoint {
				mu.Lock()
				defer mu.Unlock()
				if query.Has("as") {
					current = query.Get("as")
				} else if current == "" || query.Has("prompt") {
					w.Header().Set("Content-Type", "text/html")
					w.Header().Set("Cache-Control", "no-store")
					for _, name := range []string{"ana", "bo", "stranger"} {
						fmt.Fprintf(w, `<p><a id="%s" href="?%s&as=%[1]s">Choose %[1]s</a>`, name, query.Encode())
					}
					return
				}
				provider.QueueUser(&mockoidc.MockUser{Subject: current, Email: current + "@example.com", EmailVerified: true})
			}
			next.ServeHTTP(w, r)
		})
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, provider.Start(listener, nil))
	t.Cleanup(func() { provider.Server.Close() })
	keys := fmt.Sprintf("sign_in: {issuer: %q, client_id: %q, client_secret: 'env:OIDC'}\n", provider.Issuer(), provider.ClientID)
	s, server, _ := serve(t, deployment+keys, "OIDC="+provider.ClientSecret)
	return s, server
}

func TestTheWrongAccountCanBeSwitched(t *testing.T) {
	_, server := serveWithProvider(t)
	b := chromium.New(t)
	b.Open(server.URL + "/audit?q=sign")
	b.Follow(".primary")
	b.Follow("#stranger")
	b.Await("does not know stranger@example.com")
	b.Follow("#switch")
	b.Follow("#bo")
	b.Await("only the admins")

	b.Click(".account summary")
	b.Follow(".account button")
	b.Follow(".primary")
	b.Follow("#ana")
	b.Open(server.URL + "/audit?" + url.Values{"q": {"sign-out"}}.Encode())
	b.Await(bo + ", in one browser")
}

func TestBackAfterSigningInIsNoRefusal(t *testing.T) {
	s, server := serveWithProvider(t)
	b := chromium.New(t)
	back := func(who string) {
		t.Helper()
		chromium.Eval[bool](b, "(history.back(), true)")
		b.Await("This browser is signed in as " + who)
		if status := b.Follow("main .primary"); status != http.StatusOK {
			t.Errorf("the way on gives %d", status)
		}
	}
	b.Open(server.URL)
	b.Follow(".primary")
	b.Follow("#ana")
	back(ana)

	b.Open(h.JSON[struct{ URL string }](t, s.Shell, h.Done, "console", bo).URL)
	b.Follow("button.primary")
	back(bo)
}

func TestCancelingALoginEndsTheCommand(t *testing.T) {
	s, server := serveWithProvider(t)
	b, laptop := chromium.New(t), s.With("STEPFORM_DATA=", "STEPFORM_SERVER="+server.URL)
	// It can be canceled before signing in, after a refusal, and at the question.
	for _, clicks := range [][]string{{}, {".primary", "#stranger"}, {".primary", "#switch", "#bo"}} {
		login := laptop.Start(t, "login")
		b.Open(addressToOpen(t, login))
		for _, selector := range clicks {
			b.Follow(selector)
		}
		b.Follow("#cancel")
		b.Await("The sign-in is canceled")
		h.Contains(t, login.Wait(t).Want(t, h.Failed).Stderr, "canceled in the browser")
	}
	if files := savedLogins(t, s.Home); len(files) > 0 {
		t.Errorf("a token was kept in %s", files)
	}
}
