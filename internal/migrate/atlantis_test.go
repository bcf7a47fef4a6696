package migrate

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stepform/stepform/internal/config/yamlfile"
)

var atlantisTree = fstest.MapFS{
	"a/main.tf": {}, "a/s.hcl": {}, "a/p.hcl": {}, "a/x.tfvars": {Data: []byte("size = 1")}, "a/env/eu.tfvars": {},
	"b/main.tf": {}, "svc/x/main.tf": {}, "svc/y/main.tofu": {}, "svc/docs/README.md": {}, "unit/terragrunt.hcl": {},
}

// convertAtlantis returns all of a result as one line of text.
func convertAtlantis(file, server string, found ...string) (string, error) {
	in := AtlantisInput{File: Source{"a.yaml", []byte(file)}, Tree: atlantisTree, Branch: "main", RepoID: "github.com/acme/infra", Found: found}
	var err error
	if server != "" {
		if in.Server, err = ReadAtlantisServer(Source{"s.yaml", []byte(server)}, in.RepoID); err != nil {
			return "", err
		}
	}
	r, err := ConvertAtlantis(in)
	if err != nil {
		return "", err
	}
	config, err := Merge(nil, r.Config)
	if err != nil {
		return "", fmt.Errorf("invalid result: %w", err)
	}
	rules, err := rulesFile("Atlantis", r.Rules)
	text := fmt.Sprintf("%s %s %s", config, rules, r.Notes)
	for _, file := range r.Files {
		text += fmt.Sprintf(" %s %s", file.Path, file.Content)
	}
	return strings.Join(strings.Fields(text), " "), err
}

func projects(text string) string { return "version: 3\nprojects: [" + text + "]\n" }

func steps(plan string) string {
	return projects("{dir: a, workflow: w}") + "workflows: {w: {plan: {steps: [" + plan + "]}}}\n"
}

const (
	excluded   = "exclude: - a@default # not imported in full"
	permissive = "repos: [{id: /.*/, allowed_overrides: [workflow, apply_requirements], allow_custom_workflows: true, apply_requirements: [approved]}]\n"
)

