package deployment

import (
	"strings"
	"testing"
)

const oneRepository = "version: 1\nrepositories: [{name: infra, provider: git, url: /srv/infra}]\nrules:\n  - match: prod/**\n"

func TestDriftSchedules(t *testing.T) {
	c, err := Parse("d.yaml", []byte(oneRepository+`    drift:
      schedule: cron(0 6 ? * mon#1 *)
      time_zone: " Europe/Berlin"
  - {match: "**", drift: {remediate: true}}
`))
	if err != nil {
		t.Fatal(err)
	}
	want := DriftSchedule{Repository: "infra", Match: "prod/**", Drift: Drift{Schedule: "cron(0 6 ? * MON#1 *)", TimeZone: "Europe/Berlin"}}
	if all := c.DriftSchedules(); len(all) != 1 || all[0] != want || !c.Remediates() {
		t.Errorf("%+v", all)
	}
}

func TestFaultsInDrift(t *testing.T) {
	for text, want := range map[string][2]string{
		"    drift:\n      schedule: 0 6 * * 1":                                     {"d.yaml:6", "write cron(0 6 ? * MON *)"},
		"    drift:\n      schedule: cron(0 6 * * ? *)\n      time_zone: Berlin":    {"d.yaml:7", "Europe/Berlin"},
		"    drift:\n      schedule: cron(0 6 * * ? *)\n      time_zone: Local":     {"d.yaml:7", "not a time zone"},
		"    drift:\n      schedule: rate(1 day)\n      time_zone: Europe/Berlin":   {"d.yaml:7", "is for a cron()"},
		"  - match: ./prod/**\n    drift: {schedule: rate(1 day), remediate: true}": {"d.yaml:6", "would check no stack"},
	} {
		if _, err := Parse("d.yaml", []byte(oneRepository+text)); err == nil || !strings.Contains(err.Error(), want[0]) || !strings.Contains(err.Error(), want[1]) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}
