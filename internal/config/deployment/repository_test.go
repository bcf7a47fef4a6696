package deployment

import (
	"fmt"
	"strings"
	"testing"
)

func parseRepository(keys string) (*Config, error) {
	return Parse("d.yaml", []byte("version: 1\nrepositories:\n- "+strings.ReplaceAll(keys, "; ", "\n  ")))
}

const (
	onGitHub     = "name: acme/infra; provider: github; "
	onCodeCommit = "name: net; provider: codecommit; "
)

func TestAddressesAreDerived(t *testing.T) {
	for keys, want := range map[string]string{
		onGitHub + "app: env:A; modules: [acme/m]":                                                "https://github.com/acme/infra.git https://github.com/acme/m.git",
		onGitHub + "app: env:A; api_url: https://api.example.com/api/v3/; modules: [acme/m]":      "https://api.example.com/acme/infra.git https://api.example.com/acme/m.git",
		onGitHub + "app: env:A; api_url: https://api.acme.ghe.com; modules: [acme/m]":             "https://acme.ghe.com/acme/infra.git https://acme.ghe.com/acme/m.git",
		onGitHub + "token: env:T; modules: ['https://example.com/m']; modules_token: env:M":       "https://github.com/acme/infra.git https://example.com/m",
		onCodeCommit + "region: cn-north-1; modules: [m]; role: arn:aws:iam::012345678901:role/r": "https://git-codecommit.cn-north-1.amazonaws.com.cn/v1/repos/net https://git-codecommit.cn-north-1.amazonaws.com.cn/v1/repos/m",
	} {
		c, err := parseRepository(keys)
		if err != nil {
			t.Fatal(err)
		}
		if r := c.Repositories[0]; r.URL+" "+r.ModuleURL(r.Modules[0]) != want {
			t.Errorf("%s: got %s and %s, want %s", keys, r.URL, r.ModuleURL(r.Modules[0]), want)
		}
	}
}

func TestRepositoryFaults(t *testing.T) {
	for keys, want := range map[string]string{
		"name: a; provider: githbu":                                                    `4: the provider "githbu" is not supported: did you mean "github"?`,
		"name: infra; provider: github; token: env:T":                                  `3: "infra" is not a GitHub repository's owner and name`,
		onGitHub + "poll: 1m":                                                          "3: a GitHub repository needs app",
		onGitHub + "app: env:A; token: env:T":                                          "6: give app or token, not both",
		onGitHub + "token: env:T; webhook_secret: hunter2":                             "6: webhook_secret must name a secret",
		onGitHub + "token: env:T; poll: 10ms":                                          "6: poll takes a second or more",
		onGitHub + "token: env:T; region: eu-west-1":                                   "6: region is for provider: codecommit",
		onGitHub + "token: env:T; labels: {destroy: 'a,b'}":                            `6: "a,b" is not a label`,
		onGitHub + "token: env:T; labels: {destroy: x, no_changes: X}":                 "6: destroy and no_changes need different labels",
		onGitHub + "token: env:T; modules: [acme/m]":                                   "6: modules needs modules_token",
		onGitHub + "token: env:T; modules: [acme/m]; modules_token: env:T":             "7: modules_token must not be the repository's own",
		onGitHub + "app: env:A; modules: [m]":                                          `6: "m" is not a GitHub repository's`,
		onCodeCommit + "account: 012345678901":                                         "5: a repository in another account is reached through a role",
		onCodeCommit + "account: 012345678901; role: arn:aws:iam::111111111111:role/r": "6: this role is in the account 111111111111",
		"name: a; url: a; webhook_secret: env:S":                                       "5: webhook_secret is for provider: github",
		"name: a; url: a; modules_token: env:M":                                        "5: modules_token needs modules",
	} {
		if _, err := parseRepository(keys); err == nil || !strings.Contains(err.Error(), "d.yaml:"+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s:\n got %v\nwant %s", keys, err, want)
		}
	}
}

func TestEachFunctionNeedsOnlyItsOwnSecrets(t *testing.T) {
	c, err := parseRepository(onGitHub + "app: env:APP; webhook_secret: env:HOOK; modules: [a/m]; modules_token: env:M\n- name: a/b; provider: github; app: env:BOTH")
	if err != nil {
		t.Fatal(err)
	}
	needs := c.FunctionSecrets()
	got := fmt.Sprint(needs["web"], needs["events"], needs["broker"])
	if want := "[env:BOTH env:HOOK] [env:APP env:BOTH] [env:APP env:BOTH env:M]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