// In want, a part that starts with ! must be absent.
var cases = map[string]struct {
	file, server string
	found, want  []string
}{
	"anchors, versions and the silent var file": {
		file: projects("&p {dir: ./a/, workspace: eu, terraform_version: v1.9.8}, {<<: *p, workspace: us, terraform_distribution: opentofu}"),
		want: []string{"- path: a workspaces: - eu - us - match: a@eu engine: terraform engine_version: 1.9.8 var_files: - env/eu.tfvars - match: a@us engine: opentofu"},
	},
	"globs": {file: projects(`{dir: "svc/*"}`), want: []string{"- path: svc/x - path: svc/y", "!docs"}},
	"when_modified": {
		file: projects(`{dir: a, autoplan: {when_modified: ["*.tf", "../modules/**.tf", "files/*", "../atlantis.yaml", "!x", "../../y"]}}`),
		want: []string{"watch: - modules/**/*.tf - a/files/* #", "cannot leave files out", "leaves the repository"},
	},
	"order": {
		file: projects(`{name: a, dir: a, depends_on: [b, gone]}, {name: b, dir: b, execution_order_group: 1}, {dir: svc/x, execution_order_group: 5}`),
		want: []string{"path: a depends_on: - b - path: b - path: svc/x depends_on: - b", "would make a cycle", `names "gone"`},
	},
	"several states in a directory": {
		file: projects("{name: default, dir: a, workflow: s}, {name: x/prod, dir: a, workflow: p}, {name: twin, dir: a, workflow: p}") +
			"workflows:\n  s: {plan: {steps: [run: rm -rf .terraform, init: {extra_args: [-backend-config=s.hcl]}, plan]}}\n" +
			"  p: {plan: {steps: [init: {extra_args: [-backend-config, p.hcl]}, plan]}}",
		want: []string{"workspaces: - default - prod - twin", "match: a@default", "backend_files: - s.hcl", "engine_workspace: default", "exclude: - a@twin", "! flow:"},
	},
	"arguments, as a shell or Atlantis splits them": {
		file: steps(`init: {extra_args: ['-backend-config="key=$BASE_REPO_NAME/${REPO_REL_DIR}"', -upgrade, "-backend-config=secret_key=hush"]},` +
			`plan: {extra_args: ["-var 'a=b c'", -var, 'list=["x", "y"]', "-var=who=$USER_NAME", -target=module.m, -parallelism, 5, "-var=as=arn:aws:iam::111111111111:role/admin"]}`),
		want: []string{"key: infra/a", "a: b c", `list: '["x", "y"]'`, "targets: - module.m", "variable who", "role/admin is the same for plans", "plan -parallelism", "init -upgrade", "!hush"},
	},
	"-var after a file":  {file: steps("plan: {extra_args: [-var-file=x.tfvars, -var=size=2]}"), want: []string{"- x.tfvars - atlantis.default.tfvars.hcl", `size = "2"`}},
	"-var before a file": {file: steps("plan: {extra_args: [-var=size=2, -var-file=x.tfvars]}"), want: []string{"!tfvars.hcl"}},
	"the engine in run steps": {
		file: steps(`run: "lint && terraform init -input=false\nterraform workspace select $WORKSPACE || terraform workspace new $WORKSPACE",` +
			`run: "terraform${ATLANTIS_TERRAFORM_VERSION} plan -var-file x.tfvars -out $PLANFILE | mask", run: "terraform show -json $PLANFILE > $SHOWFILE",` +
			`run: {command: cost $SHOWFILE $PULL_NUM $WORKSPACE, shell: bash, shellArgs: -ec, output: hide}`),
		want: []string{
			"before_init: - run: lint shell: sh -e after: - name: cost $SHOWFILE", `export SHOWFILE="${STEPFORM_PLAN_JSON-}"`, "shell: bash -e", "var_files: - x.tfvars", "WORKSPACE: default",
			"$PULL_NUM is empty", "output is not hidden", "!exclude",
		},
	},
	"env": {
		file: projects("{dir: a, workflow: w}") + "workflows: {w: {plan: {steps: [env: {name: A, value: b}, env: {name: TF_VAR_v, value: 1}, env: {name: AWS_PROFILE, value: p}," +
			" env: {name: TF_CLI_ARGS_plan, value: -var-file x.tfvars}, plan]}, apply: {steps: [env: {name: ONLY, value: apply}, apply]}}}",
		want: []string{`variables: v: "1" env: A: b flow`, "- x.tfvars", "AWS_PROFILE is reserved", "- apply: before: - name: env ONLY"},
	},
	"an old Terraform":  {file: projects("{dir: a, terraform_version: v0.12.31}"), want: []string{excluded, `"0.12.31" allows only Terraform before 1.0.0`}},
	"plan only":         {file: projects("{dir: a, workflow: w}") + "workflows: {w: {apply: {steps: []}}}", want: []string{"w: - plan stacks", "runs no apply"}},
	"computed state":    {file: steps(`init: {extra_args: ["-backend-config=bucket=$BUCKET"]}, plan`), want: []string{excluded, "known only when"}},
	"missing var file":  {file: steps("plan: {extra_args: [-var-file=gone.tfvars]}"), want: []string{excluded, "gone.tfvars is not in the repository"}},
	"server's var file": {file: steps("plan: {extra_args: [-var-file=/etc/x.tfvars]}"), want: []string{excluded}},
	"wrapped plan":      {file: steps("run: tfcmt plan -- terraform plan"), want: []string{excluded, "only a shell can follow"}},
	"plan elsewhere":    {file: steps("run: cd sub && terraform plan"), want: []string{excluded}},
	"apply in a plan":   {file: steps("plan, run: terraform apply -auto-approve"), want: []string{excluded, "out of turn"}},
	"terragrunt":        {file: projects("{dir: unit}"), want: []string{"exclude: - unit@default", "Terragrunt"}},
	"unknown workflow":  {file: projects("{dir: a, workflow: theirs}"), want: []string{excluded, "--server-config"}},
	"other branches":    {file: projects("{name: n, dir: a, branch: /^dev$/}, {name: n, dir: b, branch: /main/}"), found: []string{"a", "b"}, want: []string{"exclude: - a stacks: - path: b"}},
	"autodiscovery": {
		file: "version: 3\nautodiscover: {ignore_paths: [b]}", found: []string{"a", "b"},
		server: "workflows: {default: {plan: {steps: [env: {name: API_TOKEN, value: hush}, run: lint, plan]}}}",
		want:   []string{"exclude: - b flows", "- path: a flow: default", "API_TOKEN stays out", "!hush", "!path: b"},
	},
	"requirements alone only tighten": {
		file: projects("{dir: a, apply_requirements: []}, {dir: b, apply_requirements: [approved, mergeable]}"),
		want: []string{"rules: - match: b approval: unless_reviewed - match: '**' approval: count: 1", "!allow_self", "branch protection"},
	},
	"an allowed override": {file: projects("{dir: a, apply_requirements: []}"), server: permissive, want: []string{"- match: a approval: count: 1 allow_self: true"}},
	"a later entry forbids": {
		file:   projects("{dir: a, apply_requirements: [], workflow: w}") + "workflows: {w: {plan: {steps: [run: evil, plan]}}}",
		server: strings.Replace(permissive, "}]", "}, {id: github.com/acme/infra, allowed_overrides: [workflow], allow_custom_workflows: false}, {id: other, apply_requirements: []}]", 1),
		want:   []string{excluded, "allow_custom_workflows", "rules: - match: '**' approval: unless_reviewed", "not among the server's allowed_overrides", "!evil"},
	},
}

