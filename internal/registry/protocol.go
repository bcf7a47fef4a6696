package registry

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/records"
)

// Where the engines look for a host's services, and where this one has its modules.
const (
	DiscoveryPath = "/.well-known/terraform.json"
	ModulesPath   = "/registry/v1/modules/"
)

// Login is the login.v1 service: OAuth's authorization code grant with PKCE.
type Login struct {
	Client     string   `json:"client"`
	GrantTypes []string `json:"grant_types"`
	Authorize  string   `json:"authz"`
	Token      string   `json:"token"`
	Ports      [2]int   `json:"ports"`
}

// Protocol serves Terraform and OpenTofu.
type Protocol struct {
	Registry
	Login Login
	// Authenticate says which person is calling. It wraps ErrUnknown for one who is not signed in.
	Authenticate func(*http.Request) (access.Actor, error)
}

// ErrUnknown is the failure of a caller with no good token, as against an outage.
var ErrUnknown = errors.New("run `terraform login` or `tofu login` for this host")

// Routes returns the handlers, by http.ServeMux pattern.
func (p Protocol) Routes() map[string]http.Handler {
	const module = "GET " + ModulesPath + "{namespace}/{name}/{system}/"
	return map[string]http.Handler{
		"GET " + DiscoveryPath:        http.HandlerFunc(p.discover),
		module + "versions":           p.guarded(p.listVersions),
		module + "{version}/download": p.guarded(p.download),
	}
}

func send[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (p Protocol) discover(w http.ResponseWriter, _ *http.Request) {
	send(w, http.StatusOK, struct {
		Modules string `json:"modules.v1"`
		Login   Login  `json:"login.v1"`
	}{ModulesPath, p.Login})
}

func (p Protocol) guarded(serve func(w http.ResponseWriter, r *http.Request, name string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		name := strings.ToLower(r.PathValue("namespace") + "/" + r.PathValue("name") + "/" + r.PathValue("system"))
		err := p.permitRequest(r, name)
		if err == nil {
			err = serve(w, r, name)
		}
		if err == nil {
			return
		}
		status, message := http.StatusNotFound, err.Error()
		switch refusal, refused := errors.AsType[*access.Refusal](err); {
		case errors.Is(err, ErrUnknown) || errors.Is(err, errJobToken):
			status = http.StatusUnauthorized
		case !refused:
			p.DB.Logger().Error("a registry request failed", "route", r.Pattern, "error", err)
			status, message = http.StatusInternalServerError, "the server failed: its log says why"
		case refusal.Reason == access.Forbidden:
			p.DB.Logger().Warn("a job was refused a module", "why", message)
			status = http.StatusForbidden
		}
		send(w, status, struct {
			Errors []string `json:"errors"`
		}{[]string{message}})
	}
}

func (p Protocol) permitRequest(r *http.Request, name string) error {
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok && strings.HasPrefix(token, jobPrefix) {
		s, err := p.jobOf(r.Context(), token)
		if err != nil {
			return err
		}
		return p.permitJob(r.Context(), s, name)
	}
	actor, err := p.Authenticate(r)
	if err != nil {
		return err
	}
	// A part with an escaped slash would be taken for a host.
	if m, err := p.open(actor, name); err != nil || m.Name == name {
		return err
	}
	return access.Refuse(access.NotFound, "that is not a module's name")
}

func (p Protocol) listVersions(w http.ResponseWriter, r *http.Request, name string) error {
	versions, err := p.versions(r.Context(), name)
	if err != nil {
		return err
	} else if len(versions) == 0 {
		return access.Refuse(access.NotFound, "%s has no version yet", name)
	}
	type version struct {
		Version string `json:"version"`
	}
	type module struct {
		Versions []version `json:"versions"`
	}
	var m module
	for _, v := range versions {
		m.Versions = append(m.Versions, version{v.Version})
	}
	send(w, http.StatusOK, struct {
		Modules []module `json:"modules"`
	}{[]module{m}})
	return nil
}

// download answers with a signed link, because the engines send no token for the archive.
func (p Protocol) download(w http.ResponseWriter, r *http.Request, name string) error {
	v, err := p.version(r.Context(), name, r.PathValue("version"))
	if err != nil {
		return err
	}
	link, err := p.DB.Objects.Link(r.Context(), http.MethodGet, v.object(name, archiveExtension), records.LinkLife)
	if err != nil {
		return err
	}
	// They know an archive by its path or by this parameter, which they do not send on.
	if u, err := url.Parse(link); err != nil || !strings.HasSuffix(u.Path, archiveExtension) {
		link += "&archive=tar.gz"
	}
	w.Header().Set("X-Terraform-Get", link)
	w.WriteHeader(http.StatusNoContent)
	return nil
}
