// Package signin says who is behind a request: the holder of an API token, an
// IAM identity, or a browser with a session. It also serves the pages under
// /auth, where people get those sessions and tokens.
//
// A stored credential holds a name, never a role. Roles are looked up in the
// deployment on every request.
package signin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/view"
)

// Authority makes and checks credentials. It calls nothing until it is asked to.
type Authority struct {
	DB      *records.DB
	Access  *access.Authorizer
	Secrets func(context.Context, deployment.Secret) (string, error)
	// URL returns the address at which people reach the deployment, with no final slash.
	URL func(context.Context) (string, error)
	// VerifyIAM returns the ARN behind an IAM token, and wraps awsutil.ErrTokenRefused
	// for a bad one. It may be nil.
	VerifyIAM func(r *http.Request, token string) (string, error)

	provider atomic.Pointer[oidc.Provider]
}

// Denied is the error for a caller who is not signed in, as against a failure to find out.
type Denied string

func (d Denied) Error() string { return string(d) }

func deny(format string, args ...any) error { return Denied(fmt.Sprintf(format, args...)) }

func denied(err error) bool {
	_, ok := errors.AsType[Denied](err)
	return ok
}

// identity is who a credential stands for.
type identity struct {
	Name string `json:"name"`
	// Listed says that the name was in people, so that its removal ends the credential.
	Listed bool  `json:"listed,omitempty"`
	Proof  proof `json:"proof,omitzero"`
	// Parent is the key of the token that this came from, and does not outlive.
	Parent string `json:"parent,omitempty"`
	// ModulesOnly marks what `terraform login` gets, which is good for nothing but reading modules.
	ModulesOnly bool `json:"modules_only,omitempty"`
}

// proof is what someone else vouched for at sign-in. Nothing tells us when it
// stops being true, so it lapses, and no credential made from another renews it.
type proof struct {
	At     time.Time `json:"at"`
	Issuer string    `json:"issuer,omitempty"`
	Domain string    `json:"domain,omitempty"`
	Groups []string  `json:"groups,omitempty"`
	ARN    string    `json:"arn,omitempty"`
	// Operator says that the link came from the data directory's owner.
	Operator bool `json:"operator,omitempty"`
}

func (a *Authority) config() *deployment.Config { return a.Access.Config }

func (a *Authority) lapses(p proof) time.Time { return p.At.Add(a.config().SessionLife()) }

// identify starts an identity from a fresh proof.
func (a *Authority) identify(name string, p proof) identity {
	_, listed := a.config().Person(name)
	p.At = a.DB.Now()
	return identity{Name: name, Listed: listed, Proof: p}
}

// actor looks an identity up in the deployment as it is now.
func (a *Authority) actor(id identity) (access.Actor, error) {
	config, p := a.config(), id.Proof
	if !a.DB.Now().Before(a.lapses(p)) {
		p = proof{}
	}
	actor := access.Actor{Name: id.Name}
	person, admitted := config.Person(id.Name)
	if admitted {
		actor.Teams, actor.Admin = person.Teams, config.IsAdmin(person.Email)
	} else if id.Listed {
		return access.Actor{}, deny("%s is no longer among the people of deployment.yaml", id.Name)
	}
	byARN, known := access.ActorFor(config, id.Proof.ARN)
	switch provider := config.Provider; {
	case id.Proof.ARN != "" && (!known || byARN.Name != id.Name):
		admitted = false
	case p.Operator:
		actor.Admin, admitted = true, true
	case p.ARN != "":
		return byARN, nil
	case provider != nil && p.Issuer == provider.Issuer:
		teams := config.TeamsOf(p.Groups)
		if len(provider.Domains) > 0 {
			admitted = admitted || slices.Contains(provider.Domains, p.Domain)
		} else {
			admitted = admitted || len(teams) > 0
		}
		actor.Teams = slices.Compact(slices.Sorted(slices.Values(append(teams, actor.Teams...))))
	}
	if !admitted {
		return access.Actor{}, deny("the deployment does not know %s: its operator adds people in deployment.yaml", id.Name)
	}
	return actor, nil
}

// Caller is someone who is signed in. It is their api.Keyring.
type Caller struct {
	access.Actor
	authority *Authority
	identity  identity
	// token or session is the key of the credential that they called with, if they did.
	token, session string
}

