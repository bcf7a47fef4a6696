package discover

import (
	"fmt"
	"testing"

	"github.com/stepform/stepform/internal/stack"
)

func TestVariablesFromOutsideGitChooseUpstreamsAndFiles(t *testing.T) {
	t.Parallel()
	app := variable("env", `default = "dev"`) + variable("policy", `default = "none"`) + output(`file("${path.module}/${var.policy}")`) +
		"data \"terraform_remote_state\" \"net\" {\nbackend = \"s3\"\nconfig = { bucket = \"b\", key = \"net-${var.env}\" }\n}\n"
	net := func(env string) string { return s3("net-" + env) }
	f := newFixture(t, files{
		"stepform.yaml": "stacks: [{path: set, variables: {env: test}}]", "common/policy": "1",
		"dev/m.tf": net("dev"), "test/m.tf": net("test"), "prod/m.tf": net("prod"), "app/m.tf": s3("app") + app, "set/m.tf": s3("set") + app,
	})
	prod := map[string]string{"env": "prod"}
	for want, outside := range map[string]Outside{
		"[dev] [test]":  {Rules: []stack.RuleVariables{{Match: "**", HasRoles: true}, {Match: "**", Variables: prod}}, Shell: prod},
		"[prod] [test]": {Shell: prod},
		"[prod] [prod]": {Rules: []stack.RuleVariables{{Match: "other"}, {Match: "**", Variables: prod}}},
		"[] []":         {Rules: []stack.RuleVariables{{Match: "**", Variables: map[string]string{"env": stack.Unknown}}}},
	} {
		catalog := must(outside.Stacks(t.Context(), f.git, "HEAD"))
		same(t, fmt.Sprint(must(catalog.Find("app")).After, must(catalog.Find("set")).After), want)
	}
	f.commit(files{"common/policy": "2"})
	outside := Outside{Rules: []stack.RuleVariables{{Match: "app", Variables: map[string]string{"policy": "../common/policy"}}}}
	same(t, summary(must(outside.Affected(t.Context(), f.git, "HEAD^", "HEAD"))), "app")
}