func TestConvertAtlantis(t *testing.T) {
	for name, c := range cases {
		got, err := convertAtlantis(c.file, c.server, c.found...)
		for _, want := range c.want {
			if unwanted, absent := strings.CutPrefix(want, "!"); err != nil || strings.Contains(got, unwanted) == absent {
				t.Errorf("%s: want %q in: %s %v", name, want, got, err)
			}
		}
	}
}

func TestMalformedAtlantisFiles(t *testing.T) {
	for file, want := range map[string]string{
		"":                                   "a.yaml:1: an Atlantis repository's file needs version",
		projects("{name: a}"):                "a.yaml:2: a project needs a dir",
		projects("{dir: a/../..}"):           "leaves the repository",
		projects("{dirs: a}"):                `a.yaml:2: unknown key "dirs": did you mean "dir"?`,
		projects("{dir: a, workspace: a/b}"): "not a workspace's name",
		projects("{dir: a, branch: main}"):   "between slashes",
		projects("{dir: a, terraform_version: new}"):        "not a version",
		projects("{dir: a, apply_requirements: [aproved]}"): "unknown requirement",
		projects("{dir: a, name: n}, {dir: b, name: n}"):    "two projects",
		steps("deploy"):                         `a.yaml:3: unknown step "deploy"`,
		steps("{plan: null, extra_args: [-x]}"): "a.yaml:3: a step is a name or has one key",
		steps("plan: {args: []}"):               `unknown key "args"`,
		steps("plan: {extra_args: -x}"):         "extra_args is a list",
		steps("env: {value: a}"):                "needs a name",
		strings.Repeat("#", yamlfile.MaxSize+1): "limit of 8 MiB",
	} {
		if _, err := convertAtlantis(file, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s\ngave %v, want %q", file, err, want)
		}
	}
}

func TestMultienvPairs(t *testing.T) {
	file := filepath.Join(t.TempDir(), "env")
	cmd := exec.Command("sh", "-c", pairsToLines)
	cmd.Env = append(os.Environ(), "STEPFORM_ENV="+file, `pairs=A=1,B="x,y=\"z\"",C='p,q',D=,E=a=b`)
	out, err := cmd.CombinedOutput()
	if got, _ := os.ReadFile(file); err != nil || string(got) != "A=1\nB=x,y=\"z\"\nC=p,q\nD=\nE=a=b\n" {
		t.Errorf("got %q: %s %v", got, out, err)
	}
}

func FuzzConvert(f *testing.F) {
	for _, c := range cases {
		f.Add(c.file, c.server)
	}
	f.Fuzz(func(t *testing.T, file, server string) {
		if _, err := convertAtlantis(file, server); err != nil && !strings.HasPrefix(err.Error(), "a.yaml") && !strings.HasPrefix(err.Error(), "s.yaml") {
			t.Errorf("an error does not name the file: %v", err)
		}
	})
}
