package deployment

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const withTeams = "version: 1\npeople: [{email: a@example.com, teams: [security, sre]}]\n"

func TestWaiversSurviveTheTripToAFunction(t *testing.T) {
	parsed, err := Parse("/etc/stepform/deployment.yaml", []byte(withTeams+`policies: [" ./rego/ "]
waivers: [security]
rules: [{match: a}, {match: b, waivers: [sre]}, {match: c, waivers: []}]
`))
	if err != nil {
		t.Fatal(err)
	}
	var c Config
	raw, _ := json.Marshal(parsed)
	if err := json.Unmarshal(raw, &c); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(c.Mandatory, c.WaiversFor(c.Rules[0]), c.WaiversFor(c.Rules[1]), c.WaiversFor(c.Rules[2])); got != "[/etc/stepform/rego] [security] [sre] []" {
		t.Errorf("got %s", got)
	}
}

func TestFaultsInThePolicyKeys(t *testing.T) {
	for line, want := range map[string]string{
		"waivers: [secops]":                      `nobody is in the team "secops"`,
		"rules: [{match: a, waivers: [secops]}]": `nobody is in the team "secops"`,
		`policies: [""]`:                         "name a directory",
		"policy_timeout: 1h":                     "from 1s to 4m",
	} {
		if _, err := Parse("deployment.yaml", []byte(withTeams+line)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "deployment.yaml:3") {
			t.Errorf("%s gives %v", line, err)
		}
	}
}
