// Package pipelinetest runs a deployment inside a test: the real pipeline,
// stores, state machine, broker and API. Only the repository and the runners
// are scripted, and the runners still speak the broker's protocol.
//
//	rig := pipelinetest.New(t, pipelinetest.Deployment)
//	rig.Commit(pipelinetest.Stack("network", "v1"), pipelinetest.Stack("app", "v1", "network"))
//	rig.On(job.Apply, "app", pipelinetest.Fail("no quota"))
//	id := rig.Submit(run.Request{})
//	rig.Approve(id, "network", "app")
//	rig.Await(id, run.RunFailed)
//
// Every rig fails its test if a digest is applied twice or without approval,
// or if two applies of one stack overlap.
package pipelinetest

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/internal/store/files"
	"github.com/stepform/stepform/internal/store/sqlite"
)

// The people of Base. Ann and Bob are in the team sre.
const (
	Admin = "admin@example.com"
	Ann   = "ann@example.com"
	Bob   = "bob@example.com"
	Cy    = "cy@example.com"
)

// Base is a deployment.yaml that lacks only its rules.
const Base = `version: 1
repositories:
  - {name: infra, provider: git, url: /srv/git/infra, branch: main}
people:
  - {email: admin@example.com}
  - {email: ann@example.com, teams: [sre]}
  - {email: bob@example.com, teams: [sre]}
  - {email: cy@example.com}
admins: [admin@example.com]
`

// Deployment lets any one of its people approve any stack.
const Deployment = Base + "rules:\n  - match: '**'\n"

// TB is the part of testing.TB that a property test has too.
type TB interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Rig is one deployment. Change its parts before the first run. Tasks wait
// in DB.Outbox until the test calls its Work.
type Rig struct {
	DB      *records.DB
	Access  *access.Authorizer
	Control *control.Control
	Steps   *steps.Steps
	Broker  *broker.Broker
	// Server takes a caller's email or ARN as their bearer token.
	Server *api.Server
	Engine *asl.Engine
	// Dir is the engine's directory.
	Dir string
	// Mux serves Server and the objects' links.
	Mux *http.ServeMux

	t TB
	// ctx is the rig's own, which Intercept does not see. It ends with the test.
	ctx     context.Context
	runners sync.WaitGroup
	rows    atomic.Int64

	mu        sync.Mutex
	changed   chan struct{}
	skew      time.Duration
	log       bytes.Buffer
	intercept Interceptor
	failures  map[string]int
	sessions  []awsutil.Session
	repository
	fleet
}

// New starts a deployment from the text of its deployment.yaml. Without one
// there are only local runs.
func New(t TB, yaml string) *Rig {
	t.Helper()
	ctx, stop := context.WithCancel(context.WithValue(context.Background(), unwatched{}, true))
	r := &Rig{t: t, ctx: ctx, changed: make(chan struct{}), failures: map[string]int{}, repository: newRepository(), fleet: newFleet()}
	t.Cleanup(stop)
	dir, err := scratch()
	r.must(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	table, err := sqlite.Open(filepath.Join(dir, "records.db"), r.ring)
	r.must(err)
	t.Cleanup(func() { table.Close() })
	objects := files.New(filepath.Join(dir, "objects"), "")
	log := slog.New(slog.NewJSONHandler(logWriter{r}, nil))
	r.DB, r.Access = records.New(watchedRecords{r, table}, watchedObjects{r, objects}, log), &access.Authorizer{}
	r.Control = control.New(r.DB, r.Access, machine{r})
	r.Steps = r.Control.Steps
	r.DB.Clock, r.Steps.Landed = r.Now, r.landed
	if yaml != "" {
		r.Access.Config, err = deployment.Parse("deployment.yaml", []byte(yaml))
		r.must(err)
	}
	r.Broker = &broker.Broker{DB: r.DB, Access: r.Access, Secrets: secretValue, Mint: r.mint, Caller: caller}
	r.Server = &api.Server{DB: r.DB, Access: r.Access, Control: r.Control, Authenticate: r.authenticate}
	r.Mux = http.NewServeMux()
	r.Mux.Handle(files.Route, objects)
	r.Mux.Handle("/", r.Server)

	r.Dir = dir
	r.Engine, err = asl.Open(asl.Options{Dir: dir, Integrations: r.integrations(), Logger: log})
	r.must(err)
	stopped := make(chan error, 1)
	running, halt := context.WithCancel(context.Background())
	go func() { stopped <- r.Engine.Run(running) }()
	t.Cleanup(func() {
		halt()
		err := <-stopped
		stop()
		r.runners.Wait()
		if err = errors.Join(err, r.Engine.Close()); err != nil {
			t.Errorf("stopping the engine: %v", err)
		}
	})
	return r
}

// scratch prefers memory, since every write waits for the disk.
func scratch() (string, error) {
	if dir, err := os.MkdirTemp("/dev/shm", "pipelinetest"); err == nil {
		return dir, nil
	}
	return os.MkdirTemp("", "pipelinetest")
}

func (r *Rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *Rig) with(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

// Now is the deployment's time, which runs on like the real one.
func (r *Rig) Now() (now time.Time) {
	r.with(func() { now = time.Now().UTC().Add(r.skew) })
	return now
}

// Advance moves the pipeline's clock. The engine's timers keep real time, so
// follow it with Sweep or TimeOut.
func (r *Rig) Advance(d time.Duration) { r.with(func() { r.skew += d }) }

type logWriter struct{ *Rig }

func (w logWriter) Write(line []byte) (int, error) {
	w.with(func() { w.log.Write(line) })
	return len(line), nil
}

// Log returns what the deployment has logged, as lines of JSON.
func (r *Rig) Log() (text string) {
	r.with(func() { text = r.log.String() })
	return text
}

// SecretValue is what the broker reads for a secret.
func SecretValue(name deployment.Secret) string { return "the value of " + string(name) }

func secretValue(_ context.Context, name deployment.Secret) (string, error) {
	return SecretValue(name), nil
}

// mint gives the role's ARN as the key's id.
func (r *Rig) mint(_ context.Context, session awsutil.Session) (job.Credentials, error) {
	r.with(func() { r.sessions = append(r.sessions, session) })
	return job.Credentials{AccessKeyID: session.Role, SecretAccessKey: "key", SessionToken: "session", Expiration: r.Now().Add(awsutil.SessionLifetime)}, nil
}

// Sessions lists the sessions that the broker has asked for.
func (r *Rig) Sessions() (sessions []awsutil.Session) {
	r.with(func() { sessions = slices.Clone(r.sessions) })
	return sessions
}

// Local is the token, and the name, of someone who has opened the data directory itself.
const Local = "local"

func (r *Rig) authenticate(request *http.Request) (access.Actor, error) {
	name := strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")
	if name == Local {
		return access.Actor{Name: Local, Admin: true, Local: true}, nil
	}
	actor, known := access.ActorFor(r.Access.Config, name)
	if !known {
		return access.Actor{}, errors.New("the deployment does not know this caller")
	}
	return actor, nil
}

// Client calls the API as the person with that email or ARN, or as Local.
func (r *Rig) Client(name string) *api.Client {
	return &api.Client{URL: "http://rig", Transport: inProcess{r.Mux}, Token: func(context.Context) (string, error) { return name, nil }}
}

type inProcess struct{ http.Handler }

func (t inProcess) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	t.ServeHTTP(recorder, request)
	return recorder.Result(), nil
}