// admit is actor for someone who has not been suspended or signed out since their proof.
// Whatever is made from a credential has its proof, so none escapes by being made at that moment.
func (a *Authority) admit(ctx context.Context, id identity) (access.Actor, error) {
	switch revoked, err := records.Revocation(ctx, a.DB.Records, id.Name); {
	case err != nil:
		return access.Actor{}, fmt.Errorf("reading whether %s is suspended: %w", id.Name, err)
	case revoked.Suspension != nil:
		return access.Actor{}, Denied(revoked.Refusal().Error())
	case id.Proof.At.Before(revoked.At):
		return access.Actor{}, deny("all that %s held has been revoked: sign in again", id.Name)
	}
	return a.actor(id)
}

func (a *Authority) caller(ctx context.Context, id identity, channel string) (Caller, error) {
	actor, err := a.admit(ctx, id)
	actor.Channel = channel
	return Caller{Actor: actor, authority: a, identity: id}, err
}

// Caller says who is behind a request. Any error but a Denied is an outage.
func (a *Authority) Caller(r *http.Request) (Caller, error) {
	c, err := a.anyCaller(r)
	if c.identity.ModulesOnly {
		return Caller{}, Denied("this token is from `terraform login`, and only reads modules: run `stepform login`")
	}
	return c, err
}

// ModuleReader is Caller for the module registry, which also takes a token from `terraform login`.
func (a *Authority) ModuleReader(r *http.Request) (access.Actor, error) {
	c, err := a.anyCaller(r)
	return c.Actor, err
}

func (a *Authority) anyCaller(r *http.Request) (Caller, error) {
	// Another scheme is for a proxy in front, and leaves the cookie to speak.
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return a.bySession(r)
	}
	if token = strings.TrimSpace(token); strings.HasPrefix(token, awsutil.TokenPrefix) {
		return a.byIAM(r, token)
	}
	found, err := a.find(r.Context(), tokens, token)
	if err != nil {
		return Caller{}, err
	}
	c, err := a.caller(r.Context(), found.identity, "api")
	c.token = found.Key
	return c, err
}

// Authenticate is Caller in the form that api.Server takes.
func (a *Authority) Authenticate(r *http.Request) (access.Actor, error) {
	c, err := a.Caller(r)
	if err != nil && !denied(err) {
		err = fmt.Errorf("%w: %w", api.ErrUnavailable, err)
	}
	return c.Actor, err
}

// Keyring is Caller in the form that api.Server takes.
func (a *Authority) Keyring(r *http.Request) (api.Keyring, error) { return a.Caller(r) }

const needsToken = Denied("this server needs a token: run `stepform login`, or set STEPFORM_TOKEN to one from `stepform token`")

func (a *Authority) byIAM(r *http.Request, token string) (Caller, error) {
	if a.VerifyIAM == nil || !a.config().KnowsIAM() {
		return Caller{}, needsToken
	}
	arn, err := a.VerifyIAM(r, token)
	if errors.Is(err, awsutil.ErrTokenRefused) {
		return Caller{}, Denied(err.Error())
	} else if err != nil {
		return Caller{}, err
	}
	actor, known := access.ActorFor(a.config(), arn)
	if !known {
		return Caller{}, deny("the deployment does not know %s: run `stepform login`, or add it to one person's iam, or to admins, in deployment.yaml", arn)
	}
	return a.caller(r.Context(), a.identify(actor.Name, proof{ARN: arn}), "api")
}

func (a *Authority) bySession(r *http.Request) (Caller, error) {
	if len(r.Cookies()) == 0 {
		return Caller{}, needsToken
	}
	site, err := a.site(r.Context())
	if err != nil {
		return Caller{}, err
	}
	secret := site.cookie(r, sessionCookie)
	if secret == "" {
		return Caller{}, needsToken
	}
	if view.Foreign(r, site.url) {
		return Caller{}, Denied("a session does not count for a request from another site")
	}
	found, err := a.find(r.Context(), sessions, secret)
	if err != nil {
		return Caller{}, err
	}
	c, err := a.caller(r.Context(), found.identity, "console")
	c.session = found.Key
	return c, err
}
