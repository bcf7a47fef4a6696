package signin

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

//go:embed templates
var templates embed.FS

var pages = view.NewPages(templates, "templates/*.html", nil)

const (
	LoginPath     = "/auth/login"
	CallbackPath  = "/auth/callback"
	TokensPath    = "/auth/tokens"
	AuthorizePath = "/auth/authorize"
	ExchangePath  = "/auth/exchange"
	linkPath      = "/auth/link/"
)

const maxForm = 64 << 10

type visit struct {
	auth *Authority
	site site
	w    http.ResponseWriter
	r    *http.Request
}

// Routes returns the pages under /auth, by http.ServeMux pattern.
func (a *Authority) Routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET " + LoginPath:               a.handler(visit.login),
		"GET " + CallbackPath:            a.handler(visit.callback),
		"POST /auth/logout":              a.handler(visit.logout),
		"GET " + linkPath + "{secret}":   a.handler(visit.showLink),
		"POST " + linkPath + "{secret}":  a.handler(visit.useLink),
		"GET " + TokensPath:              a.private(visit.showTokens),
		"POST " + TokensPath:             a.private(visit.makeToken),
		"POST " + TokensPath + "/revoke": a.private(visit.revokeToken),
		"GET " + AuthorizePath:           a.private(visit.askToAuthorize),
		"POST " + AuthorizePath:          a.private(visit.authorize),
		"POST " + ExchangePath:           a.handler(visit.exchange),
	}
}

// Invite answers a request whose caller could not be established.
func (a *Authority) Invite() http.Handler {
	return a.private(func(visit, Caller) error {
		return errors.New("the first check of the caller failed, and a second passed")
	})
}

func (a *Authority) handler(serve func(visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		view.Secure(w.Header())
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		site, err := a.site(r.Context())
		v := visit{a, site, w, r}
		switch {
		case err != nil:
		case view.Foreign(r, site.url):
			err = access.Refuse(access.Forbidden, "the form was sent from another site")
		case r.ParseForm() != nil:
			err = access.Refuse(access.Invalid, "the request cannot be read")
		default:
			err = serve(v)
		}
		if err != nil {
			v.fail(err)
		}
	})
}

func (a *Authority) private(serve func(visit, Caller) error) http.Handler {
	return a.handler(func(v visit) error {
		caller, err := a.Caller(v.r)
		if denied(err) {
			next := "/"
			if v.r.Method == http.MethodGet {
				next = v.r.URL.RequestURI()
			}
			return v.invite(next, err)
		} else if err != nil {
			return err
		}
		return serve(v, caller)
	})
}

func (v visit) fail(err error) {
	m := view.Message{Title: "Sign-in is not working just now", Text: "Try again in a moment. The server's log says why.", Status: http.StatusServiceUnavailable}
	if refusal, ok := errors.AsType[*access.Refusal](err); ok {
		m = view.Message{Title: "Nothing was done", Text: sentence(refusal.Message), Status: api.Statuses[refusal.Reason]}
	} else if denied(err) {
		v.turnAway("/", err)
		return
	} else {
		// Paths and queries here hold secrets, and the pattern holds none.
		v.auth.DB.Logger().Error("signing in", "route", v.r.Pattern, "error", err)
	}
	m.Write(v.w)
}

// turnAway says why a sign-in failed, and offers another that still leads to next.
func (v visit) turnAway(next string, why error) {
	pages.Write(v.w, "denied", view.Frame{Title: "That did not sign you in", Status: http.StatusForbidden, Narrow: true}, struct {
		Why  string
		Ways ways
	}{sentence(why.Error()), v.ways(next)})
}

// sentence makes one of an error's text. An address that begins it keeps its case.
func sentence(message string) string {
	if first, _, _ := strings.Cut(message, " "); strings.ContainsAny(first, "@:_") {
		return message + "."
	}
	return text.Capitalize(message) + "."
}

func (v visit) show(name string, frame view.Frame, data any) error {
	pages.Write(v.w, name, frame, data)
	return nil
}

