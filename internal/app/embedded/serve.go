package embedded

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge/codecommit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/signin"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/files"
)

const sweepEvery = time.Minute

func serveLock(dir string) *flock.Flock { return flock.New(filepath.Join(dir, "serve.lock")) }

// served reports whether a server is running on the directory.
func served(dir string) bool {
	lock := serveLock(dir)
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Serve runs a deployment until ctx ends. Close then waits for its jobs.
func (h *Host) Serve(ctx context.Context, listener net.Listener, config *deployment.Config) error {
	if err := usable(config); err != nil {
		return err
	}
	lock := serveLock(h.dir)
	defer lock.Close()
	// Another process may hold the lock for an instant, only to see if it is held.
	moment, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := lock.TryLockContext(moment, 20*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("another stepform serve is using %s", h.dir)
	} else if err != nil {
		return err
	}
	s := &server{Host: h, address: cmp.Or(config.URL, "http://"+Reachable(listener.Addr())), stopWork: func() {}}
	if err := cmp.Or(store.Set(ctx, h.db.Records, records.AddressKey, s.address), store.Remove(ctx, h.db.Records, records.ReloadKey)); err != nil {
		return err
	}
	if err := s.takeUp(ctx, config); err != nil {
		return err
	}
	h.db.Deploy(config.Repositories)
	if err := h.wired().service.Identify(ctx); err != nil {
		return err
	}
	if err := h.noteEnvironment(ctx); err != nil {
		return fmt.Errorf("recording the hashes of the variables: %w", err)
	}
	h.driver.serving.Store(true)
	h.drive()

	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.work(ctx)
	watcher.Go(func() {
		s.watch(ctx)
		s.workers.Wait()
	})

	server := &http.Server{Handler: h.withObjects(s), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	server.ErrorLog = slog.NewLogLogger(h.db.Logger().Handler(), slog.LevelInfo)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	for {
		if err := h.wired().control.Steps.Sweep(ctx); err != nil && ctx.Err() == nil {
			h.db.Logger().Error("the sweep failed", "error", err)
		}
		h.engine.Wake()
		select {
		case <-time.After(sweepEvery):
		case err := <-failed:
			return err
		case <-ctx.Done():
			grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			return server.Shutdown(grace)
		}
	}
}

func usable(config *deployment.Config) error {
	return errors.Join(codecommit.Usable(config.Repositories), usablePolicies(config))
}

// server is a Host while it serves.
type server struct {
	*Host
	address  string
	handler  atomic.Pointer[http.Handler]
	workers  sync.WaitGroup
	stopWork context.CancelFunc
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(*s.handler.Load()).ServeHTTP(w, r)
}

// takeUp has every later request, step and job go by config.
func (s *server) takeUp(ctx context.Context, config *deployment.Config) error {
	// Jobs and other commands on this directory read the deployment from here, and its address.
	saved := *config
	saved.URL = s.address
	raw, err := json.Marshal(saved)
	if err == nil {
		err = files.New(s.dir, "").Put(ctx, configFile, raw)
	}
	if err != nil {
		return err
	}
	w := s.equip(s.wire(config, nil))
	w.served = true
	w.service.URL = func(context.Context) (string, error) { return s.address, nil }
	w.service.VerifyIAM, w.service.Checks = iamVerifier(s.address), s.checks
	s.handler.Store(new(w.service.Handler()))
	s.wiring.Store(w)
	return nil
}

// work hands the outbox to the present wiring. A task that is cut short is done again.
func (s *server) work(ctx context.Context) {
	s.stopWork()
	s.workers.Wait()
	ctx, s.stopWork = context.WithCancel(ctx)
	service := s.wired().service
	s.workers.Go(func() { service.Work(ctx, s.Changed) })
}

func (h *Host) checks(ctx context.Context) []api.Check {
	config := h.config()
	if config == nil {
		return nil
	}
	return slices.Concat(h.reloadChecks(ctx), service.CheckAccess(ctx, config), service.CheckRepositories(ctx, config.Repositories, h.wired().service.Remote))
}

// Operator returns the power to make tokens and links for the deployment that is served here.
func (h *Host) Operator() (signin.Owner, error) {
	if h.config() == nil {
		return signin.Owner{}, fmt.Errorf("no deployment has been served from %s: run `stepform serve` with the same --data first", h.dir)
	}
	return (&signin.Authority{DB: h.db, Access: h.wired().access, URL: h.servedAddress}).Operator(), nil
}

func (h *Host) servedAddress(ctx context.Context) (string, error) {
	if !served(h.dir) {
		return "", errors.New("no server is running on " + h.dir + ": start `stepform serve`")
	}
	return store.Get[string](ctx, h.db.Records, records.AddressKey)
}

// Reachable returns a host and port at which this machine reaches a listener.
func Reachable(listening net.Addr) string {
	if tcp, ok := listening.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		return "127.0.0.1:" + strconv.Itoa(tcp.Port)
	}
	return listening.String()
}

// iamVerifier never takes the audience from the request's own Host, which a replayed token could choose.
func iamVerifier(address string) func(*http.Request, string) (string, error) {
	var verifier awsutil.TokenVerifier
	return func(r *http.Request, token string) (string, error) {
		u, err := url.Parse(address)
		if err != nil {
			return "", err
		}
		return verifier.Verify(r.Context(), token, u.Host)
	}
}
