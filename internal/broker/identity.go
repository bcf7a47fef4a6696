package broker

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/issuer"
	"github.com/stepform/stepform/internal/job"
)

// Issuer signs jobs' identity tokens.
type Issuer interface {
	Token(ctx context.Context, subject, audience string, holder issuer.Job) (job.Token, error)
}

// identity tells a job of the identities for its own kind, and of no other.
func (c describer) identity(rule deployment.Rule) *job.Identity {
	audiences := rule.Audiences()
	if len(audiences) == 0 {
		return nil
	}
	identity := &job.Identity{}
	for _, name := range slices.Sorted(maps.Keys(audiences)) {
		identity.Tokens = append(identity.Tokens, job.TokenUse{Name: name, Env: rule.Tokens[name].Env, FileEnv: rule.Tokens[name].FileEnv})
	}
	if g := rule.Google; g != nil {
		account := c.role(deployment.Roles{PlanRole: g.PlanServiceAccount, ApplyRole: g.ApplyServiceAccount})
		identity.Google = &job.Google{Token: deployment.TokenGoogle, Provider: g.Provider, ServiceAccount: account}
	}
	if a := rule.Azure; a != nil {
		client := c.role(deployment.Roles{PlanRole: a.PlanClientID, ApplyRole: a.ApplyClientID})
		identity.Azure = &job.Azure{Token: deployment.TokenAzure, TenantID: a.TenantID, SubscriptionID: a.SubscriptionID, ClientID: client}
	}
	return identity
}

// identityToken goes on serving a canceled job, which needs a token to write its state.
func (c *call) identityToken(ctx context.Context, in job.TokenRequest) (job.Token, error) {
	s, err := c.openStack(ctx)
	if err != nil {
		return job.Token{}, err
	}
	r, err := c.DB.Run(ctx, s.Run)
	if err != nil {
		return job.Token{}, err
	}
	rule, _ := c.Access.RuleFor(r.Request.Repository, s.Name())
	audience, ok := rule.Audiences()[in.Name]
	if !ok || c.Issuer == nil {
		return job.Token{}, refuse(http.StatusForbidden, "the rule for %s has no such token", s.Name())
	}
	holder := issuer.Job{
		Deployment: c.Access.Config.Name, Repository: c.DB.RepositoryID(s.Repository), Stack: s.Name(), Kind: string(c.job.Kind),
		Group: rule.TrustGroup, Run: r.ID, Commit: r.Commit, Actor: r.Actor,
	}
	if pull := r.Origin.Pull; pull != nil {
		holder.PullRequest = pull.Number
	}
	if err := c.applying(s); err != nil && c.job.Kind.Runner() == job.Apply {
		return job.Token{}, err
	} else if c.job.Kind == job.Apply {
		holder.Digest, holder.Approvers = s.Plan.Digest, s.Gate.Approvers()
	}
	subject := holder.Subject()
	if in.Name == deployment.TokenAzure {
		subject = holder.GroupSubject()
	}
	return c.Issuer.Token(ctx, subject, audience, holder)
}
