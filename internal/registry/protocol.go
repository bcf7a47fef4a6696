package registry

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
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
	m := module{lo.Map(versions, func(v Version, _ int) version { return version{v.Version} })}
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

// jobPrefix begins a job's token. Nothing but the protocol knows it, and so nothing else takes one.
const jobPrefix = "sfjob_"

// JobToken returns a claimed job's token. It is stored nowhere: it names the
// job's place in its run, and is signed with what only that job's record holds.
func JobToken(j run.Job) string {
	mac := hmac.New(sha256.New, []byte(j.ID+"\n"+j.Proof))
	mac.Write([]byte("module registry"))
	return fmt.Sprintf("%s%s.%d.%x", jobPrefix, j.Ref.Run, j.Ref.Index, mac.Sum(nil))
}

var errJobToken = errors.New("the job's token is unknown, or the job has ended")

// jobOf returns the stack whose running job holds the token.
func (r Registry) jobOf(ctx context.Context, token string) (run.Stack, error) {
	parts := strings.Split(strings.TrimPrefix(token, jobPrefix), ".")
	if len(parts) != 3 || !run.IsID(parts[0]) {
		return run.Stack{}, errJobToken
	}
	index, _ := strconv.Atoi(parts[1]) // The whole token is compared below.
	s, err := r.DB.Stack(ctx, run.Ref{Run: parts[0], Index: index})
	var j run.Job
	if err == nil && len(s.Jobs) > 0 {
		j, err = r.DB.Job(ctx, s.Job().ID)
	}
	if _, refused := errors.AsType[*access.Refusal](err); err != nil && !refused && !errors.Is(err, store.ErrNotFound) {
		return s, err
	}
	if !j.Alive(r.DB.Now()) || j.Contested || !hmac.Equal([]byte(token), []byte(JobToken(j))) {
		return s, errJobToken
	}
	return s, nil
}

// PermitCalls refuses a stack that calls a module at host which its job could
// not read. An engine would print nothing of the refusal but its status.
func (r Registry) PermitCalls(ctx context.Context, s run.Stack, host string) error {
	for _, call := range s.Source.Spec.Modules {
		if name, _, ours := called(call, host); ours {
			if err := r.permitJob(ctx, s, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// called reads one of a stack's Modules, and reports whether it is at host.
func called(call, host string) (name, constraint string, ours bool) {
	source, constraint, _ := strings.Cut(call, " ")
	source, _, _ = strings.Cut(strings.ToLower(source), "//")
	at, name, _ := strings.Cut(source, "/")
	return name, constraint, strings.TrimSuffix(at, ":443") == host
}

// permitJob lets a job read no more than the people who can see its output or chose its code.
func (r Registry) permitJob(ctx context.Context, s run.Stack, name string) error {
	config := r.Access.Config
	m, declared := config.Module(name)
	refusal := access.Refuse(access.Forbidden, "there is no module %.200q that this job of %s may read: in deployment.yaml, the module's "+
		"read must cover everyone with a role on the stack and a pull request's author, or its stacks must match the stack", name, s.Name())
	switch {
	case declared && m.OpenTo(s.Repository, s.Name()):
		return nil
	case !declared || !config.ReadersOwn(m, s.Repository, s.Name()):
		return refusal
	}
	started, err := r.DB.Run(ctx, s.Run)
	// What is in a merge queue has been let in, as a deploy's code has, and names no author.
	if err != nil || started.Origin.Pull == nil || started.Origin.Pull.Merged {
		return err
	}
	// Opening a pull request takes no role.
	if person, known := config.PersonByAccount(started.Origin.Pull.Author); !known || !m.ReadBy(person.Teams) && !config.IsAdmin(person.Email) {
		return refusal
	}
	return nil
}
