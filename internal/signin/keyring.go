package signin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// How long tokens and links last.
const (
	DefaultTokenLife = 30 * 24 * time.Hour
	LongestTokenLife = 365 * 24 * time.Hour
	linkLife         = 15 * time.Minute
)

const (
	idLength     = 12
	longestLabel = 100
	mostAudited  = 50
)

// delegated is the identity of what the caller makes. What a token makes ends with
// it, or a stolen one could renew itself for ever.
func (c Caller) delegated() identity {
	id := c.identity
	id.Parent = cmp.Or(c.token, id.Parent)
	return id
}

// needsProof reports whether an identity would lose anything if its proof lapsed now.
func (a *Authority) needsProof(id identity) bool {
	with, _ := a.actor(id)
	id.Proof = proof{}
	without, err := a.actor(id)
	return err != nil || with.Admin != without.Admin || len(with.Teams) != len(without.Teams)
}

func (a *Authority) describe(c credential) api.Token {
	token := api.Token{ID: c.Key[:idLength], Owner: c.Name, Label: c.Label, Created: c.Created.Truncate(time.Second), Expires: c.Expires.Truncate(time.Second)}
	token.Parent = text.Prefix(c.Parent, idLength)
	if lapses := a.lapses(c.Proof); a.needsProof(c.identity) && lapses.Before(c.Expires) {
		token.Lapses = lapses.Truncate(time.Second)
	}
	return token
}

// describeAmong also names the live tokens that would end with this one. Each comes after its parent.
func (a *Authority) describeAmong(live []credential, c credential) api.Token {
	token, ending := a.describe(c), map[string]bool{c.Key: true}
	for _, other := range live {
		if ending[other.Parent] {
			ending[other.Key] = true
			token.Dependants = append(token.Dependants, api.Dependant{ID: other.Key[:idLength], Label: other.Label})
		}
	}
	return token
}

// live lists the tokens that have not expired, been revoked or lost their parent.
func (a *Authority) live(ctx context.Context) (live []credential, err error) {
	all, listErr := a.list(ctx, tokens)
	revocations, err := store.List[access.Revocation](ctx, a.DB.Records, records.All(records.RevocationKey("")))
	for _, revoked := range revocations {
		all = slices.DeleteFunc(all, func(c credential) bool {
			return strings.EqualFold(c.Name, revoked.Name) && c.Proof.At.Before(revoked.At)
		})
	}
	works := map[string]bool{"": true}
	slices.SortFunc(all, func(x, y credential) int { return x.Created.Compare(y.Created) })
	// A clock that stands still or steps back may put a child before its parent.
	for before := -1; before != len(live); {
		before = len(live)
		for _, c := range all {
			if !works[c.Key] && works[c.Parent] && a.DB.Now().Before(c.Expires) {
				works[c.Key], live = true, append(live, c)
			}
		}
	}
	return live, cmp.Or(listErr, err)
}

// Tokens lists the caller's tokens, or everyone's for an admin who asks.
func (c Caller) Tokens(ctx context.Context, all bool) (api.Tokens, error) {
	out := api.Tokens{Tokens: []api.Token{}}
	if all && !c.Admin {
		return out, access.Refuse(access.Forbidden, "only the admins of deployment.yaml may list other people's tokens")
	}
	live, err := c.authority.live(ctx)
	for _, token := range slices.Backward(live) {
		if all || token.Name == c.Name {
			out.Tokens = append(out.Tokens, c.authority.describeAmong(live, token))
		}
	}
	return out, err
}

func (c Caller) NewToken(ctx context.Context, request api.NewToken) (api.Token, error) {
	return c.newToken(ctx, tokens.newSecret(), c.delegated(), request)
}

// errMade refuses a secret from which the session has made a token before.
const errMade = Denied("this form has made its token already")

