// Package embedded runs the pipeline with no AWS account. It gives the state
// machine's own definition to package asl, calls the handlers in process, and
// starts each runner as a child. Any number of processes may share a data
// directory, and any of them may die.
package embedded

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store/files"
	"github.com/stepform/stepform/internal/store/sqlite"
	"github.com/stepform/stepform/internal/variables"
)

const recordsFile = "records.db"

// DefaultDir is the data directory for those who name none. It lies outside
// every working copy, where git clean cannot take the state with it.
func DefaultDir() (string, error) {
	base := os.Getenv("XDG_DATA_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("finding the data directory: %w: give --data", err)
		}
		base = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(base, "stepform"), nil
}

type Options struct {
	Dir string
	// Executable is started with the argument "job" for each job. It is this
	// program when empty.
	Executable string
	Log        *slog.Logger
}

// data is a data directory's stores, which is all that a job's process needs of it.
type data struct {
	dir     string
	table   *sqlite.Records
	objects *files.Objects
	db      *records.DB
	wiring  atomic.Pointer[wiring]
}

func openData(dir, linkBase string, log *slog.Logger) (*data, error) {
	table, err := sqlite.Open(filepath.Join(dir, recordsFile), func() { sqlite.Wake(filepath.Join(dir, "bell")) })
	if err != nil {
		return nil, err
	}
	d := &data{dir: dir, table: table, objects: files.New(filepath.Join(dir, "objects"), linkBase)}
	d.db = records.Open(table, d.objects, log)
	// Every write wakes the other processes, and only the one server does tasks.
	d.db.Outbox.Sole = true
	config, saved, err := d.readSaved(nil)
	if err != nil {
		table.Close()
		return nil, err
	} else if config != nil {
		d.db.Deploy(config.Repositories)
	}
	d.wiring.Store(d.wire(config, saved))
	return d, nil
}

func (d *data) states() state.Store { return state.Store{DB: d.db} }

func (d *data) variables() variables.Hasher {
	return variables.Hasher{DB: d.db, Access: d.wired().access}
}

// Host is one process's hold on a data directory.
type Host struct {
	*data
	// Source is set before Serve, for a server that reloads.
	Source     Source
	executable string
	engine     *asl.Engine
	changes    *sqlite.Listener
	driver     driver
}

// Open opens a data directory, and creates it if need be. Nothing runs until Attend or Serve.
func Open(opts Options) (_ *Host, err error) {
	h := &Host{executable: opts.Executable}
	h.driver.runners.idle = make(chan *process)
	h.driver.checkouts, h.driver.stopCheckouts = context.WithCancel(context.Background())
	if h.executable == "" {
		if h.executable, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	dir, err := prepare(opts.Dir)
	if err != nil {
		return nil, fmt.Errorf("opening the data directory: %w", err)
	}
	if served(dir) && sqlite.Outdated(filepath.Join(dir, recordsFile)) {
		return nil, fmt.Errorf("an older stepform serve is using %s: stop it before this release upgrades the data there", dir)
	}
	if h.changes, err = sqlite.Listen(filepath.Join(dir, "bell")); err != nil {
		return nil, err
	}
	if h.data, err = openData(dir, "", opts.Log); err != nil {
		return nil, errors.Join(err, h.changes.Close())
	}
	if h.engine, err = asl.Open(asl.Options{Dir: dir, Integrations: h.integrations(), Logger: opts.Log}); err != nil {
		return nil, errors.Join(err, h.changes.Close(), h.table.Close())
	}
	h.equip(h.wired())
	return h, nil
}

// Exists reports whether a data directory has been used.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, recordsFile))
	return err == nil
}

// prepare returns the directory's one true path, since plans record the path
// that they were made in.
func prepare(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	entries, _ := os.ReadDir(dir)
	if err := os.MkdirAll(filepath.Join(dir, "jobs"), 0o700); err != nil {
		return "", err
	}
	// State and plans hold secrets, and must not be committed by accident.
	if len(entries) == 0 {
		if err := os.WriteFile(filepath.Join(dir, ".gitignore"), []byte("*\n"), 0o600); err != nil {
			return "", err
		}
	}
	return filepath.EvalSymlinks(dir)
}

// Close waits for the jobs that this process started, and lets go of the directory.
func (h *Host) Close() error {
	h.drain()
	h.prune()
	return errors.Join(h.engine.Close(), h.changes.Close(), h.table.Close())
}

// Changed returns a channel that is closed when any record next changes.
func (h *Host) Changed() <-chan struct{} { return h.changes.Wait() }

// Client calls the API in process. Whoever can open the directory can read all
// of it, so the caller is an admin, and is taken at their word as to their name.
func (h *Host) Client(name string) *api.Client {
	authenticate := func(*http.Request) (access.Actor, error) {
		actor, _ := access.ActorFor(h.config(), name)
		return access.Actor{Name: cmp.Or(actor.Name, name), Teams: actor.Teams, Channel: "cli", Admin: true, Local: true}, nil
	}
	var server atomic.Pointer[api.Server]
	serve := func(w http.ResponseWriter, r *http.Request) {
		now, err := h.latest()
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
			_ = json.NewEncoder(w).Encode(api.Error{Message: err.Error()})
			return
		} else if last := server.Load(); last == nil || last.Access != now.access {
			server.Store(&api.Server{DB: h.db, Access: now.access, Control: now.control, Authenticate: authenticate, Checks: h.checks})
		}
		server.Load().ServeHTTP(w, r)
	}
	return &api.Client{URL: "http://embedded", Transport: inProcess{h.withObjects(http.HandlerFunc(serve))}}
}

func (d *data) withObjects(rest http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(files.Route, d.objects)
	mux.Handle("/", rest)
	return mux
}

type inProcess struct{ http.Handler }

// RoundTrip lets a call finish even if its caller gives up, as a server would.
func (t inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	t.ServeHTTP(recorder, r.WithContext(context.WithoutCancel(r.Context())))
	return recorder.Result(), nil
}

// prune gives local runs their retention, which no server looks after.
func (h *Host) prune() {
	if !h.driver.started.Load() || h.driver.serving.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lingering)
	defer cancel()
	if err := h.wired().service.Pruner().Prune(ctx); err != nil && ctx.Err() == nil {
		h.db.Logger().Warn("removing old plans and logs", "error", err)
	}
}
