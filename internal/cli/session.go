package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/git"
)

// session is an invocation with a store to talk to.
type session struct {
	*app
	client *api.Client
	// host is nil against a deployment.
	host *embedded.Host
	// copy is nil outside a working copy, and noCopy then says why.
	copy   *git.Repo
	noCopy error
	// signals is nil unless the command follows a run.
	signals *interrupts
	// hangUp cuts short the calls to a deployment. It is nil for the embedded store.
	hangUp func()
}

// action is the body of a command that needs a store.
type action func(ctx context.Context, s *session, args []string) error

// connected opens the store around an action.
func (a *app) connected(do action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := a.newSession(cmd.Context())
		if err != nil {
			return err
		}
		return s.around(cmd.Context(), func(ctx context.Context) error { return do(ctx, s, args) })
	}
}

// newSession finds the working copy, and opens nothing yet.
func (a *app) newSession(ctx context.Context) (*session, error) {
	s := &session{app: a}
	s.copy, s.noCopy = a.workingCopy(ctx)
	if s.noCopy != nil && a.repo != "" {
		return nil, s.noCopy
	}
	return s, nil
}

// around opens the store, calls do and closes the store.
func (s *session) around(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var err error
	if s.aws != "" {
		s.client, err = recoveryClient(ctx, s.aws)
	} else if address := s.serverURL(); address != "" {
		s.hangUp = func() { cancel(errInterrupted) }
		s.client, err = remoteClient(address)
	} else if s.host, err = s.openHost(slog.LevelWarn); err == nil {
		s.client = s.host.Client(actorOf(ctx, s))
	}
	if err != nil {
		return err
	}
	err = do(ctx)
	return errors.Join(err, s.close())
}

func (s *session) close() error {
	if s.signals != nil {
		defer s.signals.stop()
	}
	if s.host == nil {
		return nil
	}
	if s.signals == nil {
		return s.host.Close()
	}
	if s.signals.abandoned {
		return nil
	}
	closed := make(chan error, 1)
	go func() { closed <- s.host.Close() }()
	slow := time.After(2 * time.Second)
	for {
		select {
		case err := <-closed:
			return err
		case <-slow:
			s.errs.Linef("Waiting for the jobs that this process started.")
		case <-s.signals.arrived:
			if s.leaving() {
				return nil
			}
			s.errs.Linef("Still waiting for them. Press Ctrl-C again to leave without them.")
		}
	}
}

func (a *app) openHost(level slog.Level) (*embedded.Host, error) {
	dir, err := a.dataDir()
	if err != nil {
		return nil, err
	}
	if os.Getenv(envDebug) != "" {
		level = slog.LevelDebug
	}
	log := slog.New(slog.NewTextHandler(a.errs, &slog.HandlerOptions{Level: level}))
	return embedded.Open(embedded.Options{Dir: dir, Log: log})
}

// actorOf names the caller in the embedded store's records.
func actorOf(ctx context.Context, s *session) string {
	if s.copy != nil {
		if email := s.copy.UserEmail(ctx); email != "" {
			return email
		}
	}
	// Git is asked outside a working copy too, so that one person has one name.
	out, _ := exec.CommandContext(ctx, "git", "config", "--get", "user.email").Output()
	if email := strings.TrimSpace(string(out)); email != "" && s.copy == nil {
		return email
	}
	if u, err := user.Current(); err == nil && u.Username != "" {
		return u.Username
	}
	return cmp.Or(os.Getenv("USER"), fmt.Sprint("uid ", os.Getuid()))
}

// target says which repository is meant. An empty name is the only one there is.
func (s *session) target(ctx context.Context) (embedded.Target, error) {
	switch {
	case s.repository != "" || s.copy == nil:
		return embedded.Target{Name: s.repository}, nil
	case s.host != nil:
		return s.host.Repository(ctx, s.copy)
	}
	origin := s.copy.Origin(ctx)
	all, err := s.client.Repositories(ctx)
	found, _ := lo.Find(all.Repositories, func(r api.Repository) bool {
		return sameRemote(r.URL, origin) || sameRemote(r.URL, s.copy.Root())
	})
	return embedded.Target{Name: found.Name}, err
}

// inRepository is around, for work on the target.
func inRepository(ctx context.Context, s *session, do func(context.Context, embedded.Target) error) error {
	return s.around(ctx, func(ctx context.Context) error {
		target, err := s.target(ctx)
		if err != nil {
			return err
		}
		return do(ctx, target)
	})
}

// remoteClient checks a deployment's address before any token is made for it.
func remoteClient(address string) (*api.Client, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the server's address is not a URL such as https://stepform.example.com or http://127.0.0.1:8080")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, fmt.Errorf("the server's address may hold no user, query or fragment: a token goes in %s", envToken)
	case u.Scheme == "http" && !deployment.Loopback(u.Hostname()):
		return nil, fmt.Errorf("refusing to send a token to %s over plain http: use https", u.Host)
	}
	u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), api.Prefix)
	return &api.Client{URL: u.String(), Transport: bounded.Transfer.Transport(nil), Token: tokenSource(u)}, nil
}

// refusal returns the status with which the server answered, or 0 if it did not.
func refusal(err error) int {
	if refused, ok := errors.AsType[*api.Error](err); ok {
		return refused.Status
	}
	return 0
}

// outage is how long a watcher goes on trying a server that does not answer.
const outage = 2 * time.Minute

// patiently repeats a read through a brief failure of the network or the server.
func patiently[T any](ctx context.Context, s *session, read func() (T, error)) (T, error) {
	began := time.Now()
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, 8*time.Second) {
		value, err := read()
		status := refusal(err)
		passing := status == 0 || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
		if err == nil || s.host != nil || !passing || ctx.Err() != nil || time.Since(began) > outage {
			return value, err
		}
		if pause == time.Second {
			s.warnf("%v: trying again", err)
		}
		select {
		case <-ctx.Done():
			return value, ctx.Err()
		case <-time.After(pause):
		}
	}
}

func (s *session) poll(ctx context.Context, id string) (api.Run, error) {
	return patiently(ctx, s, func() (api.Run, error) { return s.client.Run(ctx, id) })
}

// sameRemote reports whether two Git URLs name one repository, whatever their protocols.
func sameRemote(a, b string) bool {
	return a != "" && b != "" && git.RemoteKey(a) == git.RemoteKey(b)
}
