package service

import (
	"context"
	"errors"
	"net/http"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/signin"
)

func (s *Service) registryPart() part {
	protocol := registry.Protocol{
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
	}
	return part{routes: protocol.Routes()}
}

func (s *Service) equipRegistry(b *broker.Broker) {
	b.ModuleTokens = s.URL
	if s.URL == nil {
		// An embedded job's process has the address in its copy of the deployment.
		b.ModuleTokens = func(context.Context) (string, error) { return s.Access.Config.URL, nil }
	}
}
