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
}

// Tasks returns the handler of each kind of task.
func (s *Service) Tasks() map[outbox.Kind]outbox.Handler {
	follower := s.follower()
	tasks := follower.Tasks()
	maps.Copy(tasks, s.notifier().Tasks())
	tasks[outbox.Show] = (&report.Reporter{Follower: follower, URL: s.URL}).Show
	tasks[outbox.Prune] = func(ctx context.Context, _ string, _ []json.RawMessage) error { return s.Pruner().Prune(ctx) }
	if s.Access.Config.Remediates() {
		tasks[outbox.Remediate] = s.Control.Drift().RemediateByRule
	}
	return tasks
}

// Tick queues the periodic tasks that are due. It may be called as often as once a second.
func (s *Service) Tick(ctx context.Context) error {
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

// Pruner is the deployment's retention.
func (s *Service) Pruner() retention.Pruner {
	return retention.Pruner{DB: s.DB, Access: s.Access, Forget: s.Forget}
}
