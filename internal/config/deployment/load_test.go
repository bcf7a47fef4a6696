package deployment

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

const samplePath = "testdata/deployment.yaml"

func loadSample(t *testing.T) *Config {
	t.Helper()
	c, err := Load(samplePath)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestLoadCleansAndResolves(t *testing.T) {
	c := loadSample(t)
	dir, _ := filepath.Abs("testdata")
	infra, _ := c.Repository("infra")
	apps, _ := c.Repository("acme/apps")
	if infra.URL != dir+"/git/infra" || infra.Provider != "git" || apps.Token != Secret("file:"+dir+"/secrets/token") || c.URL != "https://stepform.example.com" {
		t.Errorf("got %+v, %+v, %s", infra, apps, c.URL)
	}
	want := map[string]Variable{
		"release":     {Setting: Setting{Value: "1.10"}},
		"db_password": {Setting{Secret: "secretsmanager:prod/db#password"}, &Setting{Value: "placeholder"}},
	}
	if got := c.Rules[0].Variables; !reflect.DeepEqual(got, want) {
		t.Errorf("variables: %+v", got)
	}
	if got := c.Secrets(); !slices.Equal(got, []Secret{apps.Token, "secretsmanager:prod/db#password", "ssm:/datadog/key", "ssm:/datadog/read-key"}) {
		t.Errorf("secrets: %v", got)
	}
	if len(c.RoleARNs()) != 4 || !slices.Equal(c.ApplyRoles(), []string{"arn:aws:iam::222222222222:role/apply", "arn:aws:iam::333333333333:role/dns-write"}) {
		t.Errorf("roles: %v", c.RoleARNs())
	}
}

func TestSmallestFileGetsDefaults(t *testing.T) {
	c, err := Parse("d.yaml", []byte("version: 1\nrules: [{match: '**'}]"))
	if err != nil {
		t.Fatal(err)
	}
	rule, ok := c.RuleFor("any", "a/b@eu")
	if !ok || c.Name != "stepform" || c.MaxJobs != 10 || c.Runner.Deploy != CodeBuild || !reflect.DeepEqual(rule.Approval, Approval{Count: 1, Timeout: 24 * time.Hour}) {
		t.Errorf("got %+v", c)
	}
}

func TestRuleFor(t *testing.T) {
	c := loadSample(t)
	for in, want := range map[[2]string]Approval{
		{"infra", "envs/prod"}:     {Team: "sre", Count: 2, Timeout: 72 * time.Hour},
		{"infra", "envs/prod@eu"}:  {Team: "sre", Count: 2, Timeout: 72 * time.Hour},
		{"infra", "envs/dev"}:      {None: true, Count: 1, Timeout: 24 * time.Hour},
		{"acme/apps", "envs/prod"}: {Count: 1, Timeout: 24 * time.Hour},
		{"infra", "other"}:         {},
		{"unknown", "envs/prod"}:   {},
	} {
		if rule, ok := c.RuleFor(in[0], in[1]); !reflect.DeepEqual(rule.Approval, want) || ok != (want.Count != 0) {
			t.Errorf("%v: got %+v, %v", in, rule.Approval, ok)
		}
	}
}

func TestConfigSurvivesJSON(t *testing.T) {
	c := loadSample(t)
	data, err := json.Marshal(c)
	var back *Config
	if err != nil || json.Unmarshal(data, &back) != nil || !reflect.DeepEqual(c, back) {
		t.Errorf("got %+v, %v", back, err)
	}
}

func TestWindowsFileReadsTheSame(t *testing.T) {
	data, _ := os.ReadFile(samplePath)
	got, err := Parse(samplePath, []byte("\ufeff"+strings.ReplaceAll(string(data), "\n", " \r\n")))
	if err != nil || !reflect.DeepEqual(got, loadSample(t)) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRemotes(t *testing.T) {
	for remote, want := range map[string]string{
		"git@host.example.com:acme/infra.git": "", "ssh://git@host:2222/infra": "", "file:///srv/infra": "",
		"/srv/git/infra/": "/srv/git/infra", "../a:b": "/etc/a:b", ".": "/etc/stepform",
	} {
		c, err := Parse("/etc/stepform/d.yaml", []byte("version: 1\nrepositories: [{name: a, url: '"+remote+"'}]"))
		if want == "" {
			want = remote
		}
		if err != nil || c.Repositories[0].URL != want {
			t.Errorf("%s: got %+v, %v", remote, c, err)
		}
	}
}

func TestFaultsHaveLineAndAdvice(t *testing.T) {
	const (
		v      = "version: 1\n"
		repo   = v + "repositories:\n- name: infra\n"
		rule   = v + "people: [{email: a@example.com, teams: [sre]}]\nrules:\n- match: a\n"
		role   = "arn:aws:iam::111111111111:role/"
		person = v + "people:\n- email: a@example.com\n"
	)
	for text, want := range map[string]string{
		"":                                   "1: the file must say version: 1",
		"\nversion: 2":                       "2: the file must say version: 1",
		v + "name: My_Name":                  `2: "My_Name" is not a name`,
		v + "max_jobs: 0":                    "2: max_jobs must be from 1",
		v + "maxjobs: 2":                     `2: unknown key "maxjobs": did you mean "max_jobs"?`,
		v + "url: example.com":               "2: write a plain web address",
		v + "url: https://a:hunter2@b":       "2: this address holds a user or password",
		v + "runner: ec2":                    `2: unknown runner "ec2"`,
		v + "repositories:\n- url: a":        "3: this repository has no name",
		v + "repositories:\n- name: ../a":    `3: "../a" is not a repository's name`,
		repo:                                 "3: this repository has no url",
		repo + "  provider: gitlab":          `4: the provider "gitlab" is not supported`,
		repo + "  url: https://a:hunter2@b":  "4: url holds a user or a secret",
		repo + "  url: https://hunter2@b/c":  "4: url holds a user or a secret",
		repo + "  url: a:hunter2@b:c":        "4: url is not a Git remote",
		repo + "  url: --upload-pack=x":      "4: url is not a Git remote",
		repo + "  url: ext::sh":              "4: url is not a Git remote",
		repo + "  branch: -x":                `4: "-x" is not a branch's name`,
		repo + "  token: hunter2":            "4: token must name a secret",
		repo + "  token: user:hunter2":       "4: token must name a secret",
		repo + "  token: env:hunter2!":       "4: token needs a variable's name",
		repo + "  url: a\n- name: Infra":     `5: the repository "Infra" is listed twice`,
		person + "- email: A@example.com":    `4: the person "a@example.com" is listed twice`,
		person + "- email: Ana <a@b.c>":      "4: \"ana <a@b.c>\" is not an email",
		person + "admins: [a@exmaple.com]":   `4: the admin "a@exmaple.com" is not in people: did you mean "a@example.com"?`,
		person + "  iam: [ana]":              `4: "ana" is not an IAM identity`,
		v + "admins: ['" + role + "*']":      `2: "` + role + `*" is too wide`,
		v + "admins:\n- arn:aws:iam::*:root": `3: "arn:aws:iam::*:root" needs an account's 12 digits`,

		v + "rules:\n- approval: none":                             "3: this rule has no match",
		v + "rules:\n- match: 'a/[b'":                              `3: "a/[b" is not a pattern`,
		v + "rules:\n- match: '!a'":                                "3: a pattern cannot be negated",
		repo + "  url: a\n- {name: b, url: b}\nrules:\n- match: a": "7: this rule must say which repository",
		repo + "  url: a\nrules:\n- repository: infar":             `6: unknown repository "infar": did you mean "infra"?`,

		rule + "  approval: false":                 "5: approval is none, unless_reviewed,",
		rule + "  approval: {team: ser}":           `5: nobody is in the team "ser": did you mean "sre"?`,
		rule + "  approval: {team: sre, count: 2}": "5: 2 approvals can never be given, since sre has only 1 person",
		rule + "  approval: {count: 3}":            "5: 3 approvals can never be given",
		rule + "  approval: {count: 0}":            "5: count must be at least 1",
		rule + "  approval:\n    timeout: 31d":     "6: the timeout must be from 1s to 30d",
		rule + "  approval:\n    timeout: 0s":      "6: the timeout must be from 1s to 30d",
		rule + "  plan_role: plan":                 `5: "plan" is not a role's ARN`,
		rule + "  plan_role: " + role + "a":        "4: give both plan_role and apply_role",
		rule + "  region: Ireland":                 `5: "Ireland" is not a region`,
		rule + "  profiles:\n    default: {}":      "6: the default profile is",
		rule + "  env:\n    TF_VAR_a: b":           "6: TF_VAR_a is reserved: put it under variables",
		rule + "  env:\n    AWS_ACCESS_KEY_ID: b":  "6: AWS_ACCESS_KEY_ID is reserved",
		rule + "  env:\n    TF_CLI_ARGS_plan: b":   "6: TF_CLI_ARGS_plan is reserved",
		rule + "  env:\n    A-B: b":                `6: "A-B" is not an environment variable's name`,
		rule + "  variables:\n    a: ssm:/b":       "6: this looks like a secret's name",
		rule + "  variables:\n    a: [b]":          "6: write a list as text",
		rule + "  variables:\n    a: {preview: b}": "6: give exactly one of value and secret",

		rule + "  variables:\n    a: {value: b, secret: 'env:C'}":                      "6: give exactly one",
		rule + "  variables:\n    a: {value: b, preview: {secret: hunter2}}":           "6: secret must name a secret",
		rule + "  env:\n    A: ghp_hunter2" + strings.Repeat("x", 29):                  "6: this value is a token",
		rule + "  plan_role: " + role + "a\n  apply_role: " + role + "A":               "5: " + role + "a is also an apply role",
		rule + "  plan_role: " + role + "a\n- match: b\n  apply_role: " + role + "x/a": "5: " + role + "a is also an apply role",
	} {
		_, err := Parse("d.yaml", []byte(text))
		if err == nil || !strings.Contains(err.Error(), "d.yaml:"+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot:  %v\nwant: %s", text, err, want)
		}
	}
}

func TestIdentities(t *testing.T) {
	c := loadSample(t)
	const here, sso = "arn:aws:sts::111111111111:assumed-role/", "AWSReservedSSO_Admin_0123abcd/"
	type who struct {
		email string
		admin bool
	}
	for arn, want := range map[string]who{
		here + sso + "Ana@example.com":                                      {"ana@example.com", true},
		here + sso + "ben@example.com":                                      {},
		here + "Other/ana@example.com":                                      {},
		"arn:aws:sts::999999999999:assumed-role/" + sso + "ana@example.com": {},
		"arn:aws:iam::111111111111:user/staff/ben":                          {email: "ben@example.com"},
		"arn:aws-cn:iam::111111111111:user/ben":                             {},
		here + "ben/ben":                                                    {},
		here + "BreakGlass/anyone":                                          {admin: true},
		here + "BreakGlass2/anyone":                                         {},
		"arn:aws:iam::111111111111:user/BreakGlass":                         {},
	} {
		if p, _ := c.PersonByARN(arn); (who{p.Email, c.IsAdmin(arn)}) != want {
			t.Errorf("%s: got %q, admin %v", arn, p.Email, c.IsAdmin(arn))
		}
	}
	if p, ok := c.Person("BEN@example.com"); !ok || p.Email != "ben@example.com" || c.IsAdmin(p.Email) || !c.IsAdmin("ANA@example.com") || c.IsAdmin("") {
		t.Errorf("by email: %+v", p)
	}
	c.People[0].IAM = []string{"arn:aws:iam::111111111111:user/b*"}
	if p, ok := c.PersonByARN("arn:aws:iam::111111111111:user/ben"); ok {
		t.Errorf("an ARN that two people claim is %s", p.Email)
	}
}
