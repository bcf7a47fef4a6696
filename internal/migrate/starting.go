package migrate

import (
	"fmt"
	"path"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/yamlfile"
)

// entry is a top-level key with its value, in which text stays text.
func entry[T any](key string, value T) string {
	out, _ := yamlfile.Encode(map[string]T{key: value}) // Strings and structs of them always encode.
	return string(out)
}

func commented(text string) string {
	return "# " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n# ") + "\n"
}

// RepositoryFile is a starting stepform.yaml.
func (s Survey) RepositoryFile() []byte {
	text := "# Stepform finds this repository's stacks by itself: `stepform stacks` lists them.\nversion: 1\n"
	if s.Engine != "" {
		text += entry("engine", s.Engine)
	} else {
		text += "# engine: terraform # or opentofu\n"
	}
	if len(s.Policies) > 0 {
		text += "\n# Rego that checks every plan.\n" + entry("policies", s.Policies)
	}
	return []byte(text + `
# exclude: ["sandbox/**"]
# stacks:
#   - match: "services/*/production"
#     depends_on: [../staging]
`)
}

// DeploymentFile is a starting deployment.yaml, in which one person approves each plan. It
// leaves as a comment whatever part of the survey a deployment would not accept.
func (s Survey) DeploymentFile() []byte {
	type person struct {
		Email string `yaml:"email"`
	}
	part := func(text, example string) string {
		if _, err := deployment.Parse("deployment.yaml", []byte("version: 1\n"+text)); err != nil {
			return commented(example)
		}
		return text
	}
	people := func(email string) string {
		return entry("people", []person{{email}}) + entry("admins", []string{email})
	}
	repositories := func(r Remote) string { return entry("repositories", []Remote{r}) }
	hint := ""
	if s.Remote.Provider == deployment.ProviderGitHub {
		hint = "# `stepform setup github` makes the App and its secret.\n"
	}
	return []byte("# Who may change what. `stepform serve` and `cdk deploy` read this file, and local runs do not.\nversion: 1\n\n" +
		hint + part(repositories(s.Remote), repositories(Remote{Name: "infra", Provider: deployment.ProviderGit, URL: "https://git.example.com/infra.git"})) +
		"    # previews: true # Lets `stepform serve` plan pull requests and `stepform plan`, as its own user.\n" +
		"\n# Add each person's github login or iam ARNs, by which they are known there.\n" + part(people(s.Email), people("you@example.com")) + `
# The first rule that matches a stack decides. A stack with no rule is blocked.
rules:
  - match: "**"
    approval:
      count: 1
      allow_self: true # Remove this once a second person can approve.
`)
}

// Starter is a first template. Its stacks use the repository's backend, if it has one.
func Starter(backend Backend) []File {
	files := []File{
		{Path: SettingsFile, Content: []byte(`# ` + "`stepform new SERVICE`" + ` copies this directory once for each environment.
# Files in a directory named for an environment go to that one alone.
path: "` + defaultPath + `"
environments: [staging, production]
inputs:
  - name: team
    prompt: Which team owns the service?
`)},
		{Path: "main.tf", Content: []byte(`locals {
  name = "{{service}}-{{environment}}"
  tags = {
    Service     = "{{service}}"
    Environment = "{{environment}}"
    Team        = "{{team}}"
  }
}

output "name" {
  value = local.name
}

output "tags" {
  value = local.tags
}
`)},
	}
	block := backend.Block("{{stack}}")
	if block == "" && backend.Used {
		block = "# Stepform keeps this state. Or name a backend whose key has the stack's path.\nbackend \"local\" {}\n"
	}
	if block != "" {
		files = append(files, File{Path: "backend.tf", Content: hclwrite.Format(fmt.Appendf(nil, "terraform {\n%s}\n", block))})
	}
	for i := range files {
		files[i].Path = path.Join(DefaultTemplate, files[i].Path)
	}
	return files
}
