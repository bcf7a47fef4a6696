package service

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/codecommit"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/forge/plaingit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
)

// CodeCommitEvent queues an EventBridge event for which codecommit.IsEvent is true.
func (s *Service) CodeCommitEvent(ctx context.Context, home codecommit.Home, message []byte) error {
	return codecommit.Events(ctx, home, s.Access.Config.Repositories, message, s.follower().Take, s.DB.Logger())
}

// Landed is that of steps.Steps.
func (s *Service) Landed(ctx context.Context, repository, from, to string) ([]run.Change, error) {
	return s.follower().Landed(ctx, repository, from, to)
}

// Equip gives a broker its issuer, the registry's address and its Git credentials.
func (s *Service) Equip(b *broker.Broker) {
	if i := s.newIssuer(); i != nil {
		b.Issuer = i
	}
	b.ModuleTokens = s.URL
	follower := s.follower()
	remote := follower.Remote
	b.Admit = func(ctx context.Context, j run.Job) error { return follow.Admit(ctx, follower, j) }
	b.Login = func(ctx context.Context, r deployment.Repository) (job.GitLogin, error) { return remote(r).Login(ctx) }
	b.ModuleLogins = func(ctx context.Context, r deployment.Repository) (logins []job.GitLogin, err error) {
		if len(r.Modules) == 0 {
			return nil, nil
		} else if r.ModulesToken == "" {
			return remote(r).ModuleLogins(ctx)
		}
		token, err := s.Secrets(ctx, r.ModulesToken)
		for _, module := range r.Modules {
			logins = append(logins, job.GitLogin{URL: r.ModuleURL(module), Username: r.Username, Token: token})
		}
		return logins, err
	}
}

// follower keeps each repository's client, and with it its tokens. It goes by
// all of the settings, because an embedded host outlives its deployment.yaml.
func (s *Service) follower() *follow.Follower {
	var clients sync.Map
	return &follow.Follower{DB: s.DB, Access: s.Access, Control: s.Control, Remote: func(r deployment.Repository) forge.Remote {
		settings, _ := json.Marshal(r) // It holds nothing that cannot be encoded.
		client, ok := clients.Load(string(settings))
		if !ok {
			client, _ = clients.LoadOrStore(string(settings), s.Remote(r))
		}
		return client.(forge.Remote)
	}}
}

// Remote makes a client for a repository, with no tokens yet. It needs only Secrets.
func (s *Service) Remote(r deployment.Repository) forge.Remote {
	switch r.Provider {
	case deployment.ProviderGitHub:
		return github.New(r, s.Secrets)
	case deployment.ProviderCodeCommit:
		return codecommit.New(r)
	}
	return plaingit.Remote{Repository: r, Secrets: s.Secrets}
}
