package api_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stepform/stepform/internal/api"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestDoctorNamesRolesAndSecretsOnlyToThoseWhoSeeEveryStack(t *testing.T) {
	t.Parallel()
	const whole, part = "[{secret env:MERGER failed} {role merger ok} {repository infra ok}]", "[{repository infra ok} {roles and secrets failed}]"
	for config, want := range map[string]string{
		"rules: [{match: '**'}]": whole,
		"rules: [{match: '**'}]\naccess: [{match: '**', teams: {'*': viewer}}, {match: 'dev/**', teams: {sre: approver}}]": whole,
		"rules: [{match: '**', approval: {team: sre}}]\naccess: [{match: 'dev/**', teams: {'*': viewer}}]":                 whole,
		"rules: [{match: merger}, {match: '**', approval: {team: sre}}]\naccess: [{match: dev, teams: {'*': viewer}}]":     part,
		"rules: [{match: '**'}]\naccess: [{match: 'dev/**', teams: {sre: approver}}]":                                      part,
	} {
		rig := pt.New(t, pt.Base+config+"\n")
		rig.Server.Checks = func(context.Context) []api.Check {
			return []api.Check{{Name: "secret env:MERGER", Status: api.CheckFailed}, {Name: "role merger", Status: api.CheckOK}, {Name: "repository infra", Status: api.CheckOK}}
		}
		report, err := rig.Client(pt.Ann).Doctor(t.Context())
		must(t, err)
		var shown []string
		for _, check := range report.Checks {
			shown = append(shown, "{"+check.Name+" "+check.Status+"}")
		}
		equal(t, config, fmt.Sprint(shown), want)
	}
}
