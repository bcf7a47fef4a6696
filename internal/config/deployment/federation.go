package deployment

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// The names of the tokens that a rule's google and azure ask for.
const (
	TokenGoogle = "google"
	TokenAzure  = "azure"
)

const (
	defaultIssuerKey = "1"
	mostIssuerKeys   = 5
	azureAudience    = "api://AzureADTokenExchange"
)

var (
	keyNameShape        = shape{`[a-z0-9][a-z0-9-]{0,31}`, "a key's name such as 2027-01"}
	trustGroupShape     = shape{`[A-Za-z0-9][\w.-]{0,39}`, "a name of up to 40 letters, digits, dots and hyphens, such as production"}
	tokenNameShape      = shape{`[a-z][a-z0-9_]{0,31}`, "a token's name in lower-case letters, digits and underscores, such as vault"}
	audienceShape       = shape{`[!-~]{1,256}`, "an audience of up to 256 characters without spaces, such as https://vault.example.com"}
	serviceAccountShape = shape{`[a-z0-9][\w.-]*@[a-z0-9.-]+\.gserviceaccount\.com`, "a service account's email such as plan@acme.iam.gserviceaccount.com"}
	guidShape           = shape{`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`, "an id such as 00000000-0000-0000-0000-000000000000"}
	poolShape           = shape{
		`projects/\d+/locations/global/workloadIdentityPools/[a-z0-9-]+/providers/[a-z0-9-]+`,
		"a provider's name, with the project's number: projects/123456789012/locations/global/workloadIdentityPools/POOL/providers/PROVIDER",
	}
)

// The variables that would win over a job's token, or that the runner sets for it.
const (
	googleRivals = `^(GOOGLE_(CREDENTIALS|CLOUD_KEYFILE_JSON|APPLICATION_CREDENTIALS|OAUTH_ACCESS_TOKEN|BACKEND_CREDENTIALS)|GCLOUD_KEYFILE_JSON|CLOUDSDK_AUTH_.*)$`
	azureRivals  = `^ARM_(CLIENT_.*|TENANT_ID|OIDC_.*|USE_(OIDC|CLI|MSI|AKS_WORKLOAD_IDENTITY)|ADO_.*|ACCESS_KEY|SAS_TOKEN)$`
)

// Issuer adjusts how the deployment vouches for its jobs.
type Issuer struct {
	// URL stands in for the deployment's address in tokens, when a copy of the
	// discovery document and keys is published elsewhere.
	URL string `yaml:"url" json:"url,omitempty"`
	// Keys names the keys. All are published, and the first signs.
	Keys []string `yaml:"keys" json:"keys,omitempty"`
}

// RuleClouds is a rule's part for other clouds.
type RuleClouds struct {
	Google *Google `yaml:"google" json:"google,omitempty"`
	Azure  *Azure  `yaml:"azure" json:"azure,omitempty"`
	// Tokens are for any other service that trusts an OIDC issuer.
	Tokens map[string]Token `yaml:"tokens" json:"tokens,omitempty"`
	// TrustGroup lets a cloud trust all of the rule's stacks at once.
	TrustGroup string `yaml:"trust_group" json:"trust_group,omitempty"`
}

// Google is a workload identity provider. Without service accounts, jobs act as their own principals.
type Google struct {
	Provider            string `yaml:"provider" json:"provider" jsonschema:"required"`
	PlanServiceAccount  string `yaml:"plan_service_account" json:"plan_service_account,omitempty"`
	ApplyServiceAccount string `yaml:"apply_service_account" json:"apply_service_account,omitempty"`
}

// Azure is a pair of applications or managed identities with federated credentials.
type Azure struct {
	TenantID       string `yaml:"tenant_id" json:"tenant_id" jsonschema:"required"`
	SubscriptionID string `yaml:"subscription_id" json:"subscription_id,omitempty"`
	PlanClientID   string `yaml:"plan_client_id" json:"plan_client_id" jsonschema:"required"`
	ApplyClientID  string `yaml:"apply_client_id" json:"apply_client_id" jsonschema:"required"`
	// Audience differs from the default in the national clouds.
	Audience string `yaml:"audience" json:"audience,omitempty"`
}

// Token asks for a token in a file.
type Token struct {
	Audience string `yaml:"audience" json:"audience" jsonschema:"required"`
	// Env names a variable for the token itself, and FileEnv one for the file's path.
	Env     string `yaml:"env" json:"env,omitempty"`
	FileEnv string `yaml:"file_env" json:"file_env,omitempty"`
}

// Audiences has the audience of each of the rule's tokens, by name.
func (r RuleClouds) Audiences() map[string]string {
	all := lo.MapValues(r.Tokens, func(t Token, _ string) string { return t.Audience })
	if r.Google != nil {
		all[TokenGoogle] = "https://iam.googleapis.com/" + r.Google.Provider
	}
	if r.Azure != nil {
		all[TokenAzure] = r.Azure.Audience
	}
	return all
}

