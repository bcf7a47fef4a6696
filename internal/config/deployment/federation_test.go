package deployment

import (
	"slices"
	"strings"
	"testing"
)

func TestFederation(t *testing.T) {
	const (
		provider = "projects/1/locations/global/workloadIdentityPools/ci/providers/stepform"
		google   = "google: {provider: " + provider
		id       = "00000000-0000-0000-0000-00000000000"
		azure    = "azure: {tenant_id: " + id + "1, plan_client_id: " + id + "a, apply_client_id: " + id
	)
	parse := func(rule, rest string) (*Config, error) {
		return Parse("d.yaml", []byte("version: 1\nrules:\n  - {match: a, "+rule+"}\n"+rest))
	}
	c, err := parse("google: {provider: 'https://iam.googleapis.com/"+provider+" '}, "+azure+"B}", "")
	if err != nil {
		t.Fatal(err)
	}
	if got := c.Rules[0].Audiences(); got["google"] != "https://iam.googleapis.com/"+provider || got["azure"] != azureAudience || !slices.Equal(c.IssuerKeys(), []string{"1"}) {
		t.Errorf("got %v and the keys %v", got, c.IssuerKeys())
	}
	if c, err := parse("region: eu-west-1", "issuer: {keys: [a, 2]}"); err != nil || c.IssuerKeys() != nil {
		t.Errorf("a deployment that asks for no token has keys, or %v", err)
	}
	for _, c := range [][3]string{
		{"google: {provider: projects/acme/pools/x}", "", "with the project's number"},
		{google + ", plan_service_account: a@b.iam.gserviceaccount.com}", "", "or neither"},
		{google + ", plan_service_account: a@b.iam.gserviceaccount.com, apply_service_account: A@b.iam.gserviceaccount.com}", "", "also applies"},
		{google + "}, env: {GOOGLE_CREDENTIALS: x}", "", "would compete"},
		{azure + "b}, env: {ARM_OIDC_TOKEN_FILE_PATH: x}", "", "would compete"},
		{azure + "b}", "  - {match: b, azure: {tenant_id: " + id + "1, plan_client_id: " + id + "c, apply_client_id: " + id + "A}}", "also applies"},
		{"azure: {tenant_id: " + id + "1}", "", "give tenant_id, plan_client_id and apply_client_id"},
		{"tokens: {vault: {env: X}}", "", "not an audience"},
		{"tokens: {azure: {audience: x}}", "", "choose another name"},
		{"tokens: {../x: {audience: x}}", "", "not a token's name"},
		{"tokens: {vault: {audience: x, env: TF_VAR_jwt}}", "", "cannot carry a token"},
		{"tokens: {vault: {audience: x, env: X, file_env: X}}", "", "sets X twice"},
		{"trust_group: prod", "", "does nothing"},
		{google + "}, trust_group: 'a:b'", "", "not a name"},
		{google + "}", "issuer: {keys: [a, a]}", "listed twice"},
	} {
		if _, err := parse(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) || !strings.HasPrefix(err.Error(), "d.yaml:") {
			t.Errorf("%s %s: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}
