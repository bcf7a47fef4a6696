package api

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"time"

	"github.com/stepform/stepform/internal/access"
)

// ErrUnavailable marks an error of Server.Authenticate that is no fault of the caller's.
var ErrUnavailable = errors.New("the server cannot check who is calling just now: its log says why")

// Keyring is one caller's hold on tokens and sessions. A Client is one.
type Keyring interface {
	Tokens(ctx context.Context, all bool) (Tokens, error)
	NewToken(ctx context.Context, request NewToken) (Token, error)
	RevokeToken(ctx context.Context, request RevokeToken) (Token, error)
	ConsoleLink(ctx context.Context) (ConsoleLink, error)
	SignOut(ctx context.Context, request SignOut) (SignedOut, error)
}

// Token is an API token.
type Token struct {
	ID    string `json:"id"`
	Owner string `json:"owner"`
	Label string `json:"label,omitempty"`
	// Secret is given once, when the token is made.
	Secret  string    `json:"token,omitempty"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	// Lapses is when the token loses the roles that came with the sign-in, and
	// keeps only those that the deployment's people give its owner.
	Lapses time.Time `json:"lapses,omitzero"`
	// Parent is the id of the token that this was made with, and ends with.
	Parent string `json:"parent,omitempty"`
	// Dependants are the tokens that end with this one.
	Dependants []Dependant `json:"dependants,omitempty"`
}

// Dependant is a token that was made with another, directly or not.
type Dependant struct {
	ID    string `json:"id"`
	Label string `json:"label,omitempty"`
}

// Tokens lists tokens that still work, newest first.
type Tokens struct {
	Tokens []Token `json:"tokens"`
}

// NewToken asks for a token of the caller's own.
type NewToken struct {
	Label string `json:"label,omitempty"`
	// Seconds is how long it lasts: 30 days when absent, and a year at most.
	Seconds int64 `json:"seconds,omitempty"`
}

// RevokeToken names a token.
type RevokeToken struct {
	// ID is absent for the token that makes the call.
	ID string `json:"id,omitempty"`
	// DryRun only says what would end.
	DryRun bool `json:"dry_run,omitempty"`
}

// ConsoleLink signs a browser in, once.
type ConsoleLink struct {
	URL     string    `json:"url"`
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

// SignOut ends all of someone's sessions, tokens and mailed links.
type SignOut struct {
	Name string `json:"name"`
	// Unpin also lets another account at the identity provider take the address.
	Unpin bool `json:"unpin,omitempty"`
}

// SignedOut says what a SignOut did.
type SignedOut struct {
	// Ended leaves out mailed links, which are not stored.
	Ended    int  `json:"ended"`
	Unpinned bool `json:"unpinned"`
}

// withKeyring makes a route of something that a Keyring does.
func withKeyring[In, Out any](do func(Keyring, context.Context, In) (Out, error)) func(*call, context.Context, In) (Out, error) {
	return func(c *call, ctx context.Context, in In) (out Out, err error) {
		if c.Keyring == nil {
			return out, access.Refuse(access.NotFound, "only a deployment has tokens and sessions")
		}
		keyring, err := c.Keyring(c.request)
		if err != nil {
			return out, err
		}
		return do(keyring, ctx, in)
	}
}

func (c *call) tokens(ctx context.Context, _ none) (Tokens, error) {
	return withKeyring(Keyring.Tokens)(c, ctx, c.query.Get("all") == "true")
}

func consoleLink(k Keyring, ctx context.Context, _ none) (ConsoleLink, error) { //nolint:revive // The order is that of a method expression.
	return k.ConsoleLink(ctx)
}

// Tokens lists the caller's tokens, or everyone's for an admin who asks.
func (c *Client) Tokens(ctx context.Context, all bool) (Tokens, error) {
	return get[Tokens](ctx, c, "/tokens", url.Values{"all": {strconv.FormatBool(all)}})
}

func (c *Client) NewToken(ctx context.Context, request NewToken) (Token, error) {
	return post[Token](ctx, c, "/tokens", request)
}

// RevokeToken ends a token, and whatever was made with it.
func (c *Client) RevokeToken(ctx context.Context, request RevokeToken) (Token, error) {
	return post[Token](ctx, c, "/tokens/revoke", request)
}

// ConsoleLink returns a link that signs a browser in as the caller.
func (c *Client) ConsoleLink(ctx context.Context) (ConsoleLink, error) {
	return post[ConsoleLink](ctx, c, "/console-link", none{})
}

// SignOut ends all of someone's sessions and tokens.
func (c *Client) SignOut(ctx context.Context, request SignOut) (SignedOut, error) {
	return post[SignedOut](ctx, c, "/sign-out", request)
}
