package runner

import (
	"context"
	"maps"
	"strings"
)

// The inherited variables that could win over a job's identity in each cloud.
var (
	googleEnv = strings.Fields(`GOOGLE_* GCLOUD_* CLOUDSDK_*`)
	azureEnv  = strings.Fields(`ARM_* AZURE_* AZURESUBSCRIPTION_* ACTIONS_ID_TOKEN_* SYSTEM_ACCESSTOKEN SYSTEM_OIDCREQUESTURI`)
)

// rivalsIdentity reports whether a variable belongs to a cloud in which the job has an identity of its own.
func (r *runner) rivalsIdentity(name string) bool {
	identity := r.Work.Identity
	return identity != nil && (identity.Google != nil && matches(googleEnv, name) || identity.Azure != nil && matches(azureEnv, name))
}

// startIdentity gives the engine the job's identity tokens.
func (s *session) startIdentity(ctx context.Context) error {
	if s.Work.Identity == nil {
		return nil
	}
	source := &idTokens{Broker: s.broker, Identity: *s.Work.Identity, Secrets: s.secrets, Log: s.log}
	env, err := source.Start(ctx, s.dir)
	if err != nil {
		return err
	}
	maps.Copy(s.env, env)
	s.closers = append(s.closers, source)
	return nil
}
