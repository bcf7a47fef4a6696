package deployment

import (
	"encoding/json"
	"strings"
	"testing"
)

// Jobs read the deployment from its JSON.
func FuzzADeploymentSurvivesItsJSON(f *testing.F) {
	const sound = `version: 1
runner: {preview: codebuild, apply: fargate}
repositories: [{name: infra, provider: git, url: /srv/infra, poll: 30s}]
people: [{email: ops@example.com, teams: [sre]}]
rules:
  - {match: "a/**", approval: {team: sre, timeout: 2d}, variables: {v: {value: a, preview: b}}, env: {K: {secret: "env:K"}}}
  - {match: "**", approval: none}
`
	f.Add(sound)
	f.Add(strings.Replace(sound, "runner", "x-runner", 1))
	f.Fuzz(func(t *testing.T, text string) {
		// This key names files to read.
		if strings.Contains(text, "policies") {
			return
		}
		config, err := Parse("deployment.yaml", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "deployment.yaml:") {
				t.Errorf("the error has no place: %v", err)
			}
			return
		}
		var again Config
		first, err := json.Marshal(config)
		if err == nil {
			err = json.Unmarshal(first, &again)
		}
		if second, _ := json.Marshal(again); err != nil || string(first) != string(second) {
			t.Errorf("%s\n%s\n%v", first, second, err)
		}
	})
}
