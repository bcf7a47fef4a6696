package migrate

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/testkit"
)

func render(t *testing.T, files map[string]string, given map[string]string) (Service, error) {
	repo := testkit.NewRepo(t)
	for name, text := range files {
		repo.Write(map[string]string{DefaultTemplate + "/" + name: text})
	}
	template, err := LoadTemplate(repo.Dir, DefaultTemplate)
	if err != nil {
		return Service{}, err
	}
	return template.Render("cart", nil, given)
}

func TestAnEnvironmentsFilesGoOverTheCommonOnes(t *testing.T) {
	service, err := render(t, map[string]string{
		"template.yaml":     "\ufeffpath: ./live/{{environment}}/{{ service }}/\r\nenvironments: [dev, prod]\r\ninputs: [{name: size, default: 2}, {name: note}]\r\n",
		"{{service}}.tf":    "\ufeffmodule {{service}} {\r\n  source = \"{{root}}/modules/app\"\r\n}\r\n",
		"a.tfvars":          "size = {{size}}\n",
		"prod/a.tfvars":     "note = {{note}} # {{environments}}\n",
		"data/a.json":       `{"note": "{{note}}", "helm": "{{ .Values }}"}`,
		"terraform.tfstate": "{}",
	}, map[string]string{"note": `var."x"`})
	got := map[string]string{}
	for _, file := range service.Files {
		got[file.Path] = string(file.Content)
	}
	module, data := "module cart {\n  source = \"../../../modules/app\"\n}\n", `{"note": "var.\"x\"", "helm": "{{ .Values }}"}`
	if diff := cmp.Diff(map[string]string{
		"live/dev/cart/cart.tf": module, "live/dev/cart/data/a.json": data, "live/dev/cart/a.tfvars": "size = 2\n",
		"live/prod/cart/cart.tf": module, "live/prod/cart/data/a.json": data, "live/prod/cart/a.tfvars": `note = "var.\"x\"" # {{environments}}` + "\n",
	}, got); diff != "" || err != nil || len(service.Warnings) != 1 {
		t.Errorf("%s%v %q", diff, err, service.Warnings)
	}
}

func TestBadTemplates(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"has no .tf":             {"README.md": ""},
		"template.yaml:1":        {"a.tf": "", "template.yaml": "stages: [a]"},
		"a name of its own":      {"a.tf": "", "template.yaml": "inputs: [{name: stack}]"},
		"must match":             {"a.tf": "", "template.yaml": "inputs: [{name: a, pattern: x, default: y}]"},
		"cannot be a stack":      {"a.tf": "", "template.yaml": "path: ../{{service}}"},
		"would both be in":       {"a.tf": "", "template.yaml": "path: x/{{service}}"},
		"templates/service/a.tf": {"a.tf": "locals {"},
		"be read as code":        {"a.tf": `a = "${{a}}"`, "template.yaml": "inputs: [{name: a, default: '{path.root}'}]"},
	} {
		if _, err := render(t, files, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzTextStaysText reads back a value from every place in HCL where it can stand.
func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{`"`, `\`, "${a}", "%{if}", "$${a}", "*/ b = 1", "EOT", "{{v}}", "StepformBeginvStepformEnd", "é$", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if (Input{}).Check(value) != nil || numberOrNot.MatchString(value) {
			return
		}
		text, err := expandHCL("a.tf", "/* {{v}} */\nbare = {{v}} # {{v}}\nquoted = \"{{v}}\"\nhere = <<EOT\n{{v}}\nEOT\n", map[string]string{"v": value})
		if err != nil {
			if !strings.ContainsAny(value, "$%") && !strings.Contains(value, "EOT") {
				t.Fatal(err)
			}
			return
		}
		file, _ := hclsyntax.ParseConfig(text, "a.tf", hcl.InitialPos)
		attributes, _ := file.Body.JustAttributes()
		for name, want := range map[string]string{"bare": value, "quoted": value, "here": value + "\n"} {
			if got, diags := attributes[name].Expr.Value(nil); diags.HasErrors() || len(attributes) != 3 || !got.RawEquals(cty.StringVal(want)) {
				t.Errorf("%s reads as %#v in:\n%s", name, got, text)
			}
		}
	})
}

func TestEveryRemoteGivesValidFiles(t *testing.T) {
	for origin, want := range map[string]string{
		"https://github.com/Acme/infra.git":        "github Acme/infra https://github.com/Acme/infra.git",
		"git@github.com-work:acme/infra":           "github acme/infra https://github.com/acme/infra.git",
		"ssh://git@github.acme.io:22/acme/infra":   "github acme/infra https://github.acme.io/acme/infra.git",
		"codecommit::eu-west-1://dev@network":      "codecommit network " + deployment.CodeCommitURL("eu-west-1", "network"),
		deployment.CodeCommitURL("us-east-2", "n"): "codecommit n " + deployment.CodeCommitURL("us-east-2", "n"),
		"git@gitlab.com:acme/team/infra.git":       "git infra git@gitlab.com:acme/team/infra.git",
		"":                                         "git ops /srv/#ops",
		"ext::unusual":                             "",
	} {
		s := Survey{Remote: remoteOf(origin, "/srv/#ops"), Email: "not: an address", Policies: []string{"a: b"}}
		_, invalid := repoconfig.Parse("stepform.yaml", s.RepositoryFile())
		config, err := deployment.Parse("deployment.yaml", s.DeploymentFile())
		if err := errors.Join(invalid, err); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, r := range config.Repositories {
			got += r.Provider + " " + r.Name + " " + r.URL
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", origin, got, want)
		}
	}
}
