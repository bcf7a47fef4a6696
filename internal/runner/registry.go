package runner

import (
	"context"
	"fmt"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/stack"
)

// startRegistry lets the engine read the deployment's modules. The job's token
// replaces one that the server's user has for the same host, which may read more.
func (s *session) startRegistry(context.Context) error {
	registry := s.Work.Registry
	if registry == nil {
		return nil
	}
	s.secrets.Add(registry.Token)
	add := addHostToken
	if !stack.ReleaseReadsTokens(s.cli.Version) {
		add = addHostTokenFile
	}
	// The job's directory is outside the bundle.
	if err := add(s.env, s.cli.Name == engine.OpenTofu, s.dir, registry.Host, registry.Token); err != nil {
		return fmt.Errorf("giving the engine its token for %s: %w", registry.Host, err)
	}
	return nil
}
