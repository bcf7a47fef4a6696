package deployment

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const staff = `version: 1
repositories: [{name: infra, url: /srv/infra}, {name: apps, url: /srv/apps}]
people:
  - {email: ann@example.com, teams: [sre]}
  - {email: bob@example.com, teams: [sre, security]}
  - {email: dev@example.com, teams: [developers]}
`

func withApproval(approval string) (*Config, error) {
	return Parse("deployment.yaml", []byte(staff+"rules:\n  - repository: infra\n    match: '**'\n    approval: "+approval+"\n"))
}

func TestApprovalGates(t *testing.T) {
	for approval, want := range map[string]string{
		"unless_reviewed":                     "1 of [] in 24h0m0s unless reviewed",
		"{team: sre, teams: [security, sre]}": "1 of [security sre] in 24h0m0s",
		"[{team: sre, count: 2}]":             "2 of [sre] in 24h0m0s",
		"[{team: sre, unless_reviewed: true}, {team: security, timeout: 2d}]": "1 of [sre] in 24h0m0s unless reviewed, 1 of [security] in 48h0m0s",
	} {
		parsed, err := withApproval(approval)
		if err != nil {
			t.Fatal(err)
		}
		// The functions and the jobs read the deployment as JSON.
		var config Config
		raw, _ := json.Marshal(parsed)
		if err := json.Unmarshal(raw, &config); err != nil {
			t.Fatal(err)
		}
		var gates []string
		for _, gate := range config.Rules[0].Approval.Gates() {
			gates = append(gates, fmt.Sprintf("%d of %v in %s%s", gate.Count, gate.Deciders(), gate.Timeout, map[bool]string{true: " unless reviewed"}[gate.UnlessReviewed]))
		}
		if got := strings.Join(gates, ", "); got != want {
			t.Errorf("%s: got %s", approval, got)
		}
	}
}

func TestApprovalsThatCouldNotWorkAreRefusedAtTheirLine(t *testing.T) {
	for approval, want := range map[string]string{
		"nobody":                               "none, unless_reviewed",
		"[]":                                   "each gate",
		"[none]":                               "each gate",
		"[{team: sre}, null]":                  "each gate",
		"[[{team: sre}, {team: sre}]]":         "each gate",
		"[{team: sre}, {taem: security}]":      "taem",
		"[{team: sre}, {count: 0}]":            "at least 1",
		"[{team: sre}, unless_reviewed]":       "only the first gate",
		"[{team: sre, count: 2}, {team: sre}]": "3 different people",
		"[{team: security}, {team: security}]": "2 different people",
		"{teams: [sre, securrity]}":            "security",
		"{teams: [sre, security], count: 3}":   "only 2 people",
		"{timeout: 1h, reminder: 1h}":          "before the timeout",
		"[{team: sre}, {timeout: 31d}]":        "30d",
	} {
		if _, err := withApproval(approval); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "deployment.yaml:10") {
			t.Errorf("%s: got %v, want %q", approval, err, want)
		}
	}
}

func TestRoleOf(t *testing.T) {
	const rules = `rules:
  - {repository: infra, match: 'prod/secrets', approval: {team: security}}
  - {repository: infra, match: 'prod/**', approval: [{team: sre}, {team: security}]}
`
	const access = `access:
  - {repository: apps, match: '**', teams: {'*': viewer}}
  - {repository: infra, match: './dev/**', teams: {developers: planner}}
  - {repository: infra, match: 'dev/sandbox', teams: {developers: admin}}
  - {repository: infra, match: 'dev/*', teams: {developers: viewer}}
`
	for _, c := range []struct {
		access, who, repository, stack string
		want                           Role
	}{
		{"", "dev", "infra", "prod/db", Approver},
		{"", "stranger", "infra", "prod/db", NoRole},
		{access, "stranger", "apps", "web", Viewer},
		{access, "stranger", "infra", "", NoRole},
		{access, "dev", "infra", "dev/db", Planner},
		{access, "dev", "infra", "dev/sandbox", Admin},
		{access, "dev", "infra", "prod/db", NoRole},
		{access, "dev", "apps", "dev/db", Viewer},
		{access, "dev", "", "", Admin},
		{access, "ann", "infra", "prod/db", Approver},
		{access, "ann", "infra", "prod/secrets", NoRole},
		{access, "ann", "apps", "prod/db", Viewer},
		{access, "bob", "infra", "prod/secrets", Approver},
	} {
		config, err := Parse("deployment.yaml", []byte(staff+rules+c.access))
		if err != nil {
			t.Fatal(err)
		}
		person, _ := config.Person(c.who + "@example.com")
		if got := config.RoleOf(c.who+"@example.com", person.Teams, c.repository, c.stack); got != c.want {
			t.Errorf("%s has %q on %s %s, want %q", c.who, got, c.repository, c.stack, c.want)
		}
	}
}

func TestBadGrantsAreRefusedAtTheirLine(t *testing.T) {
	for grant, want := range map[string]string{
		"{repository: infra, match: '**'}":                        "no teams",
		"{repository: infra, match: '**', teams: {sre: owner}}":   `unknown role "owner"`,
		"{repository: infra, match: '**', teams: {sre: ''}}":      "unknown role",
		"{repository: infra, match: '**', teams: {ops: viewer}}":  `nobody is in the team "ops"`,
		"{repository: infra, teams: {sre: viewer}}":               "no match",
		"{repository: infar, match: '**', teams: {sre: viewer}}":  "unknown repository",
		"{match: '**', teams: {sre: viewer}}":                     "which repository",
		"{repository: infra, match: '!a', teams: {sre: planner}}": "negated",
	} {
		_, err := Parse("deployment.yaml", []byte(staff+"access:\n  - "+grant+"\n"))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "deployment.yaml:8") {
			t.Errorf("%s: got %v, want %q", grant, err, want)
		}
	}
}
