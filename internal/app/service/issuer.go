package service

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/issuer"
)

// Issuer is what differs between the engines for identity tokens.
type Issuer struct {
	// Keys returns the keys, the signing one first. When it is nil they are kept in the records.
	Keys func(context.Context) ([]issuer.Key, error)
}

func (s *Service) keptKeys() *issuer.Kept {
	return &issuer.Kept{Records: s.DB.Records, Names: s.Access.Config.IssuerKeys()}
}

// newIssuer returns nil unless a rule asks for a token.
func (s *Service) newIssuer() *issuer.Issuer {
	if config := s.Access.Config; config == nil || len(config.IssuerKeys()) == 0 {
		return nil
	}
	i := &issuer.Issuer{URL: s.issuerURL, Keys: s.Issuer.Keys, Now: s.DB.Now}
	if i.Keys == nil {
		i.Keys = s.keptKeys().Keys
	}
	return i
}

func (s *Service) issuerURL(ctx context.Context) (string, error) {
	if url := cmp.Or(s.Access.Config.Issuer.URL, s.Access.Config.URL); url != "" {
		return url, nil
	} else if s.URL == nil {
		return "", errors.New("the deployment's address is not known: set url in deployment.yaml")
	}
	return s.URL(ctx)
}

func (s *Service) issuerPart() part {
	i := s.newIssuer()
	if i == nil {
		off := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "this deployment issues no tokens: no rule has google, azure or tokens", http.StatusNotFound)
		})
		return part{routes: map[string]http.Handler{"GET " + issuer.DiscoveryPath: off, "GET " + issuer.KeysPath: off}}
	}
	if s.Issuer.Keys == nil {
		// Only the server prunes, since a job's process may have an older list.
		kept := s.keptKeys()
		kept.Prunes, i.Keys = true, kept.Keys
		return part{routes: i.Routes(s.DB.Logger()), tick: func(ctx context.Context) error {
			_, err := kept.Keys(ctx)
			return err
		}}
	}
	return part{routes: i.Routes(s.DB.Logger())}
}

// checks adds the issuer's check to those of the engine.
func (s *Service) checks(ctx context.Context) (all []api.Check) {
	if s.Checks != nil {
		all = s.Checks(ctx)
	}
	i, config := s.newIssuer(), s.Access.Config
	if i == nil {
		return all
	}
	address, err := i.Check(ctx, config.Issuer.URL != "" && config.Issuer.URL != config.URL)
	check := api.Check{Name: "issuer", Status: api.CheckOK, Detail: address}
	if err != nil {
		check.Status, check.Detail = api.CheckFailed, err.Error()
	} else if issuer.Private(address) && slices.ContainsFunc(config.Rules, func(r deployment.Rule) bool { return r.Google != nil || r.Azure != nil }) {
		check.Status, check.Detail = api.CheckWarning, "Google and Azure read the keys over public HTTPS, which "+address+" is not: set url or issuer.url"
	}
	return append(all, check)
}

func (s *Service) equipIssuer(b *broker.Broker) {
	if i := s.newIssuer(); i != nil {
		b.Issuer = i
	}
}
