package deployment

import (
	"strings"
	"testing"
)

const registryBase = `version: 1
repositories: [{name: infra, url: /srv/infra}]
people: [{email: a@example.com, teams: [net]}, {email: b@example.com, teams: [web]}, {email: root@example.com, teams: [ops]}]
admins: [root@example.com]
`

func TestTagsNameModulesAndVersions(t *testing.T) {
	for _, c := range []struct{ prefix, tag, want string }{
		{"", "v1.0.0", "acme/*/aws m/* 1.0.0"},
		{"", "1.1.0", "acme/*/aws m/* 1.1.0"},
		{"", "v1.2.0-beta.1", "acme/*/aws m/* 1.2.0-beta.1"},
		{"v", "v1.0.0", "acme/*/aws m/* 1.0.0"},
		{"*/", "VPC/v1.0.0", "acme/vpc/aws m/VPC 1.0.0"},
		{"*-", "vpc-peering-v2.0.0-rc-1.0.0", "acme/vpc-peering/aws m/vpc-peering 2.0.0-rc-1.0.0"},
		{"m/*/v", "m/s3/v0.1.0", "acme/s3/aws m/s3 0.1.0"},
		{"", "vpc/v1.0.0", ""}, {"", "v1.0", ""}, {"", "v01.0.0", ""}, {"", "v1.0.0+build", ""}, {"", "vv1.0.0", ""},
		{"*/", "a/b/v1.0.0", ""}, {"*/", "/v1.0.0", ""}, {"vpc/", "vpc2/1.0.0", ""},
	} {
		got := ""
		if m, version, ok := (Module{Name: "acme/*/aws", Directory: "m/*", TagPrefix: c.prefix}).Tagged(c.tag); ok {
			got = m.Name + " " + m.Directory + " " + version
		}
		if got != c.want {
			t.Errorf("%q with the prefix %q is %q, want %q", c.tag, c.prefix, got, c.want)
		}
	}
}

func TestRegistryFaults(t *testing.T) {
	const certificate = "arn:aws:acm:us-east-1:111111111111:certificate/abc"
	for text, want := range map[string]string{
		`registry: [{module: " Acme/VPC/aws", repository: infra, directory: ./vpc/, read: [net]}]`: "",

		`registry: [{module: vpc, read: [net]}]`:                                                             "NAMESPACE/NAME/SYSTEM",
		`registry: [{module: a/b/c}]`:                                                                        "which teams may read",
		`registry: [{module: a/b/c, read: [nett]}]`:                                                          `did you mean "net"`,
		`registry: [{module: a/b/c, read: [net], publish: ["*"]}]`:                                           "name the teams",
		`registry: [{module: a/b/c, read: [net], directory: x}]`:                                             "need the repository",
		`registry: [{module: a/b/c, read: [net], repository: infr}]`:                                         "unknown repository",
		`registry: [{module: a/b/c, read: [net], repository: infra, directory: x/../..}]`:                    "not a directory of",
		`registry: [{module: a/*/c, read: [net], repository: infra, directory: x}]`:                          "each have one *",
		`registry: [{module: a/b/c, read: [net], repository: infra, tag_prefix: "*/"}]`:                      "only if module has one",
		`registry: [{module: a/b/c, read: [net], repository: infra, tag_prefix: "refs/tags/"}]`:              "before its version",
		`registry: [{module: a/*/c, read: ["*"]}, {module: a/secret/c, read: [net]}]`:                        "would never count",
		"url: https://example.com/stepform\nregistry: [{module: a/b/c, read: [net]}]":                        "root of its host",
		"aws: {domain: {certificate: " + certificate + "}}":                                                  "as the deployment's url",
		"url: https://a.example.com:8443\naws: {domain: {certificate: " + certificate + "}}":                 "no port or path",
		"url: https://a.example.com\naws: {region: eu-west-1, domain: {certificate: " + certificate + "}}":   "own region",
		"url: https://a.example.com\naws: {domain: {certificate: " + certificate + ", hosted_zone: a.test}}": "hosted zone's id",
	} {
		c, err := Parse("deployment.yaml", []byte(registryBase+text))
		switch {
		case want != "" && (err == nil || !strings.Contains(err.Error(), want)) || want == "" && err != nil:
			t.Errorf("%s: got %v, want %q", text, err, want)
		case want == "":
			if m, ok := c.Module("acme/vpc/aws"); !ok || m.Directory != "vpc" {
				t.Errorf("%s gives %+v", text, m)
			}
		}
	}
}

func TestAStackBelongsToAModulesReadersOnlyIfNobodyElseSeesIt(t *testing.T) {
	const (
		groups = "sign_in: {issuer: 'https://id.example.com', client_id: c, groups_claim: groups}\n"
		own    = "access: [{match: net/*, teams: {net: planner}}"
	)
	for text, want := range map[string]bool{
		own + ", {match: '**', teams: {ops: viewer}}]": true,
		own + "]":          true,
		groups + own + "]": true,
		"":                 false,
		"access: [{match: web/*, teams: {web: planner}}]":            false,
		own + ", {match: '**', teams: {web: viewer}}]":               false,
		own + "]\nrules: [{match: '**', approval: {team: web}}]":     false,
		groups + own + ", {match: '**', teams: {auditors: viewer}}]": false,
		groups + own + ", {match: '**', teams: {'*': viewer}}]":      false,
	} {
		c, err := Parse("deployment.yaml", []byte(registryBase+"registry: [{module: a/b/c, read: [net]}]\n"+text))
		if err != nil {
			t.Fatal(err)
		}
		if got := c.ReadersOwn(c.Registry[0], "infra", "net/prod"); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}
