package service

import (
	"context"
	"net/http"

	"github.com/stepform/stepform/internal/notify"
	"github.com/stepform/stepform/internal/notify/email"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/notify/slack"
)

func (s *Service) noticePart() part {
	config := s.Access.Config
	notifier := &notify.Notifier{
		DB: s.DB, Access: s.Access, Control: s.Control, URL: s.URL, Slack: slack.Client{Config: config.Slack, Secrets: s.Secrets}, Console: config.Provider != nil,
	}
	if config.Email != nil {
		notifier.Mail = (&email.Sender{Config: *config.Email, Secrets: s.Secrets}).Send
	}
	routes := map[string]http.Handler{link.Route: &link.Handler{DB: s.DB, Access: s.Access, Control: s.Control, URL: s.URL, SignedIn: s.signedIn}}
	if config.Slack != nil && config.Slack.SigningSecret != "" {
		secret := func(ctx context.Context) (string, error) { return s.Secrets(ctx, config.Slack.SigningSecret) }
		routes[slack.Route] = &slack.Actions{Secret: secret, Take: notifier.Take, Log: s.DB.Logger()}
	}
	return part{routes: routes, tasks: notifier.Tasks()}
}
