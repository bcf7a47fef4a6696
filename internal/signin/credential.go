package signin

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// TokenPrefix begins every API token.
const TokenPrefix = "sf_"

// kind is a sort of credential. Each has its own partition, so none can pass for another.
type kind struct {
	partition, prefix string
	unknown, expired  Denied
}

var (
	tokens = kind{
		"tokens", TokenPrefix,
		"the token is unknown or revoked: run `stepform login`, or set STEPFORM_TOKEN to one from `stepform token`",
		"the token has expired: run `stepform login`, or make another with `stepform token`",
	}
	sessions = kind{"sessions", "", "your session has ended", "your session has expired"}
	links    = kind{"sign-in-links", "", "this link is not one of this deployment's, or part of it is missing", "this link has expired"}
	// codes are what a browser hands to `stepform login`.
	codes = kind{"sign-in-codes", "", "the code is unknown", "the code has expired"}
)

const (
	errUsed = Denied("this link has been used already")
	// keepExpired is how long an expired credential is kept, to say that it expired.
	keepExpired = 7 * 24 * time.Hour
	// mostPruned bounds the deletions that one request waits for.
	mostPruned = 10
	// randomLength is that of rand.Text.
	randomLength = 26
)

type credential struct {
	identity
	// Key is the hash of the secret, so the store holds nothing that signs anyone in.
	Key     string    `json:"key"`
	Label   string    `json:"label,omitempty"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	Used    bool      `json:"used,omitempty"`
	// Challenge is a code's PKCE challenge.
	Challenge string `json:"challenge,omitempty"`
	// Made has the ids of the tokens that a session has made, so that no form brings a revoked one back.
	Made []string `json:"made,omitempty"`
}

func hash(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

func (k kind) at(key string) store.Key { return records.CredentialKey(k.partition, key) }

func (k kind) newSecret() string { return k.prefix + rand.Text() }

// secretFrom returns a secret like a new one, which is the same for the same parts. One of those must be secret itself.
func (k kind) secretFrom(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q", k.partition, parts))
	return k.prefix + base32.StdEncoding.EncodeToString(sum[:])[:randomLength]
}

// issue stores a credential that lasts for life, or for as long as what it rests on.
// also adds to the commit or refuses it, and may be nil.
func (a *Authority) issue(ctx context.Context, k kind, secret string, c credential, life time.Duration, also func(records.Tx, credential) error) (credential, error) {
	c.Key, c.Created = hash(secret), a.DB.Now()
	c.Expires = c.Created.Add(life)
	if !c.Listed {
		c.Expires = lo.Earliest(c.Expires, a.lapses(c.Proof))
	}
	if c.Parent != "" {
		parent, err := a.byKey(ctx, tokens, c.Parent)
		if err != nil {
			return c, err
		}
		c.Expires = lo.Earliest(c.Expires, parent.Expires)
	}
	if err := a.prune(ctx, k); err != nil {
		return c, err
	}
	err := a.DB.Transact(ctx, func(tx records.Tx) error {
		if tx.Put(k.at(c.Key), c); also != nil {
			return also(tx, c)
		}
		return nil
	})
	if err != nil && !denied(err) {
		err = fmt.Errorf("storing a credential: %w", err)
	}
	return c, err
}

// prune runs whenever a credential is made, so that none needs a sweep.
func (a *Authority) prune(ctx context.Context, k kind) error {
	all, err := a.list(ctx, k)
	if err != nil {
		return err
	}
	old := lo.Filter(all, func(c credential, _ int) bool { return a.DB.Now().Sub(c.Expires) > keepExpired })
	return store.Each(text.First(old, mostPruned), func(c credential) error { return store.Remove(ctx, a.DB.Records, k.at(c.Key)) })
}

func (a *Authority) list(ctx context.Context, k kind) ([]credential, error) {
	all, err := store.List[credential](ctx, a.DB.Records, records.All(k.at("")))
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", k.partition, err)
	}
	return all, nil
}

// find returns the credential of a secret, if it still works.
func (a *Authority) find(ctx context.Context, k kind, secret string) (credential, error) {
	return a.byKey(ctx, k, hash(secret))
}

func (a *Authority) byKey(ctx context.Context, k kind, key string) (credential, error) {
	c, err := store.Get[credential](ctx, a.DB.Records, k.at(key))
	switch {
	case errors.Is(err, store.ErrNotFound):
		return c, k.unknown
	case err != nil:
		return c, fmt.Errorf("reading a credential: %w", err)
	case c.Used:
		return c, errUsed
	case !a.DB.Now().Before(c.Expires):
		return c, k.expired
	case c.Parent != "":
		if _, err = a.byKey(ctx, tokens, c.Parent); denied(err) {
			return c, Denied("the token that this came from has been revoked")
		}
	}
	return c, err
}

// useOnce is find for a credential that works once, however many try at the same time.
func (a *Authority) useOnce(ctx context.Context, k kind, secret string) (credential, error) {
	c, err := a.find(ctx, k, secret)
	if err != nil {
		return c, err
	}
	return c, a.DB.Transact(ctx, func(tx records.Tx) error { return k.change(ctx, tx, c.Key, use) })
}

func use(c *credential) error {
	if c.Used {
		return errUsed
	}
	c.Used = true
	return nil
}

// change alters a stored credential, unless edit refuses.
func (k kind) change(ctx context.Context, tx records.Tx, key string, edit func(*credential) error) error {
	c, err := store.Get[credential](ctx, tx, k.at(key))
	if errors.Is(err, store.ErrNotFound) {
		return k.unknown
	} else if err == nil {
		err = edit(&c)
	}
	if err == nil {
		tx.Put(k.at(key), c)
	}
	return err
}
