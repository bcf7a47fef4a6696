package signin

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/mail"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/samber/lo"
	"golang.org/x/oauth2"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

const (
	// attemptCookie is followed by the state, so that two tabs can sign in at once.
	attemptCookie = "stepform_attempt_"
	attemptLife   = 15 * time.Minute
	providerWait  = 10 * time.Second
)

// client is this deployment, as the provider knows it.
type client struct {
	oauth2.Config
	provider *oidc.Provider
	settings *deployment.IdentityProvider
	// choose is the prompt that has the provider ask which account to use.
	choose string
}

func (v visit) providerContext() context.Context {
	return oidc.ClientContext(v.r.Context(), &http.Client{Timeout: providerWait, Transport: bounded.Transport{}})
}

func (v visit) client(ctx context.Context) (client, error) {
	settings := v.auth.config().Provider
	// What the provider says of itself is read once.
	provider := v.auth.provider.Load()
	if provider == nil {
		var err error
		if provider, err = oidc.NewProvider(ctx, settings.Issuer); err != nil {
			return client{}, fmt.Errorf("discovering the identity provider %s: %w", settings.Issuer, err)
		}
		v.auth.provider.Store(provider)
	}
	var offers struct {
		Scopes  []string `json:"scopes_supported"`
		Prompts []string `json:"prompt_values_supported"`
	}
	if err := provider.Claims(&offers); err != nil {
		return client{}, fmt.Errorf("reading the identity provider's description: %w", err)
	}
	extra := settings.Scopes
	// Dex and Okta send groups only for this scope, which Cognito and Entra do not have.
	if len(extra) == 0 && settings.GroupsClaim != "" && slices.Contains(offers.Scopes, "groups") {
		extra = []string{"groups"}
	}
	scopes := lo.Uniq(append([]string{oidc.ScopeOpenID, "email"}, extra...))
	config := oauth2.Config{ClientID: settings.ClientID, Endpoint: provider.Endpoint(), RedirectURL: v.site.url + CallbackPath, Scopes: scopes}
	// Every provider must know login, and some refuse a prompt that they do not.
	chooses := settings.Issuer == deployment.GoogleIssuer || slices.Contains(offers.Prompts, "select_account")
	return client{config, provider, settings, lo.Ternary(chooses, "select_account", "login")}, nil
}

// login sends the browser to the provider. The attempt lives in a cookie, so
// the anonymous write nothing to the store, and next never reaches the provider.
func (v visit) login() error {
	next := localPath(v.r.Form.Get("next"))
	if v.auth.config().Provider == nil {
		if _, err := v.auth.Caller(v.r); err == nil {
			return v.redirect(next)
		}
		return v.invite(next, nil)
	}
	c, err := v.client(v.providerContext())
	if err != nil {
		return err
	}
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	attempt := url.Values{"nonce": {nonce}, "verifier": {verifier}, "next": {next}}
	v.site.setCookie(v.w, attemptCookie+state, attempt.Encode(), attemptLife)
	options := []oauth2.AuthCodeOption{oidc.Nonce(nonce), oauth2.S256ChallengeOption(verifier)}
	// Unasked, a provider uses the account that it used last, and Google the browser's first, which is often a private one.
	if v.r.Form.Has("switch") || c.settings.Issuer == deployment.GoogleIssuer {
		options = append(options, oauth2.SetAuthURLParam("prompt", c.choose))
	}
	return v.redirect(c.AuthCodeURL(state, options...))
}

func (v visit) callback() error {
	name := attemptCookie + v.r.Form.Get("state")
	attempt, _ := url.ParseQuery(v.site.cookie(v.r, name))
	if v.auth.config().Provider == nil || attempt.Get("nonce") == "" {
		// Back leads to the provider, which answers an attempt that has already succeeded.
		if c, err := v.auth.bySession(v.r); err == nil && v.auth.config().Provider != nil {
			return v.signedIn(c)
		}
		return Denied("this sign-in took too long, or was begun in another browser or at another address")
	}
	v.site.setCookie(v.w, name, "", 0)
	err := v.finish(attempt)
	if denied(err) {
		v.turnAway(localPath(attempt.Get("next")), err)
		return nil
	}
	return err
}

