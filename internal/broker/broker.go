// Package broker is the only thing that a runner may call. A plan executes code
// from the repository, so every answer here is one that such code may have:
// its own job's description, objects, credentials and state, and nothing else.
package broker

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/variables"
)

// maxBody leaves room for a log chunk in base64.
const maxBody = 2 * job.MaxChunk

// Caller is a runner as its platform vouches for it.
type Caller struct {
	Kind job.Kind
	// Session tells one build or task from another. A job is bound to the one that claims it.
	Session string
}

// Broker serves the routes of package job.
type Broker struct {
	DB      *records.DB
	Access  *access.Authorizer
	Secrets func(context.Context, deployment.Secret) (string, error)
	Mint    func(context.Context, awsutil.Session) (job.Credentials, error)
	// Inherited is that of variables.Sources. It is nil on AWS, where a runner inherits nothing.
	Inherited func(hasRoles bool) map[string]string
	// Login returns a read-only credential for a repository's checkout. When it
	// is nil, the repository's own username and token are used.
	Login func(context.Context, deployment.Repository) (job.GitLogin, error)
	// ModuleLogins returns those for its private modules. It may be nil.
	ModuleLogins func(context.Context, deployment.Repository) ([]job.GitLogin, error)
	// Admit returns an access.Refusal for a job whose repository is held. It may be nil.
	Admit func(context.Context, run.Job) error
	// Neighbours is that of the steps. It may be nil.
	Neighbours func(ctx context.Context, repository string) (map[string]bool, error)
	// SharesProviders keeps providers in the object store, for runners that share no disk.
	SharesProviders bool
	// Issuer and ModuleTokens may be nil.
	Issuer       Issuer
	ModuleTokens ModuleTokens
	// Caller is nil embedded, where a job's id is all the proof that there is.
	Caller func(*http.Request) (Caller, error)
}

// call is a request for a job that exists.
type call struct {
	*Broker
	job    run.Job
	caller Caller
}

type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

type empty struct{}

type handler func(ctx context.Context, c *call, body *json.Decoder) (json.RawMessage, error)

func route[In, Out any](serve func(*call, context.Context, In) (Out, error)) handler {
	return func(ctx context.Context, c *call, body *json.Decoder) (json.RawMessage, error) {
		var in In
		if err := body.Decode(&in); err != nil {
			return nil, refuse(http.StatusBadRequest, "reading the request: %v", err)
		}
		out, err := serve(c, ctx, in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}
}

var routes = map[string]handler{
	job.RouteClaim:         route((*call).claim),
	job.RouteHeartbeat:     route((*call).heartbeat),
	job.RouteFinish:        route((*call).finish),
	job.RouteTree:          route((*call).tree),
	job.RouteObject:        route((*call).object),
	job.RouteCredentials:   route((*call).credentials),
	job.RouteOutputs:       stateRoute(stateCall.outputs),
	job.RouteStateRead:     stateRoute(stateCall.readState),
	job.RouteStateUpload:   stateRoute(stateCall.uploadState),
	job.RouteStateCommit:   stateRoute(stateCall.commitState),
	job.RouteStateLock:     stateRoute(stateCall.lockState),
	job.RouteStateUnlock:   stateRoute(stateCall.unlockState),
	job.RouteToken:         route((*call).identityToken),
	job.RouteProvider:      route((*call).provider),
	job.RouteModuleUpload:  route((*call).uploadModule),
	job.RouteModulePublish: route((*call).publishModule),
	// A runner of format 1 that is at work during an upgrade fails its job unless this call succeeds.
	job.RouteProvider + "/seal": route(func(*call, context.Context, empty) (empty, error) { return empty{}, nil }),
}

func (b *Broker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := b.serve(w, r)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	if err != nil {
		refused, ok := errors.AsType[*refusal](err)
		if store.IsFull(err) {
			refused, ok = &refusal{status: http.StatusInsufficientStorage, message: store.NoRoom}, true
		}
		if !ok {
			b.DB.Logger().Error("a broker call failed", "route", r.URL.Path, "error", err)
			refused = &refusal{status: http.StatusInternalServerError, message: "the broker failed: its log says why"}
			if b.Caller == nil {
				refused.message = err.Error()
			}
		}
		w.WriteHeader(refused.status)
		body, _ = json.Marshal(job.Refusal{Error: refused.message})
	}
	_, _ = w.Write(body)
}

func (b *Broker) serve(w http.ResponseWriter, r *http.Request) (json.RawMessage, error) {
	handle, ok := routes[r.URL.Path]
	if !ok || r.Method != http.MethodPost {
		return nil, refuse(http.StatusNotFound, "there is no such route")
	}
	c, err := b.identify(r)
	if err != nil {
		return nil, err
	}
	return handle(r.Context(), c, json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)))
}

func (b *Broker) identify(r *http.Request) (*call, error) {
	c := &call{Broker: b}
	var err error
	if b.Caller != nil {
		if c.caller, err = b.Caller(r); err != nil {
			return nil, refuse(http.StatusForbidden, "%v", err)
		}
	}
	err = store.ErrNotFound
	if id := r.Header.Get(job.HeaderID); id != "" && len(id) <= 100 {
		c.job, err = b.DB.Job(r.Context(), id)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, refuse(http.StatusNotFound, "there is no such job")
	case err != nil:
		return nil, err
	case b.Caller != nil && c.caller.Kind != c.job.Kind.Runner():
		c.alarm("a runner asked for another kind of job")
		return nil, refuse(http.StatusForbidden, "a %s runner cannot take this kind of job", c.caller.Kind)
	case r.URL.Path == job.RouteClaim:
		return c, nil
	case !c.holds(r.Header.Get(job.HeaderSecret), c.job):
		return nil, refuse(http.StatusForbidden, "this runner has not claimed the job")
	}
	return c, nil
}

func (b *Broker) states() state.Store { return state.Store{DB: b.DB} }

func (b *Broker) variables() variables.Hasher { return variables.Hasher{DB: b.DB, Access: b.Access} }

// holds reports whether the caller is the job's claimant.
func (c *call) holds(secret string, j run.Job) bool {
	return subtle.ConstantTimeCompare([]byte(proof(secret)), []byte(j.Proof)) == 1 && c.caller.Session == j.Session
}

// alarm writes the line that the deployment's metric filter counts.
func (c *call) alarm(message string) {
	c.DB.Logger().Error(message, "alarm", "second_claim",
		"run", c.job.Ref.Run, "kind", c.job.Kind, "caller_kind", c.caller.Kind, "session", c.caller.Session)
}

// open refuses a job that is over, so that nothing it left running gains by waiting.
func (c *call) open() error {
	if c.job.Result != nil || c.job.Contested {
		return refuse(http.StatusGone, "the job has ended")
	}
	return nil
}

// stack returns the stack of a job that has one.
func (c *call) stack(ctx context.Context) (run.Stack, error) {
	if c.job.Kind == job.Checkout {
		return run.Stack{}, refuse(http.StatusForbidden, "a checkout has no stack")
	}
	return c.DB.Stack(ctx, c.job.Ref)
}

// openStack is stack for a job that is not over.
func (c *call) openStack(ctx context.Context) (run.Stack, error) {
	if err := c.open(); err != nil {
		return run.Stack{}, err
	}
	return c.stack(ctx)
}
