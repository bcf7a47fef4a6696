package signin

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/view"
)

func (v visit) tokensPage(c Caller, made api.Token, frame view.Frame) error {
	own, err := c.Tokens(v.r.Context(), false)
	if err != nil {
		return err
	}
	data := struct {
		Tokens []api.Token
		Made   api.Token
	}{own.Tokens, made}
	frame.Title, frame.User, frame.Nav = "API tokens", c.Name, []view.Link{{Text: "Console", URL: "/"}}
	return v.show("tokens", frame, data)
}

func (v visit) showTokens(c Caller) error { return v.tokensPage(c, api.Token{}, view.Frame{}) }

func (v visit) makeToken(c Caller) error {
	days, err := strconv.ParseInt(cmp.Or(v.r.PostForm.Get("days"), "30"), 10, 16)
	if err != nil || days < 1 {
		return access.Refuse(access.Invalid, "a token lasts from 1 to 365 days")
	}
	request, secret := api.NewToken{Label: v.r.PostForm.Get("label"), Seconds: days * int64(24*time.Hour/time.Second)}, tokens.newSecret()
	if c.session != "" {
		secret = v.formSecret(tokens, v.site.cookie(v.r, sessionCookie))
	}
	made, err := c.newToken(v.r.Context(), secret, c.delegated(), request)
	if err != nil {
		return err
	}
	return v.tokensPage(c, made, view.Frame{})
}

func (v visit) revokeToken(c Caller) error {
	request := api.RevokeToken{ID: v.r.PostForm.Get("id"), DryRun: true}
	token, err := c.RevokeToken(v.r.Context(), request)
	if n := len(token.Dependants); n > 0 && v.r.PostForm.Get("dependants") != strconv.Itoa(n) {
		return v.show("revoke", view.Frame{Title: "Revoke a token", User: c.Name, Narrow: true}, token)
	}
	if request.DryRun = false; err == nil {
		_, err = c.RevokeToken(v.r.Context(), request)
	}
	// After a second tap, "Nothing was done" would be untrue.
	if refusal, ok := errors.AsType[*access.Refusal](err); ok && refusal.Reason == access.NotFound {
		return v.tokensPage(c, api.Token{}, view.Frame{Status: http.StatusNotFound, Notice: "That token has been revoked, or is not one of yours."})
	} else if err != nil {
		return err
	}
	return v.redirect(TokensPath)
}
