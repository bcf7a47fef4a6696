package service

import (
	"context"
	"errors"
	"maps"
	"net/http"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/console"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/signin"
)

func (s *Service) Handler() http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range s.routes() {
		mux.Handle(pattern, handler)
	}
	return mux
}

// routes are keyed by http.ServeMux pattern.
func (s *Service) routes() map[string]http.Handler {
	auth, config, log := s.SignIn(), s.Access.Config, s.DB.Logger()
	routes := auth.Routes()
	server := &api.Server{DB: s.DB, Access: s.Access, Control: s.Control, Authenticate: auth.Authenticate, Keyring: auth.Keyring, Checks: s.checks}
	routes["/api/"], routes["/healthz"] = server, server
	routes["/"] = &console.Console{DB: s.DB, Access: s.Access, Control: s.Control, Authenticate: auth.Authenticate, SignIn: auth.Invite(), URL: s.URL}
	routes[api.MetricsRoute] = http.HandlerFunc(server.Metrics)
	routes["/webhooks/github"] = github.Webhook(config.Repositories, s.Secrets, s.takeWebhook, log)
	routes[link.Route] = &link.Handler{DB: s.DB, Access: s.Access, Control: s.Control, URL: s.URL, SignedIn: s.signedIn}
	if config.Slack != nil && config.Slack.SigningSecret != "" {
		secret := func(ctx context.Context) (string, error) { return s.Secrets(ctx, config.Slack.SigningSecret) }
		routes[slack.Route] = &slack.Actions{Secret: secret, Take: s.notifier().Take, Log: log}
	}
	maps.Copy(routes, s.issuerRoutes())
	maps.Copy(routes, s.registryRoutes())
	return routes
}

func (s *Service) takeWebhook(ctx context.Context, event forge.Event) error {
	err := s.follower().Take(ctx, event)
	if err == nil && s.ExpectJob != nil {
		go s.ExpectJob()
	}
	return err
}

func (s *Service) registryRoutes() map[string]http.Handler {
	return registry.Protocol{
		Registry: registry.Registry{DB: s.DB, Access: s.Access},
		Login: registry.Login{
			Client: signin.EngineClient, GrantTypes: []string{"authz_code"},
			Authorize: signin.AuthorizePath, Token: signin.ExchangePath, Ports: [2]int{10000, 11000},
		},
		Authenticate: func(r *http.Request) (access.Actor, error) {
			actor, err := s.SignIn().ModuleReader(r)
			if _, denied := errors.AsType[signin.Denied](err); denied {
				err = registry.ErrUnknown
			}
			return actor, err
		},
	}.Routes()
}

// SignIn returns what makes and checks the deployment's credentials.
func (s *Service) SignIn() *signin.Authority {
	s.signInOnce.Do(func() {
		s.signIn = &signin.Authority{DB: s.DB, Access: s.Access, Secrets: s.Secrets, URL: s.URL, VerifyIAM: s.VerifyIAM}
	})
	return s.signIn
}

// signedIn returns who is signed in, if anyone, and whether an emailed link needs its owner to be.
func (s *Service) signedIn(r *http.Request) (email string, required bool) {
	if caller, err := s.SignIn().Caller(r); err == nil {
		email = caller.Name
	}
	return email, s.Access.Config.Provider != nil
}
