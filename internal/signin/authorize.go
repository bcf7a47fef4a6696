package signin

import (
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/oauth2"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/view"
)

// This file is the server's half of `stepform login` and `terraform login`: OAuth's
// authorization code grant with PKCE, for a program that listens on loopback (RFC 8252).

// EngineClient is the client id with which Terraform and OpenTofu log in.
const EngineClient = "terraform-cli"

const (
	codeLife = 2 * time.Minute
	// challengeLength is that of a SHA-256 hash in base64.
	challengeLength = 43
)

// returnAddress checks the request, and returns where its code must go.
func returnAddress(query url.Values) (*url.URL, error) {
	back, err := url.Parse(query.Get("redirect_uri"))
	switch {
	case err != nil || back.Scheme != "http" || back.User != nil || !deployment.Loopback(back.Hostname()):
		return nil, access.Refuse(access.Invalid, "a token can go only to a program on your own machine: log in again")
	case query.Get("code_challenge_method") != "S256" || len(query.Get("code_challenge")) != challengeLength:
		return nil, access.Refuse(access.Invalid, "part of the address is missing: log in again")
	}
	return &url.URL{Scheme: back.Scheme, Host: back.Host, Path: back.Path}, nil
}

// cancelAddress tells a waiting command line that it gets no token. It is empty unless next is one's request.
func cancelAddress(next string) string {
	request, err := url.Parse(next)
	if err != nil || request.Path != AuthorizePath {
		return ""
	}
	back, err := returnAddress(request.Query())
	if err != nil {
		return ""
	}
	back.RawQuery = url.Values{"error": {"access_denied"}, "state": {request.Query().Get("state")}}.Encode()
	return back.String()
}

func (v visit) byEngine() bool { return v.r.URL.Query().Get("client_id") == EngineClient }

func (v visit) askToAuthorize(c Caller) error {
	if _, err := returnAddress(v.r.URL.Query()); err != nil {
		return err
	}
	return v.show("authorize", view.Frame{Title: "Sign in the command line", User: c.Name, Narrow: true}, struct {
		Name   string
		Engine bool
		Ways   ways
	}{c.Name, v.byEngine(), v.ways(v.r.URL.RequestURI())})
}

func (v visit) authorize(c Caller) error {
	back, err := returnAddress(v.r.URL.Query())
	if err != nil {
		return err
	}
	query, id := v.r.URL.Query(), c.delegated()
	id.ModulesOnly = v.byEngine()
	code := codes.newSecret()
	if _, err := v.auth.issue(v.r.Context(), codes, code, credential{identity: id, Challenge: query.Get("code_challenge")}, codeLife, nil); err != nil {
		return err
	}
	back.RawQuery = url.Values{"code": {code}, "state": {query.Get("state")}}.Encode()
	// The content security policy lets no form's answer redirect to another origin.
	v.w.Header().Set("Refresh", "0; url="+back.String())
	view.Message{
		Title: "Returning to the command line",
		Text:  "If it runs on another machine, make a token under API tokens and paste it there.",
		Link:  view.Link{Text: "Continue", URL: back.String()},
	}.Write(v.w)
	return nil
}

// grant is OAuth's answer to an exchange.
type grant struct {
	Token   string `json:"access_token,omitempty"`
	Type    string `json:"token_type,omitempty"`
	Seconds int64  `json:"expires_in,omitempty"`
	Error   string `json:"error,omitempty"`
	Why     string `json:"error_description,omitempty"`
}

func (v visit) exchange() error {
	token, err := v.redeem()
	if err != nil && !denied(err) {
		return err
	}
	v.w.Header().Set("Content-Type", "application/json")
	answer := grant{Token: token.Secret, Type: "Bearer", Seconds: int64(token.Expires.Sub(token.Created).Seconds())}
	if err != nil {
		answer = grant{Error: "invalid_grant", Why: err.Error()}
		v.w.WriteHeader(http.StatusBadRequest)
	}
	_ = json.NewEncoder(v.w).Encode(answer)
	return nil
}

func (v visit) redeem() (api.Token, error) {
	code, err := v.auth.useOnce(v.r.Context(), codes, v.r.PostForm.Get("code"))
	if err != nil {
		return api.Token{}, err
	}
	if !same(oauth2.S256ChallengeFromVerifier(v.r.PostForm.Get("code_verifier")), code.Challenge) {
		return api.Token{}, Denied("the code was made for another program")
	}
	caller, err := v.auth.caller(v.r.Context(), code.identity, "cli")
	if err != nil {
		return api.Token{}, err
	}
	request := api.NewToken{Label: "stepform login"}
	if code.ModulesOnly {
		request.Label = "terraform login (reads modules only)"
	}
	// Being asked to sign in again is clearer than silently losing one's teams.
	if v.auth.needsProof(code.identity) {
		request.Seconds = max(int64(v.auth.lapses(code.Proof).Sub(v.auth.DB.Now()).Seconds()), 1)
	}
	return caller.NewToken(v.r.Context(), request)
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
