package issuer

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/big"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// The paths of what the issuer publishes.
const (
	DiscoveryPath = "/.well-known/openid-configuration"
	KeysPath      = "/.well-known/jwks.json"
)

const algorithm = "RS256"

type discovery struct {
	Issuer        string   `json:"issuer"`
	Keys          string   `json:"jwks_uri"`
	ResponseTypes []string `json:"response_types_supported"`
	SubjectTypes  []string `json:"subject_types_supported"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
	Scopes        []string `json:"scopes_supported"`
	Claims        []string `json:"claims_supported"`
}

type keySet struct {
	Keys []publicKey `json:"keys"`
}

type publicKey struct {
	Type      string `json:"kty"`
	Use       string `json:"use"`
	Algorithm string `json:"alg"`
	ID        string `json:"kid"`
	Modulus   string `json:"n"`
	Exponent  string `json:"e"`
}

// Routes returns the public routes, by http.ServeMux pattern.
func (i *Issuer) Routes(log *slog.Logger) map[string]http.Handler {
	return map[string]http.Handler{"GET " + DiscoveryPath: publish(log, i.discovery), "GET " + KeysPath: publish(log, i.keySet)}
}

func publish[T any](log *slog.Logger, read func(context.Context) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		document, err := read(r.Context())
		if err != nil {
			log.Error("publishing the issuer", "route", r.URL.Path, "error", err)
			http.Error(w, "the issuer failed: its log says why", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "public, max-age=300")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_ = json.NewEncoder(w).Encode(document)
	}
}

func (i *Issuer) discovery(ctx context.Context) (discovery, error) {
	url, err := i.URL(ctx)
	return discovery{
		Issuer: url, Keys: url + KeysPath, Algorithms: []string{algorithm},
		ResponseTypes: []string{"id_token"}, SubjectTypes: []string{"public"}, Scopes: []string{"openid"},
		Claims: strings.Fields("iss sub aud iat nbf exp jti deployment repository stack job trust_group run commit actor pull_request digest approvers"),
	}, err
}

func (i *Issuer) keySet(ctx context.Context) (keySet, error) {
	keys, err := i.Keys(ctx)
	if err != nil {
		return keySet{}, err
	}
	encode := func(n *big.Int) string { return base64.RawURLEncoding.EncodeToString(n.Bytes()) }
	var set keySet
	for _, key := range keys {
		public, err := key.Public(ctx)
		if err != nil {
			return keySet{}, fmt.Errorf("reading the public key %s: %w", key.ID(), err)
		}
		set.Keys = append(set.Keys, publicKey{
			Type: "RSA", Use: "sig", Algorithm: algorithm, ID: key.ID(), Modulus: encode(public.N), Exponent: encode(big.NewInt(int64(public.E))),
		})
	}
	return set, nil
}

// Check returns the issuer's address, if its public keys can be read. With copied,
// that address is another host's, whose files must say what the issuer's own do.
func (i *Issuer) Check(ctx context.Context, copied bool) (address string, err error) {
	if address, err = i.URL(ctx); err != nil {
		return "", fmt.Errorf("finding the issuer's address: %w", err)
	}
	own, err := i.keySet(ctx)
	if err != nil || !copied {
		return address, err
	}
	described, err := fetch[discovery](ctx, address+DiscoveryPath)
	if err != nil {
		return address, err
	} else if described.Issuer != address || described.Keys != address+KeysPath {
		return address, fmt.Errorf("%s names the issuer %q: copy it from the deployment again", address+DiscoveryPath, described.Issuer)
	}
	published, err := fetch[keySet](ctx, address+KeysPath)
	if err != nil {
		return address, err
	}
	// A key that is left over could be one that leaked.
	if len(published.Keys) != len(own.Keys) || slices.ContainsFunc(own.Keys, func(key publicKey) bool { return !slices.Contains(published.Keys, key) }) {
		return address, fmt.Errorf("%s has other keys than the deployment: copy it again", address+KeysPath)
	}
	return address, nil
}

func fetch[T any](ctx context.Context, address string) (document T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return document, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return document, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return document, fmt.Errorf("%s answered %s", address, response.Status)
	} else if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&document); err != nil {
		return document, fmt.Errorf("reading %s: %w", address, err)
	}
	return document, nil
}

// Private reports whether an address is plainly none that Google or Azure could read keys from.
func Private(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" {
		return true
	}
	ip, err := netip.ParseAddr(u.Hostname())
	if err == nil {
		return !ip.IsGlobalUnicast() || ip.IsPrivate()
	}
	return !strings.Contains(u.Hostname(), ".")
}