// redirect uses the path as it is. http.Redirect would clean "/a/../\x" into something else.
func (v visit) redirect(address string) error {
	v.w.Header().Set("Location", address)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// invite says how to sign in, and nothing else about the deployment.
func (v visit) invite(next string, why error) error {
	data := struct {
		Why, Server string
		Ways        ways
	}{Server: v.site.url, Ways: v.ways(next)}
	if why != nil && !errors.Is(why, needsToken) {
		data.Why = sentence(why.Error())
	}
	return v.show("invite", view.Frame{Title: "Sign in", Status: http.StatusUnauthorized, Narrow: true}, data)
}

// formSecret is the same when a browser sends the same form again with the secret that it holds. So a
// second tap can have the answer that the first has lost, though that is stored only as a hash.
func (v visit) formSecret(k kind, held string) string {
	if len(v.r.PostForm.Get("once")) < randomLength {
		return k.newSecret()
	}
	return k.secretFrom(held, v.r.PostForm.Encode())
}

// begin gives the browser a session, in place of any that it had. It uses up the link with that key, if there is one.
func (v visit) begin(secret string, id identity, how, next, link string) error {
	ctx := v.r.Context()
	caller, err := v.auth.caller(ctx, id, "console")
	if err != nil {
		return err
	}
	session, err := v.auth.issue(ctx, sessions, secret, credential{identity: id}, v.auth.config().SessionLife(), func(tx records.Tx, _ credential) error {
		if tx.Audit(caller.Actor, audit.Event{Action: "sign-in", Detail: how}); link == "" {
			return nil
		}
		return links.change(ctx, tx, link, use)
	})
	if err != nil {
		return err
	}
	return v.enter(secret, session, next)
}

func (v visit) enter(secret string, session credential, next string) error {
	if secret != v.site.cookie(v.r, sessionCookie) {
		if err := v.endSession(session.Name); err != nil {
			return err
		}
	}
	v.site.setCookie(v.w, sessionCookie, secret, session.Expires.Sub(session.Created))
	return v.redirect(localPath(next))
}

// endSession records a sign-out, unless the session has lapsed or is only being renewed for that person.
func (v visit) endSession(renewing string) error {
	secret := v.site.cookie(v.r, sessionCookie)
	if secret == "" {
		return nil
	}
	ctx, key := v.r.Context(), sessions.at(hash(secret))
	return v.auth.DB.Transact(ctx, func(tx records.Tx) error {
		session, err := store.GetOrZero[credential](ctx, tx, key)
		if tx.Delete(key); session.Name != renewing && v.auth.DB.Now().Before(session.Expires) {
			tx.Audit(access.Actor{Name: session.Name, Channel: "console"}, audit.Event{Action: "sign-out", Detail: session.Name + ", in one browser"})
		}
		return err
	})
}

func (v visit) logout() error {
	if err := v.endSession(""); err != nil {
		return err
	}
	v.site.setCookie(v.w, sessionCookie, "", 0)
	view.Message{Title: "You have signed out", Link: view.Link{Text: "Sign in again", URL: view.SwitchAccount("/").URL}}.Write(v.w)
	return nil
}

// unlessSignedIn returns a link's refusal, unless the browser is signed in as its owner, as it is after Back.
func (v visit) unlessSignedIn(owner string, refusal error) error {
	if c, err := v.auth.bySession(v.r); err == nil && c.Name == owner {
		return v.signedIn(c)
	}
	return refusal
}

// signedIn is a page, since a redirect would trap someone who is going back.
func (v visit) signedIn(c Caller) error {
	return v.show("signed-in", view.Frame{Title: "You are signed in", User: c.Name, Narrow: true}, struct {
		Name string
		Ways ways
	}{c.Name, v.ways("/")})
}

// ways are the links that lead on from a page that interrupts the way to next. Any may be empty.
type ways struct{ Login, Switch, Cancel string }

func (v visit) ways(next string) ways {
	w := ways{Cancel: cancelAddress(next)}
	if v.auth.config().Provider != nil {
		w.Login, w.Switch = v.site.url+LoginPath+"?"+url.Values{"next": {next}}.Encode(), v.site.url+view.SwitchAccount(next).URL
	}
	return w
}

// showLink changes nothing, since scanners and previews fetch links.
func (v visit) showLink() error {
	link, err := v.auth.find(v.r.Context(), links, v.r.PathValue("secret"))
	if err != nil {
		return v.unlessSignedIn(link.Name, err)
	}
	return v.show("link", view.Frame{Title: "Sign in", Narrow: true}, struct {
		Name     string
		Nameless bool
	}{link.Name, link.Name == access.Operator})
}

func (v visit) useLink() error {
	ctx, secret := v.r.Context(), v.formSecret(sessions, v.r.PathValue("secret"))
	link, err := v.auth.find(ctx, links, v.r.PathValue("secret"))
	if err == nil {
		err = v.begin(secret, link.identity, "with a one-time link", "/", link.Key)
	}
	if errors.Is(err, errUsed) && v.auth.DB.Now().Before(link.Expires) {
		if session, err := v.auth.find(ctx, sessions, secret); err == nil {
			return v.enter(secret, session, "/")
		}
	}
	if denied(err) {
		return v.unlessSignedIn(link.Name, err)
	}
	return err
}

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
	return site{url: address, secure: strings.HasPrefix(strings.ToLower(address), "https:")}, nil
}

// cookieName uses the prefix that stops a neighbouring subdomain from setting the cookie.
func (s site) cookieName(name string) string {
	if s.secure {
		return "__Host-" + name
	}
	return name
}

func (s site) cookie(r *http.Request, name string) string {
	cookie, _ := r.Cookie(s.cookieName(name)) // Its only error is that there is none.
	return lo.FromPtr(cookie).Value
}

// setCookie removes the cookie when life is not positive. A Strict one would
// be left behind by links in email, and on the way back from the provider.
func (s site) setCookie(w http.ResponseWriter, name, value string, life time.Duration) {
	seconds := cmp.Or(int(life.Seconds()), -1)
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