// finish signs in whom the provider has vouched for.
func (v visit) finish(attempt url.Values) error {
	if problem := v.r.Form.Get("error"); problem != "" {
		return deny("the identity provider refused: %.300s", cmp.Or(v.r.Form.Get("error_description"), problem))
	}
	ctx := v.providerContext()
	c, err := v.client(ctx)
	if err != nil {
		return err
	}
	if c.settings.ClientSecret == "" {
		c.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	} else if c.ClientSecret, err = v.auth.Secrets(ctx, c.settings.ClientSecret); err != nil {
		return fmt.Errorf("reading sign_in's client_secret: %w", err)
	}
	token, err := c.Exchange(ctx, v.r.Form.Get("code"), oauth2.VerifierOption(attempt.Get("verifier")))
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refused.ErrorCode == "invalid_grant" {
		return Denied("the identity provider no longer accepts this sign-in")
	} else if err != nil {
		return fmt.Errorf("trading the code at the identity provider: %w", err)
	}
	account, err := v.verify(ctx, c, token, attempt.Get("nonce"))
	if err != nil {
		return err
	}
	id := v.auth.identify(account.email, proof{Issuer: c.settings.Issuer, Domain: account.domain, Groups: account.groups})
	// A stranger is turned away before anything is stored.
	if _, err := v.auth.admit(ctx, id); err != nil {
		if account.overflow && denied(err) {
			return deny("%s is in too many groups for the provider to list: have it send only those assigned to this application", account.email)
		}
		return err
	}
	if err := v.auth.pin(ctx, pin{Issuer: c.settings.Issuer, Subject: account.subject, Email: account.email}); err != nil {
		return err
	}
	return v.begin(sessions.newSecret(), id, "at "+c.settings.Issuer, attempt.Get("next"), "")
}

func (v visit) verify(ctx context.Context, c client, token *oauth2.Token, nonce string) (account, error) {
	raw, _ := token.Extra("id_token").(string)
	verified, err := c.provider.Verifier(&oidc.Config{ClientID: c.ClientID, Now: v.auth.DB.Now}).Verify(ctx, raw)
	// The library flattens this error, so its words are all that tells an outage from a forgery.
	if err != nil && strings.Contains(err.Error(), "fetching keys") {
		return account{}, err
	} else if err != nil {
		return account{}, deny("the identity provider's answer is not valid: %v", err)
	}
	if !same(verified.Nonce, nonce) {
		return account{}, Denied("the identity provider's answer belongs to another sign-in")
	}
	var said claims
	if err := verified.Claims(&said); err != nil {
		return account{}, deny("the identity provider's answer cannot be read: %v", err)
	}
	if party := said.text("azp"); len(verified.Audience) > 1 && party != c.ClientID {
		return account{}, Denied("the identity provider's answer was made for another application")
	}
	if said.thin(c.settings) && c.provider.UserInfoEndpoint() != "" {
		var more claims
		info, err := c.provider.UserInfo(ctx, oauth2.StaticTokenSource(token))
		if err == nil {
			err = info.Claims(&more)
		}
		if err != nil {
			return account{}, fmt.Errorf("asking the identity provider about the user: %w", err)
		}
		said.add(more, c.settings)
	}
	return said.account(c.settings)
}

// claims are keyed by name, since the operator names the one for groups.
type claims map[string]json.RawMessage

func (c claims) text(name string) (text string) {
	_ = json.Unmarshal(c[name], &text) // Any other type counts as absent.
	return text
}

// yes reads a flag, which Cognito and Entra may send as text.
func (c claims) yes(name string) bool {
	value := strings.Trim(string(c[name]), `"`)
	return strings.EqualFold(value, "true") || value == "1"
}

// list reads a claim that is a plain string where there is only one value.
func (c claims) list(name string) (values []string) {
	if one := c.text(name); one != "" {
		return []string{one}
	}
	if json.Unmarshal(c[name], &values) != nil {
		return nil
	}
	return values
}

// verifiedBy names the claim that vouches for the address. Entra has no
// email_verified, and lets a tenant's admin type any address. Its xms_edov says
// that the address is in a domain that the account's own tenant has verified.
func (c claims) verifiedBy() string {
	return lo.FindOrElse([]string{"email_verified", "xms_edov"}, "", func(name string) bool { return c[name] != nil })
}

// thin reports whether the ID token leaves something to the userinfo endpoint, as Okta's do.
func (c claims) thin(p *deployment.IdentityProvider) bool {
	return c.verifiedBy() == "" || p.GroupsClaim != "" && c[p.GroupsClaim] == nil
}

