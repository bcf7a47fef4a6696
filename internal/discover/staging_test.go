package discover

import (
	"strings"
	"testing"
)

const stagedConfig = `flows:
  safe:
    - plan: {before: 'sh "$STEPFORM_ROOT"/ci/lint.sh'}
    - script: python3 ../tools/scan.py --rules=../rules
    - apply
  unused: [plan]
stacks:
  - match: "*"
    flow: safe
  - path: net
    flow: plain
  - path: app
    inputs:
      vpc: {stack: ../net, output: o}
    wait_for:
      - probe: ./bin/up.sh
      - ecs_service: {cluster: $vpc, service: web}
`

func TestWhatAFlowIsAndRunsSelectsItsStacks(t *testing.T) {
	f := newFixture(t, files{
		"stepform.yaml": stagedConfig, "net/main.tf": output("1") + `output "p" { value = 2 }`, "app/main.tf": output("2"), "db/main.tf": output("3"),
		"ci/lint.sh": "1", "ci/other.sh": "1", "tools/scan.py": "1", "rules/a.json": "1", "app/bin/up.sh": "1",
	})
	c := f.catalog()
	app, net := must(c.Find("app")), must(c.Find("net"))
	same(t, []any{app.Error, app.Flow.Name, app.After, app.Inputs, app.WaitFor}, "[ safe [net] [{vpc net o}] [the probe ./bin/up.sh the ECS service web]]")
	same(t, []any{net.Flow == nil, net.Exports, len(c.Flows)}, "[true [o] 2]")

	for file, want := range map[string]string{"ci/lint.sh": "app db", "tools/scan.py": "app db", "rules/a.json": "app db", "app/bin/up.sh": "app", "ci/other.sh": ""} {
		same(t, file+": "+summary(f.change(files{file: "2"})), file+": "+want)
	}
	config := stagedConfig
	for _, edit := range [][3]string{
		{"unused: [plan]", "unused: [destroy_plan]", ""},
		{"    - apply", "    - approval\n    - apply", "app db"},
		{"service: web", "service: api", "app"},
		{"output: o", "output: p", "app net"},
		{"flow: plain", "flow: plain\n    variables: {a: b}", "net"},
		{"flow: plain", "flow: plain\n    env: {A: b}", "net"},
	} {
		config = strings.Replace(config, edit[0], edit[1], 1)
		changed := f.change(files{"stepform.yaml": config})
		same(t, summary(changed), edit[2])
		for _, change := range changed.Changes {
			same(t, change.Because, "[stepform.yaml]")
		}
	}
}

func TestEachWorkspaceTakesItsOwnInputsAndSignals(t *testing.T) {
	f := newFixture(t, files{"net/main.tf": output("1"), "app/main.tf": output("2"), "stepform.yaml": `stacks:
  - match: "*"
    workspaces: [eu, us]
    variables: {region: "{workspace}"}
    inputs: {o: {stack: "net@{workspace}"}}
  - path: app
    wait_for: [{signal: "app-{workspace}"}]
`})
	app, net := must(f.catalog().Find("app@us")), must(f.catalog().Find("net@us"))
	same(t, []any{app.Variables, app.Inputs, app.WaitFor, app.WaitFor[0].Timeout}, "[map[region:us] [{o net@us o}] [the signal app-us] 1h0m0s]")
	same(t, []any{net.Error, net.Inputs, net.After}, "[ [] []]")
}

func TestAnInputCanNameTheDefaultWorkspaceAsItsErrorAdvises(t *testing.T) {
	const config = "stacks:\n- {path: net, workspaces: [default, eu]}\n- path: app\n  inputs: {o: {stack: "
	f := newFixture(t, files{"net/main.tf": output("1"), "app/main.tf": output("2"), "stepform.yaml": config + "net}}"})
	says(t, must(f.catalog().Find("app")).Error, "as in net@default or")
	f.commit(files{"stepform.yaml": config + "net@default}}"})
	same(t, must(f.catalog().Find("app")).Inputs, "[{o net o}]")
}