// IssuerKeys names the issuer's keys, the signing one first. There are none
// unless a rule asks for a token.
func (c *Config) IssuerKeys() []string {
	if !slices.ContainsFunc(c.Rules, func(r Rule) bool { return len(r.Audiences()) > 0 }) {
		return nil
	}
	return lo.CoalesceSliceOrEmpty(c.Issuer.Keys, []string{defaultIssuerKey})
}

func checkFederation(c *Config, s section) {
	checkURL(s.in("issuer", "url"), &c.Issuer.URL)
	s.in("issuer", "keys").each(c.Issuer.Keys, keyNameShape)
	if len(c.Issuer.Keys) > mostIssuerKeys {
		s.in("issuer", "keys").refuse("list at most %d keys: remove those that no longer sign", mostIssuerKeys)
	}
	var writers []string
	for i, r := range c.Rules {
		at := s.in("rules", i)
		if r.Google != nil {
			r.Google.check(at.in("google"))
			refuseRivals(at, r.Env, googleRivals, TokenGoogle)
			writers = append(writers, r.Google.ApplyServiceAccount)
		}
		if r.Azure != nil {
			r.Azure.check(at.in("azure"))
			refuseRivals(at, r.Env, azureRivals, TokenAzure)
			writers = append(writers, r.Azure.ApplyClientID)
		}
		checkTokens(at.in("tokens"), r)
		if at.in("trust_group").optional(r.TrustGroup, trustGroupShape); r.TrustGroup != "" && len(r.Audiences()) == 0 {
			at.in("trust_group").refuse("trust_group does nothing without google, azure or tokens")
		}
	}
	// A plan's identity goes to unreviewed code, whichever rule applies with it.
	apart := func(s section, reader string) {
		if reader != "" && slices.Contains(writers, reader) {
			s.refuse("%s also applies, so unreviewed code could write with it: plan with a read-only identity", reader)
		}
	}
	for i, r := range c.Rules {
		if r.Google != nil {
			apart(s.in("rules", i, "google", "plan_service_account"), r.Google.PlanServiceAccount)
		}
		if r.Azure != nil {
			apart(s.in("rules", i, "azure", "plan_client_id"), r.Azure.PlanClientID)
		}
	}
}

func (g *Google) check(s section) {
	// The console and gcloud show the name in all three forms.
	g.Provider = strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(g.Provider), "https:"), "//iam.googleapis.com/")
	s.in("provider").require(g.Provider, poolShape)
	lower(&g.PlanServiceAccount, &g.ApplyServiceAccount)
	s.in("plan_service_account").optional(g.PlanServiceAccount, serviceAccountShape)
	s.in("apply_service_account").optional(g.ApplyServiceAccount, serviceAccountShape)
	if (g.PlanServiceAccount == "") != (g.ApplyServiceAccount == "") {
		s.refuse("give both plan_service_account and apply_service_account, or neither")
	}
}

func (a *Azure) check(s section) {
	lower(&a.TenantID, &a.SubscriptionID, &a.PlanClientID, &a.ApplyClientID)
	if a.TenantID == "" || a.PlanClientID == "" || a.ApplyClientID == "" {
		s.refuse("give tenant_id, plan_client_id and apply_client_id")
	}
	s.in("tenant_id").optional(a.TenantID, guidShape)
	s.in("subscription_id").optional(a.SubscriptionID, guidShape)
	s.in("plan_client_id").optional(a.PlanClientID, guidShape)
	s.in("apply_client_id").optional(a.ApplyClientID, guidShape)
	a.Audience = cmp.Or(a.Audience, azureAudience)
	s.in("audience").require(a.Audience, audienceShape)
}

func lower(values ...*string) {
	for _, value := range values {
		*value = strings.ToLower(strings.TrimSpace(*value))
	}
}

func refuseRivals(rule section, env map[string]Variable, pattern, cloud string) {
	rivals := regexp.MustCompile(pattern)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if rivals.MatchString(name) {
			rule.in("env", name).refuse("%s would compete with the identity that the rule's %s gives: remove one of them", name, cloud)
		}
	}
}

func checkTokens(s section, r Rule) {
	taken := slices.Collect(maps.Keys(r.Env))
	variable := func(s section, name string) {
		if name == "" {
			return
		}
		s.require(name, envShape)
		if reserved(name) != "" {
			s.refuse("%s is reserved, and cannot carry a token", name)
		}
		if slices.Contains(taken, name) {
			s.refuse("the rule sets %s twice: keep one", name)
		}
		taken = append(taken, name)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Tokens)) {
		at, token := s.in(name), r.Tokens[name]
		if at.require(name, tokenNameShape); name == TokenGoogle || name == TokenAzure {
			at.refuse("the token %s comes from the rule's own %s key: choose another name", name, name)
		}
		at.in("audience").require(token.Audience, audienceShape)
		variable(at.in("env"), token.Env)
		variable(at.in("file_env"), token.FileEnv)
	}
}