func (c claims) add(info claims, p *deployment.IdentityProvider) {
	if info.text("sub") != c.text("sub") {
		return
	}
	// An address and its verification come from one source, or the one could vouch for another.
	if c.verifiedBy() == "" && info["email_verified"] != nil {
		c["email"], c["email_verified"] = info["email"], info["email_verified"]
	}
	if c[p.GroupsClaim] == nil {
		c[p.GroupsClaim] = info[p.GroupsClaim]
	}
}

// account is someone at the identity provider.
type account struct {
	subject, email, domain string
	groups                 []string
	// overflow says that the groups were left out for their number, as Entra does past 200.
	overflow bool
}

func (c claims) account(p *deployment.IdentityProvider) (account, error) {
	email := c.text("email")
	parsed, err := mail.ParseAddress(email)
	// Outside ASCII, two different addresses can have one lower case.
	odd := func(r rune) bool { return r > unicode.MaxASCII }
	domain := strings.ToLower(email[strings.LastIndex(email, "@")+1:])
	switch flag := c.verifiedBy(); {
	case c.text("sub") == "":
		return account{}, Denied("the identity provider did not say who you are")
	case err != nil || parsed.Address != email || strings.ContainsFunc(email, odd):
		return account{}, Denied("the identity provider sent no plain email address for you")
	case slices.Contains(p.TrustedDomains, domain):
	case flag == "":
		return account{}, deny("the identity provider does not say whether %s is verified: it must send email_verified, or on Entra the optional claim xms_edov", email)
	case !c.yes(flag):
		return account{}, deny("the identity provider has not verified %s: if only your directory can give out addresses there, the operator can list %s in trusted_domains", email, domain)
	}
	a := account{subject: c.text("sub"), email: strings.ToLower(email), domain: domain}
	if p.Issuer == deployment.GoogleIssuer {
		// Anyone can open a private Google account under a work address, and keep it after leaving.
		hosted := strings.ToLower(c.text("hd"))
		if hosted == "" && a.domain != "gmail.com" {
			return account{}, deny("%s is a private Google account: choose the one that your organization manages", a.email)
		}
		a.domain = hosted
	}
	if p.GroupsClaim != "" {
		var elsewhere claims
		_ = json.Unmarshal(c["_claim_names"], &elsewhere) // It is usually absent.
		a.groups, a.overflow = c.list(p.GroupsClaim), elsewhere[p.GroupsClaim] != nil
	}
	return a, nil
}

// pin ties an address to the account that first signed in with it. It is kept
// under both, so that an address cannot pass to a newcomer, nor one account
// vote under two addresses.
type pin struct {
	Issuer  string `json:"issuer"`
	Subject string `json:"subject"`
	Email   string `json:"email"`
}

func (p pin) byEmail() store.Key { return records.PinKey(hash(p.Issuer + " email " + p.Email)) }

func (p pin) bySubject() store.Key { return records.PinKey(hash(p.Issuer + " sub " + p.Subject)) }

func (a *Authority) pin(ctx context.Context, want pin) error {
	return a.DB.Transact(ctx, func(tx records.Tx) error {
		for _, key := range []store.Key{want.bySubject(), want.byEmail()} {
			switch have, err := store.GetOrZero[pin](ctx, tx, key); {
			case err != nil:
				return err
			case have == want || have == pin{}:
				tx.Put(key, want)
			case have.Email == want.Email:
				return deny("%s first signed in with another account: if this one replaces it, an admin runs `stepform logout %[1]s --unpin`", want.Email)
			default:
				return deny("this account first signed in as %s: if its address has changed, an admin runs `stepform logout %[1]s --unpin`", have.Email)
			}
		}
		return nil
	})
}

// pinsOf returns the records that tie an address to an account, if it has any.
func (a *Authority) pinsOf(ctx context.Context, email string) ([]store.Key, error) {
	provider := a.config().Provider
	if provider == nil {
		return nil, nil
	}
	have, err := store.GetOrZero[pin](ctx, a.DB.Records, pin{Issuer: provider.Issuer, Email: email}.byEmail())
	if have == (pin{}) {
		return nil, err
	}
	return []store.Key{have.bySubject(), have.byEmail()}, nil
}
