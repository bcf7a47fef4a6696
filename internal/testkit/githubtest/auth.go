package githubtest

import (
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v4"
)

// The one App that the fake knows.
const (
	AppID   = 4242
	AppSlug = "stepform-test"
	// Bot is the App's login.
	Bot = AppSlug + "[bot]"
	// WebhookSecret signs every delivery.
	WebhookSecret = "the-fake's-webhook-secret"
)

var appKey = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	return key
})

func appPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(appKey())}))
}

// AppSecret returns the JSON that a repository's app key names.
func (s *Server) AppSecret() string {
	return string(encode(object{"id": AppID, "private_key": appPEM(), "webhook_secret": WebhookSecret}))
}

// Grant is what a token may do.
type Grant struct {
	Login string
	// Repositories and Permissions are an installation token's. A personal token
	// may do what its user may.
	Repositories []string
	Permissions  map[string]string
	expires      time.Time
}

// Token returns a personal access token.
func (s *Server) Token(login string) string {
	defer s.lock()()
	return s.issue("ghp_", Grant{Login: login, expires: time.Now().Add(24 * time.Hour)})
}

// GrantOf says what a token may do. It is zero for one that is not valid.
func (s *Server) GrantOf(token string) Grant {
	defer s.lock()()
	return s.grantOf(token)
}

// RevokeTokens ends every token that has been issued.
func (s *Server) RevokeTokens() {
	defer s.lock()()
	clear(s.grants)
}

func (s *Server) issue(prefix string, grant Grant) string {
	token := prefix + rand.Text()
	s.grants[token] = grant
	return token
}

func (s *Server) grantOf(token string) Grant {
	if grant := s.grants[token]; time.Now().Before(grant.expires) {
		return grant
	}
	return Grant{}
}

func bearer(r *http.Request) string {
	_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return token
}

func (g Grant) sees(r *Repo) bool {
	if r == nil || g.Login != Bot {
		return r != nil && r.roles[g.Login] != ""
	}
	return r.installed && slices.Contains(g.Repositories, r.Name)
}

// may takes a need such as "contents:read".
func (g Grant) may(r *Repo, need string) bool {
	name, level, _ := strings.Cut(need, ":")
	if g.Login == Bot {
		return covers(g.Permissions[name], level)
	}
	return level == "read" || name != "checks" && covers(r.permission(g.Login), level)
}

func covers(has, wanted string) bool {
	levels := []string{"read", "write", "admin"}
	return slices.Contains(levels, wanted) && slices.Index(levels, has) >= slices.Index(levels, wanted)
}

// signedByApp checks a JWT: RS256, from the App, and good for ten minutes at most.
func signedByApp(r *http.Request) bool {
	var claims jwt.RegisteredClaims
	_, err := jwt.NewParser(jwt.WithValidMethods([]string{"RS256"})).ParseWithClaims(bearer(r), &claims,
		func(*jwt.Token) (any, error) { return &appKey().PublicKey, nil })
	return err == nil && strings.HasPrefix(r.Header.Get("Authorization"), "Bearer ") && claims.Issuer == strconv.Itoa(AppID) &&
		claims.IssuedAt != nil && claims.ExpiresAt != nil && time.Until(claims.ExpiresAt.Time) <= 10*time.Minute
}

func (s *Server) getInstallation(q *request) reply {
	if q.repo == nil || !q.repo.installed {
		return notFound()
	}
	id, account := idOf(q.repo.owner()), s.userJSON(q.repo.owner())
	maps.Copy(account, object{"name": q.repo.owner(), "slug": q.repo.owner(), "created_at": s.now(), "updated_at": s.now()})
	self := s.APIURL + "/app/installations/" + strconv.FormatInt(id, 10)
	return ok(object{
		"id": id, "app_id": AppID, "app_slug": AppSlug, "account": account, "target_id": id, "target_type": "Organization",
		"repository_selection": "selected", "permissions": s.app.permissions, "events": []string{},
		"access_tokens_url": self + "/access_tokens", "repositories_url": s.APIURL + "/installation/repositories", "html_url": s.URL,
		"created_at": s.now(), "updated_at": s.now(), "single_file_name": nil, "suspended_by": nil, "suspended_at": nil,
	})
}

