package service

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/issuer"
)

// ownKeys are the server's. Only it prunes, since a job's process may have an older list.
func (s *Service) ownKeys() *issuer.Kept {
	s.keysOnce.Do(func() {
		s.keys = &issuer.Kept{Records: s.DB.Records, Names: s.Access.Config.IssuerKeys(), Prunes: true}
	})
	return s.keys
}

// prepareKeys makes and prunes the keys that the records keep.
func (s *Service) prepareKeys(ctx context.Context) (err error) {
	if s.IssuerKeys == nil && len(s.Access.Config.IssuerKeys()) > 0 {
		_, err = s.ownKeys().Keys(ctx)
	}
	return err
}

// newIssuer returns nil unless a rule asks for a token.
func (s *Service) newIssuer() *issuer.Issuer {
	if config := s.Access.Config; config == nil || len(config.IssuerKeys()) == 0 {
		return nil
	}
	i := &issuer.Issuer{URL: s.issuerURL, Keys: s.IssuerKeys, Now: s.DB.Now}
	if i.Keys == nil {
		i.Keys = (&issuer.Kept{Records: s.DB.Records, Names: s.Access.Config.IssuerKeys()}).Keys
	}
	return i
}

func (s *Service) issuerURL(ctx context.Context) (string, error) {
	if url := cmp.Or(s.Access.Config.Issuer.URL, s.Access.Config.URL); url != "" {
		return url, nil
	}
	return s.URL(ctx)
}

func (s *Service) issuerRoutes() map[string]http.Handler {
	i := s.newIssuer()
	if i == nil {
		off := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "this deployment issues no tokens: no rule has google, azure or tokens", http.StatusNotFound)
		})
		return map[string]http.Handler{"GET " + issuer.DiscoveryPath: off, "GET " + issuer.KeysPath: off}
	}
	if s.IssuerKeys == nil {
		i.Keys = s.ownKeys().Keys
	}
	return i.Routes(s.DB.Logger())
}

// checks adds the checks of identities and of the issuer to those of the engine.
func (s *Service) checks(ctx context.Context) (all []api.Check) {
	if s.Checks != nil {
		all = s.Checks(ctx)
	}
	all = append(all, s.checkIdentities(ctx)...)
	i, config := s.newIssuer(), s.Access.Config
	if i == nil {
		return all
	}
	address, err := i.Check(ctx, config.Issuer.URL != "" && config.Issuer.URL != config.URL)
	check := outcome("issuer", address, err)
	if err == nil && issuer.Private(address) && slices.ContainsFunc(config.Rules, func(r deployment.Rule) bool { return r.Google != nil || r.Azure != nil }) {
		check.Status, check.Detail = api.CheckWarning, "Google and Azure read the keys over public HTTPS, which "+address+" is not: set url or issuer.url"
	}
	return append(all, check)
}