func (c Caller) newToken(ctx context.Context, secret string, id identity, request api.NewToken) (api.Token, error) {
	label := strings.TrimSpace(request.Label)
	if utf8.RuneCountInString(label) > longestLabel || strings.ContainsFunc(label, unicode.IsControl) {
		return api.Token{}, access.Refuse(access.Invalid, "a token's label is one line of at most %d characters", longestLabel)
	}
	if request.Seconds < 0 || request.Seconds > int64(LongestTokenLife/time.Second) {
		return api.Token{}, access.Refuse(access.Invalid, "a token lasts from one second to 365 days")
	}
	life := cmp.Or(time.Duration(request.Seconds)*time.Second, DefaultTokenLife)
	made, err := c.authority.issue(ctx, tokens, secret, credential{identity: id, Label: label}, life, func(tx records.Tx, made credential) error {
		token := c.authority.describe(made)
		tx.Audit(c.Actor, audit.Event{Action: "create-token", Detail: fmt.Sprintf("%s for %s, until %s", token.ID, token.Owner, token.Expires.Format(time.RFC3339))})
		if c.session == "" {
			return nil
		}
		return sessions.change(ctx, tx, c.session, func(session *credential) error {
			if slices.Contains(session.Made, token.ID) {
				return errMade
			}
			session.Made = append(session.Made, token.ID)
			return nil
		})
	})
	if errors.Is(err, errMade) {
		if made, err = c.authority.find(ctx, tokens, secret); denied(err) {
			err = access.Refuse(access.Conflict, "%s, and that no longer works", errMade)
		}
	}
	if err != nil {
		return api.Token{}, err
	}
	token := c.authority.describe(made)
	token.Secret = secret
	return token, nil
}

// RevokeToken ends one of the caller's tokens, or anyone's for an admin.
func (c Caller) RevokeToken(ctx context.Context, request api.RevokeToken) (api.Token, error) {
	id := cmp.Or(strings.TrimSpace(request.ID), text.Prefix(c.token, idLength))
	if id == "" {
		return api.Token{}, access.Refuse(access.Invalid, "say which token, by its id")
	}
	live, err := c.authority.live(ctx)
	if err != nil {
		return api.Token{}, err
	}
	i := slices.IndexFunc(live, func(t credential) bool { return t.Key[:idLength] == id && (c.Admin || t.Name == c.Name) })
	if i < 0 {
		// The id is not repeated, since it may be the token itself.
		return api.Token{}, access.Refuse(access.NotFound, "you have no token with that id: `stepform token --list` lists them")
	}
	token := c.authority.describeAmong(live, live[i])
	if request.DryRun {
		return token, nil
	}
	event := audit.Event{Action: "revoke-token", Detail: id + " of " + token.Owner}
	if len(token.Dependants) > 0 {
		event.Detail += ", and with it " + text.List(lo.Map(token.Dependants, func(d api.Dependant, _ int) string { return d.ID }), mostAudited)
	}
	return token, c.authority.DB.Transact(ctx, func(tx records.Tx) error {
		tx.Delete(tokens.at(live[i].Key))
		if tx.Audit(c.Actor, event); live[i].Key == c.token {
			tx.Audit(c.Actor, audit.Event{Action: "sign-out", Detail: c.Name + ", with the token " + id})
		}
		return nil
	})
}

// ConsoleLink returns a link that signs a browser in as the caller, once.
func (c Caller) ConsoleLink(ctx context.Context) (api.ConsoleLink, error) {
	return c.authority.link(ctx, c.delegated(), nil)
}

func (a *Authority) link(ctx context.Context, id identity, also func(records.Tx, credential) error) (api.ConsoleLink, error) {
	site, err := a.site(ctx)
	if err != nil {
		return api.ConsoleLink{}, err
	}
	secret := links.newSecret()
	made, err := a.issue(ctx, links, secret, credential{identity: id}, linkLife, also)
	return api.ConsoleLink{URL: site.url + linkPath + secret, Name: id.Name, Expires: made.Expires.Truncate(time.Second)}, err
}

