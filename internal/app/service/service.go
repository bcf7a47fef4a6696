// Package service puts together what a deployment offers to the outside: its
// routes, and the tasks that talk to forges, email and chat. stepform serve
// and the Lambda functions both run it, so the two engines cannot drift apart.
package service

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"sync"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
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
	Drift  Drift
	Issuer Issuer

	once  sync.Once
	built []part

	signInOnce sync.Once
	signIn     *signin.Authority
}

// part is what one feature adds. Any of it may be absent.
type part struct {
	// routes are keyed by http.ServeMux pattern.
	routes map[string]http.Handler
	tasks  map[outbox.Kind]outbox.Handler
	tick   func(context.Context) error
}

func (s *Service) parts() []part {
	s.once.Do(func() {
		s.built = []part{s.forgePart(), s.noticePart(), s.webPart(), s.driftPart(), s.issuerPart(), s.registryPart(), s.retentionPart()}
	})
	return s.built
}

// Handler serves every route.
func (s *Service) Handler() http.Handler {
	mux := http.NewServeMux()
	for _, part := range s.parts() {
		for pattern, handler := range part.routes {
			mux.Handle(pattern, handler)
		}
	}
	return mux
}

// Tasks returns the handler of each kind of task.
func (s *Service) Tasks() map[outbox.Kind]outbox.Handler {
	handlers := map[outbox.Kind]outbox.Handler{}
	for _, part := range s.parts() {
		maps.Copy(handlers, part.tasks)
	}
	return handlers
}

// Tick queues the periodic tasks that are due. It may be called as often as once a second.
func (s *Service) Tick(ctx context.Context) (err error) {
	for _, part := range s.parts() {
		if part.tick != nil {
			err = errors.Join(err, part.tick(ctx))
		}
	}
	return err
}