func TestAnInputThatCannotWorkFailsItsStack(t *testing.T) {
	f := newFixture(t, files{"net/main.tf": output("1"), "many/main.tf": output("1"), "app/main.tf": output("2"), "app/terraform.tfvars": "set = 1"})
	const head = "stacks:\n- {path: many, workspaces: [eu, us]}\n- path: app\n  "
	for line, want := range map[string]string{
		"inputs: {o: {stack: nett}}":                           `the input o: "nett" names no stack: did you mean "net"?`,
		"inputs: {vpc: {stack: net}}":                          `the input vpc: net has no output "vpc"`,
		"inputs: {o: {stack: many}}":                           "the input o: many has several workspaces",
		"inputs: {set: {stack: net, output: o}}":               "the input set is also set by one of the stack's var files",
		"wait_for: [{ecs_service: {cluster: $c, service: s}}]": "ecs_service: $c is not one of the stack's inputs",
	} {
		f.commit(files{"stepform.yaml": head + line})
		says(t, must(f.catalog().Find("app")).Error, "stepform.yaml:4: "+want)
	}
	f.commit(files{"stepform.yaml": head + "inputs: {o: {stack: net}}\n- {path: net, depends_on: [app]}"})
	_, err := Outside{}.Stacks(t.Context(), f.git, "HEAD")
	says(t, err, "stepform.yaml:4: the input o makes a cycle: app -> net -> app")
}

func TestATerrakubeTemplateIsAFlow(t *testing.T) {
	const template = "flow:\n- {type: terraformApply, step: 300}\n- {type: approval, step: 200, team: ops}\n- {type: terraformPlan, step: 100}\n"
	f := newFixture(t, files{"a/main.tf": output("1"), "t.yaml": template, "stepform.yaml": "flows:\n  old:\n  - terrakube: ./t.yaml\nstacks: [{path: a, flow: old}]"})
	same(t, f.catalog().Stacks[0].Flow.Rounds[0].Gates[0].Teams, "[ops]")
	same(t, f.change(files{"t.yaml": strings.Replace(template, "ops", "sre", 1)}).Changes[0].Because, "[t.yaml]")

	for text, want := range map[string]string{
		gone: "stepform.yaml:3: the template t.yaml is not in the repository",
		"flow:\n- type: terraformPlan\n  step: 1\n  commands:\n  - {runtime: GROOVY, script: x, after: true}": "stepform.yaml:3: t.yaml:5: ",
	} {
		f.commit(files{"t.yaml": text})
		_, err := Outside{}.Stacks(t.Context(), f.git, "HEAD")
		says(t, err, want)
	}
	same(t, summary(f.change(files{"t.yaml": template})), "a")
}

func TestStacksOfOneDirectoryCanShareTheEnginesWorkspace(t *testing.T) {
	f := newFixture(t, files{"a/main.tf": s3("x"), "stepform.yaml": `stacks:
  - {path: a, workspaces: [dev, prod], engine_workspace: default, backend_config: {key: "{workspace}"}}`})
	prod := must(f.catalog().Find("a@prod"))
	same(t, []string{prod.Workspace, prod.Held, prod.State.Key}, []string{"", "", "s3:b/prod"})
}

func TestModulesOfARegistryWithAHostAreListed(t *testing.T) {
	f := newFixture(t, files{
		"a/main.tf": call("../m") + strings.Replace(call("github.com/a/b/c"), `"m"`, `"n"`, 1),
		"m/main.tf": call("tf.example.com:8443/acme/vpc/aws//sub", `version = "~> 1.2"`),
	})
	same(t, f.catalog().Stacks[0].Modules, "[tf.example.com:8443/acme/vpc/aws//sub ~> 1.2]")
}

// A changed fingerprint makes every deployment plan all of its stacks again.
func TestAStackWithoutAFlowKeepsItsFingerprint(t *testing.T) {
	f := newFixture(t, files{"a/main.tf": output("1"), "stepform.yaml": "stacks: [{path: a, watch: [a], backend_config: {path: x}}]"})
	same(t, f.catalog().Stacks[0].Fingerprint, "771a2e9df98b584cd4cb1c5c93eccb38a514f3aa5a9f74d9cda0c9e95a931c37")
}
