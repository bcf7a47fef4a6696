package signin

import (
	"cmp"
	"context"
	"encoding/json"
	"net/mail"
	"strings"
	"unicode"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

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
	for _, name := range []string{"email_verified", "xms_edov"} {
		if c[name] != nil {
			return name
		}
	}
	return ""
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
	switch flag := c.verifiedBy(); {
	case c.text("sub") == "":
		return account{}, Denied("the identity provider did not say who you are")
	case err != nil || parsed.Address != email || strings.ContainsFunc(email, odd):
		return account{}, Denied("the identity provider sent no plain email address for you")
	case flag == "":
		return account{}, deny("the identity provider does not say whether %s is verified: it must send email_verified, or on Entra the optional claim xms_edov", email)
	case !c.yes(flag):
		return account{}, deny("the identity provider has not verified %s", email)
	}
	a := account{subject: c.text("sub"), email: strings.ToLower(email)}
	a.domain = a.email[strings.LastIndex(a.email, "@")+1:]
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

const pins = "sign-in-pins"

func (p pin) byEmail() store.Key {
	return store.Key{Partition: pins, Sort: hash(p.Issuer + " email " + p.Email)}
}

func (p pin) bySubject() store.Key {
	return store.Key{Partition: pins, Sort: hash(p.Issuer + " sub " + p.Subject)}
}

func (a *Authority) pin(ctx context.Context, want pin) error {
	check := func(have pin) error {
		switch {
		case have == want || have == pin{}:
			return nil
		case have.Email == want.Email:
			return deny("%s first signed in with another account: if this one replaces it, an admin runs `stepform logout %[1]s --unpin`", want.Email)
		}
		return deny("this account first signed in as %s: if its address has changed, an admin runs `stepform logout %[1]s --unpin`", have.Email)
	}
	return a.DB.Transact(ctx, func(tx records.Tx) error {
		for _, key := range []store.Key{want.bySubject(), want.byEmail()} {
			have, err := store.GetOrZero[pin](ctx, tx, key)
			if err := cmp.Or(err, check(have)); err != nil {
				return err
			}
			tx.Put(key, want)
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
