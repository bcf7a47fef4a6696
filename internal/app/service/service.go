// Package service puts together what a deployment offers to the outside: its
// routes, and the tasks that talk to forges, email and chat. stepform serve
// and the Lambda functions both run it, so the two engines cannot drift apart.
package service

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/issuer"
	"github.com/stepform/stepform/internal/notify"
	"github.com/stepform/stepform/internal/notify/email"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/report"
	"github.com/stepform/stepform/internal/retention"
	"github.com/stepform/stepform/internal/signin"
)

// Service needs a deployment. It calls nothing
// outside until it is asked to, so a function starts quickly.
type Service struct {
	DB      *records.DB
	Access  *access.Authorizer
	Control *control.Control
	Secrets func(context.Context, deployment.Secret) (string, error)
	// URL returns the address at which people reach the deployment, with no final slash.
	URL func(context.Context) (string, error)
	// VerifyIAM returns the ARN behind an IAM token, and wraps awsutil.ErrTokenRefused
	// for a bad one. It may be nil.
	VerifyIAM func(r *http.Request, token string) (string, error)
	Checks    func(context.Context) []api.Check
	// Forget is that of retention.Pruner.
	Forget func(ctx context.Context, name string) error
	// ExpectJob, if set, is called for an accepted webhook, while the forge is still being asked what it means.
	ExpectJob func()
	// Scheduled is true where something outside says when a drift check is due. Otherwise Tick does.
	Scheduled bool
	// IssuerKeys returns the keys for identity tokens, the signing one first. When it is nil they are kept in the records.
	IssuerKeys func(context.Context) ([]issuer.Key, error)

	signInOnce sync.Once
	signIn     *signin.Authority
	keysOnce   sync.Once
	keys       *issuer.Kept
	identities identities
}

func (s *Service) Tasks() map[outbox.Kind]outbox.Handler {
	follower := s.follower()
	tasks := follower.Tasks()
	maps.Copy(tasks, s.notifier().Tasks())
	tasks[outbox.Show] = (&report.Reporter{Follower: follower, URL: s.URL}).Show
	tasks[outbox.Prune] = func(ctx context.Context, _ string, _ []json.RawMessage) error { return s.Pruner().Prune(ctx) }
	if s.Access.Config.Remediates() {
		tasks[outbox.Remediate] = s.Control.Drift().RemediateByRule
	}
	putOffHeld(follower, tasks)
	return tasks
}

// Tick queues the periodic tasks that are due. It may be called as often as once a second.
func (s *Service) Tick(ctx context.Context) error {
	if err := s.Identify(ctx); err != nil {
		return err
	}
	return errors.Join(
		s.follower().Tick(ctx),
		s.Control.Drift().Tick(ctx, !s.Scheduled),
		s.prepareKeys(ctx),
		s.DB.Outbox.Every(ctx, outbox.Prune, "", retention.Every),
	)
}

func (s *Service) notifier() *notify.Notifier {
	config := s.Access.Config
	notifier := &notify.Notifier{
		DB: s.DB, Access: s.Access, Control: s.Control, URL: s.URL, Slack: slack.Client{Config: config.Slack, Secrets: s.Secrets}, Console: config.Provider != nil,
	}
	if config.Email != nil {
		notifier.Mail = (&email.Sender{Config: *config.Email, Secrets: s.Secrets}).Send
	}
	return notifier
}

func (s *Service) Pruner() retention.Pruner {
	return retention.Pruner{DB: s.DB, Access: s.Access, Forget: s.Forget}
}

// longestRest bounds how long a task waits for others to be done with it.
const longestRest = 250 * time.Millisecond

// Work does tasks and ticks until ctx ends, for a process that stays up.
// changed returns a channel that is closed when a task may have been added.
func (s *Service) Work(ctx context.Context, changed func() <-chan struct{}) {
	var workers sync.WaitGroup
	defer workers.Wait()
	// Each kind has its own loop, so that one slow service holds up no other.
	for kind, handler := range s.Tasks() {
		workers.Go(func() { s.workOn(ctx, kind, handler, changed) })
	}
	for ; ctx.Err() == nil; pause(ctx, time.Second, nil) {
		if err := s.Tick(ctx); err != nil && ctx.Err() == nil {
			s.DB.Logger().Error("queueing periodic tasks", "error", err)
		}
	}
}

func (s *Service) workOn(ctx context.Context, kind outbox.Kind, handler outbox.Handler, changed func() <-chan struct{}) {
	added := s.DB.Outbox.Added(kind)
	for busySince := time.Now(); ctx.Err() == nil; {
		written, wait := changed(), time.Minute
		next, err := s.DB.Outbox.Work(ctx, map[outbox.Kind]outbox.Handler{kind: handler})
		if err != nil && ctx.Err() == nil {
			s.DB.Logger().Error("working the outbox", "error", err)
			wait = 5 * time.Second
		} else if !next.IsZero() {
			wait = min(wait, next.Sub(s.DB.Now()))
		}
		// The tasks of the first second are done at once. Those of a long run are better done together.
		rest, began := min(max(time.Since(busySince)-time.Second, 0)/20, longestRest), time.Now()
		pause(ctx, rest, nil)
		more := false
		select {
		case <-ctx.Done():
		case <-time.After(wait - rest):
		case <-added:
			more = true
		case <-written:
			// Every write wakes this loop, and few are tasks from another process.
			more = pause(ctx, min(wait, longestRest), added)
		}
		if !more || time.Since(began) > rest+longestRest {
			busySince = time.Now()
		}
	}
}

// pause reports whether it was ended by a signal.
func pause(ctx context.Context, d time.Duration, signal <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-signal:
		return true
	case <-time.After(d):
	}
	return false
}