func (s *Server) createToken(q *request) reply {
	var asked struct {
		Repositories []string          `json:"repositories"`
		Permissions  map[string]string `json:"permissions"`
	}
	if q.ContentLength != 0 && !q.decode(&asked) {
		return unparsable()
	}
	installed := map[string]string{}
	for _, r := range s.repos {
		if r.installed && idOf(r.owner()) == q.number("id") {
			installed[strings.ToLower(r.name())] = r.Name
		}
	}
	if len(installed) == 0 {
		return notFound()
	}
	grant := Grant{Login: Bot, Permissions: asked.Permissions, expires: time.Now().Add(time.Hour).UTC().Truncate(time.Second)}
	if len(asked.Repositories) == 0 {
		asked.Repositories = slices.Sorted(maps.Keys(installed))
	}
	for _, name := range asked.Repositories {
		if installed[strings.ToLower(name)] == "" {
			return problem(http.StatusUnprocessableEntity, "There is at least one repository that does not exist or is not accessible to the parent installation.")
		}
		grant.Repositories = append(grant.Repositories, installed[strings.ToLower(name)])
	}
	if len(grant.Permissions) == 0 {
		grant.Permissions = maps.Clone(s.app.permissions)
	}
	for name, level := range grant.Permissions {
		if !covers(s.app.permissions[name], level) {
			return problem(http.StatusUnprocessableEntity, "The permissions requested are not granted to this installation.")
		}
	}
	grant.Permissions["metadata"] = "read"
	return created(object{"token": s.issue("ghs_", grant), "expires_at": grant.expires, "permissions": grant.Permissions})
}

// Manifest is what an App was registered with.
type Manifest struct {
	// Owner is the organization, and empty for a personal account.
	Owner       string `json:"-"`
	Name        string `json:"name"`
	URL         string `json:"url"`
	RedirectURL string `json:"redirect_url"`
	Public      bool   `json:"public"`
	Hook        struct {
		URL    string `json:"url"`
		Active bool   `json:"active"`
	} `json:"hook_attributes"`
	Events      []string          `json:"default_events"`
	Permissions map[string]string `json:"default_permissions"`
}

type registration struct {
	permissions map[string]string
	manifest    Manifest
	code        string
}

// Manifest returns the last manifest that was accepted. The App then has its permissions.
func (s *Server) Manifest() Manifest {
	defer s.lock()()
	return s.app.manifest
}

// register stands for the page where a person confirms a new App, and the person.
func (s *Server) register(w http.ResponseWriter, r *http.Request) {
	m := Manifest{Owner: r.PathValue("org")}
	err := json.Unmarshal([]byte(r.PostFormValue("manifest")), &m)
	back, badRedirect := url.Parse(m.RedirectURL)
	needs := map[string]string{
		"push": "contents", "pull_request": "pull_requests", "issue_comment": "issues",
		"merge_group": "merge_queues", "check_run": "checks", "check_suite": "checks",
	}
	unsupported := slices.ContainsFunc(m.Events, func(event string) bool { return m.Permissions[needs[event]] == "" })
	if err != nil || badRedirect != nil || back.Host == "" || m.URL == "" || len(m.Name) > 34 || unsupported || len(m.Events) > 0 && m.Hook.URL == "" {
		http.Error(w, "Invalid GitHub App configuration", http.StatusUnprocessableEntity)
		return
	}
	defer s.lock()()
	s.app = registration{permissions: m.Permissions, manifest: m, code: rand.Text()}
	back.RawQuery = url.Values{"code": {s.app.code}, "state": {r.FormValue("state")}}.Encode()
	http.Redirect(w, r, back.String(), http.StatusFound)
}

func (s *Server) convertManifest(q *request) reply {
	if q.PathValue("code") != s.app.code {
		return notFound()
	}
	s.app.code = ""
	app := s.appJSON()
	maps.Copy(app, object{"client_id": "Iv1.fake", "client_secret": rand.Text(), "webhook_secret": WebhookSecret, "pem": appPEM()})
	return created(app)
}

func (s *Server) appJSON() object {
	m := s.app.manifest
	return object{
		"id": AppID, "node_id": "A_1", "slug": AppSlug, "name": cmp.Or(m.Name, AppSlug), "description": nil,
		"owner": s.userJSON(cmp.Or(m.Owner, "alice")), "external_url": cmp.Or(m.URL, s.URL), "html_url": s.URL + "/github-apps/" + AppSlug,
		"permissions": s.app.permissions, "events": append([]string{}, m.Events...), "created_at": s.now(), "updated_at": s.now(),
	}
}