// SignOut ends all of the caller's sessions, tokens and mailed links, or anyone's for an admin.
func (c Caller) SignOut(ctx context.Context, request api.SignOut) (out api.SignedOut, err error) {
	a, name := c.authority, cmp.Or(strings.TrimSpace(request.Name), c.Name)
	if !c.Admin && (request.Unpin || !strings.EqualFold(name, c.Name)) {
		return out, access.Refuse(access.Forbidden, "only the admins of deployment.yaml may sign out someone else, or unpin an address")
	}
	var keys []store.Key
	for _, k := range []kind{links, codes, sessions, tokens} {
		all, err := a.list(ctx, k)
		if err != nil {
			return out, err
		}
		for _, held := range all {
			if strings.EqualFold(held.Name, name) && !held.Used && a.DB.Now().Before(held.Expires) {
				keys = append(keys, k.at(held.Key))
			}
		}
	}
	event := audit.Event{Action: "sign-out", Detail: name + ", everywhere"}
	if out.Ended = len(keys); request.Unpin {
		pinned, err := a.pinsOf(ctx, strings.ToLower(name))
		if err != nil {
			return out, err
		}
		keys, out.Unpinned, event.Detail = append(pinned, keys...), len(pinned) > 0, event.Detail+", and unpinned"
	}
	// The revocation holds by itself, so what does not fit in its commit can follow.
	first := text.First(keys, store.MaxOps-2)
	err = a.DB.Transact(ctx, func(tx records.Tx) error {
		for _, key := range first {
			tx.Delete(key)
		}
		tx.Audit(c.Actor, event)
		return records.Revoke(ctx, tx, name, nil)
	})
	if err != nil {
		return out, err
	}
	return out, store.Each(keys[len(first):], func(key store.Key) error { return store.Remove(ctx, a.DB.Records, key) })
}

// Owner is whoever can open the data directory. They can read and write all of
// it, so they may act for anyone.
type Owner struct{ Caller }

// Operator returns the data directory's owner.
func (a *Authority) Operator() Owner {
	actor := access.Actor{Name: access.Operator, Channel: "cli", Admin: true}
	return Owner{Caller{Actor: actor, authority: a, identity: a.identify(actor.Name, proof{Operator: true})}}
}

func (o Owner) person(ctx context.Context, email string) (identity, error) {
	person, ok := o.authority.config().Person(strings.TrimSpace(email))
	if !ok {
		return identity{}, access.Refuse(access.NotFound, "%s is not among the people of deployment.yaml", email)
	}
	return o.authority.identify(person.Email, proof{}), records.RefuseSuspended(ctx, o.authority.DB.Records, person.Email)
}

// NewTokenFor makes a token for one of the people.
func (o Owner) NewTokenFor(ctx context.Context, email string, request api.NewToken) (api.Token, error) {
	id, err := o.person(ctx, email)
	if err != nil {
		return api.Token{}, err
	}
	return o.newToken(ctx, tokens.newSecret(), id, request)
}

// LinkFor returns a link that signs in one of the people, with their own roles.
func (o Owner) LinkFor(ctx context.Context, email string) (api.ConsoleLink, error) {
	id, err := o.person(ctx, email)
	if err != nil {
		return api.ConsoleLink{}, err
	}
	return o.authority.link(ctx, id, func(tx records.Tx, _ credential) error {
		tx.Audit(o.Actor, audit.Event{Action: "create-link", Detail: "for " + id.Name})
		return nil
	})
}

// ConsoleLink returns a link that signs in an admin: the first person in
// admins, or else the only person. Among several with no admin it picks none,
// since a decision must bear the name of whoever made it.
func (o Owner) ConsoleLink(ctx context.Context) (api.ConsoleLink, error) {
	a, config := o.authority, o.authority.config()
	for _, admin := range config.Admins {
		if id, err := o.person(ctx, admin); err == nil {
			return a.link(ctx, id, nil)
		}
	}
	name := access.Operator
	if len(config.People) == 1 {
		name = config.People[0].Email
	}
	return a.link(ctx, a.identify(name, proof{Operator: true}), nil)
}
