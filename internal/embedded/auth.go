package embedded

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/deployment"
	"github.com/stepform/stepform/internal/iamauth"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/store"
)

type apiToken struct {
	Email   string    `json:"email"`
	Expires time.Time `json:"expires"`
}

// tokenKey is a hash, so the store holds nothing that signs anyone in.
func tokenKey(token string) store.Key {
	sum := sha256.Sum256([]byte(token))
	return store.Key{Partition: "tokens", Sort: hex.EncodeToString(sum[:])}
}

// NewToken returns an API token for someone whom the served deployment knows.
func (h *Host) NewToken(ctx context.Context, email string, ttl time.Duration) (string, error) {
	if h.pipeline.Config == nil {
		return "", fmt.Errorf("no deployment has been served from %s: run `stepform serve` with the same --data first", h.dir)
	}
	actor, ok := pipeline.ActorFor(h.pipeline.Config, email)
	if !ok {
		return "", fmt.Errorf("%s is not among the people of deployment.yaml", email)
	}
	if ttl <= 0 {
		return "", errors.New("a token must last longer than no time at all")
	}
	token := "sf_" + rand.Text()
	return token, store.Ensure(ctx, h.records, tokenKey(token), apiToken{Email: actor.Name, Expires: time.Now().Add(ttl)})
}

// authenticator looks each caller up in the deployment on every call, so
// removing a person ends their tokens.
func (h *Host) authenticator(listening net.Addr) func(*http.Request) (pipeline.Actor, error) {
	config := h.pipeline.Config
	// The audience is never the request's own Host, which a replayed token could choose.
	audience := listening.String()
	if u, err := url.Parse(config.URL); err == nil && u.Host != "" {
		audience = u.Host
	}
	var verifier iamauth.Verifier
	return func(r *http.Request) (pipeline.Actor, error) {
		var name string
		var err error
		if token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); strings.HasPrefix(token, "iam.") && knowsIAM(config) {
			name, err = verifier.Verify(r.Context(), token, audience)
		} else {
			name, err = h.bearer(r.Context(), token)
		}
		if err != nil {
			return pipeline.Actor{}, err
		}
		actor, ok := pipeline.ActorFor(config, name)
		if !ok {
			return pipeline.Actor{}, fmt.Errorf("%s is not among the people or admins of deployment.yaml", name)
		}
		return actor, nil
	}
}

func (h *Host) bearer(ctx context.Context, token string) (string, error) {
	stored, err := store.Get[apiToken](ctx, h.records, tokenKey(token))
	switch {
	case errors.Is(err, store.ErrNotFound):
		return "", errors.New("this server needs a token in STEPFORM_TOKEN: its operator makes one with `stepform token EMAIL`")
	case err == nil && time.Now().After(stored.Expires):
		return "", errors.New("the token has expired: the server's operator makes another with `stepform token EMAIL`")
	}
	return stored.Email, err
}

func knowsIAM(config *deployment.Config) bool {
	return slices.ContainsFunc(config.Admins, func(admin string) bool { return strings.HasPrefix(admin, "arn:") }) ||
		slices.ContainsFunc(config.People, func(p deployment.Person) bool { return len(p.IAM) > 0 })
}
