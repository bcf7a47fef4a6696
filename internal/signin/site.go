package signin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"
)

const (
	sessionCookie = "stepform_session"
	// longestNext keeps the cookie that holds it within a browser's 4 KB.
	longestNext = 2000
)

// site is the deployment as browsers see it. It comes from the configuration,
// and never from a request's headers.
type site struct {
	url    string
	secure bool
}

func (a *Authority) site(ctx context.Context) (site, error) {
	address, err := a.URL(ctx)
	if err != nil {
		return site{}, fmt.Errorf("finding the deployment's address: %w", err)
	}
	u, err := url.Parse(address)
	if err != nil {
		return site{}, fmt.Errorf("reading the deployment's address: %w", err)
	}
	return site{url: address, secure: u.Scheme == "https"}, nil
}

// cookieName uses the prefix that stops a neighbouring subdomain from setting the cookie.
func (s site) cookieName(name string) string {
	if s.secure {
		return "__Host-" + name
	}
	return name
}

func (s site) cookie(r *http.Request, name string) string {
	cookie, err := r.Cookie(s.cookieName(name))
	if err != nil {
		return ""
	}
	return cookie.Value
}

// setCookie removes the cookie when life is not positive. A Strict one would
// be left behind by links in email, and on the way back from the provider.
func (s site) setCookie(w http.ResponseWriter, name, value string, life time.Duration) {
	seconds := int(life.Seconds())
	if seconds <= 0 {
		seconds = -1
	}
	http.SetCookie(w, &http.Cookie{
		Name: s.cookieName(name), Value: value, Path: "/", MaxAge: seconds,
		HttpOnly: true, Secure: s.secure, SameSite: http.SameSiteLaxMode,
	})
}

// localPath returns next if it stays on this site, and otherwise the front page.
func localPath(next string) string {
	// Browsers read a backslash as a slash and drop tabs and line breaks.
	odd := func(r rune) bool { return r == '\\' || unicode.IsControl(r) }
	if !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.ContainsFunc(next, odd) || len(next) > longestNext {
		return "/"
	}
	return next
}
