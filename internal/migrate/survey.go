package migrate

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// Survey is what a repository shows of itself.
type Survey struct {
	Stacks []string `json:"stacks"`
	// Engine is empty unless the stacks that show one agree.
	Engine string `json:"engine"`
	// Backends counts stacks by their backend's type. Those without one are under "none".
	Backends map[string]int `json:"backends"`
	Remote   Remote         `json:"remote"`
	// Policies has the directories of Rego that reads plans.
	Policies []string `json:"policies"`
	// Atlantis is the path of that tool's file, and Cloud has the stacks that run in HCP Terraform.
	Atlantis string   `json:"atlantis,omitempty"`
	Cloud    []string `json:"cloud"`
	// Email is that of the person who will first approve.
	Email string `json:"-"`
}

// Remote is a repository's entry in deployment.yaml.
type Remote struct {
	Name     string `json:"name" yaml:"name"`
	Provider string `json:"provider" yaml:"provider"`
	URL      string `json:"url,omitempty" yaml:"url,omitempty"`
	APIURL   string `json:"api_url,omitempty" yaml:"api_url,omitempty"`
	Region   string `json:"region,omitempty" yaml:"region,omitempty"`
	App      string `json:"-" yaml:"app,omitempty"`
}

// YAML is a repositories key with this entry alone.
func (r Remote) YAML() string { return entry("repositories", []Remote{r}) }

// NewSurvey surveys the working copy at root, which has these files and this remote.
func NewSurvey(root string, files []string, catalog stack.Catalog, origin string) Survey {
	s := Survey{Stacks: []string{}, Backends: map[string]int{}, Policies: []string{}, Cloud: []string{}, Remote: remoteOf(origin, root)}
	read := func(name string) []byte {
		text, _ := os.ReadFile(filepath.Join(root, name))
		return text
	}
	var engines []string
	for _, found := range catalog.Stacks {
		s.Stacks = append(s.Stacks, found.Name)
		s.Backends[cmp.Or(found.State.Backend, "none")]++
		if found.State.Backend == "cloud" || found.State.Backend == "remote" {
			s.Cloud = append(s.Cloud, found.Name)
		}
		engines = append(engines, cmp.Or(found.Engine, lockedEngine(read(path.Join(found.Dir, ".terraform.lock.hcl")))))
	}
	if engines = lo.Uniq(lo.Compact(engines)); len(engines) == 1 {
		s.Engine = engines[0]
	}
	var dirs []string
	for _, name := range files {
		if name == "atlantis.yaml" || name == "atlantis.yml" {
			s.Atlantis = name
		}
		// Rego is also written for Kubernetes and much else.
		if path.Ext(name) == ".rego" && path.Dir(name) != "." && readsPlans.Match(read(name)) {
			dirs = append(dirs, policyRoot(path.Dir(name)))
		}
	}
	slices.Sort(dirs)
	for _, dir := range dirs {
		if !slices.ContainsFunc(s.Policies, func(above string) bool { return git.Within(dir, above) }) {
			s.Policies = append(s.Policies, dir)
		}
	}
	return s
}

var readsPlans = regexp.MustCompile(`resource_changes|planned_values|input\.stepform`)

// policyRoot goes up to a directory named for policies, if there is one, so as to have their helpers too.
func policyRoot(dir string) string {
	for above := dir; above != "."; above = path.Dir(above) {
		if slices.Contains([]string{"policy", "policies"}, path.Base(above)) {
			return above
		}
	}
	return dir
}

func lockedEngine(lock []byte) string {
	switch {
	case bytes.Contains(lock, []byte(`"registry.opentofu.org/`)):
		return repoconfig.OpenTofu
	case bytes.Contains(lock, []byte(`"registry.terraform.io/`)):
		return repoconfig.Terraform
	}
	return ""
}

var (
	codeCommitRemote = regexp.MustCompile(`^(?:codecommit:(?::([a-z0-9-]+):)?//(?:[^@/]*@)?|\w+://(?:[^@/]*@)?git-codecommit\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/v1/repos/)([\w.-]+)/?$`)
	publicGitHub     = regexp.MustCompile(`^(\w+\.)?github\.com(-[\w-]+)?$`)
	notInRepository  = regexp.MustCompile(`^\W+|[^\w.-]+`)
)

func remoteOf(origin, root string) Remote {
	if match := codeCommitRemote.FindStringSubmatch(origin); match != nil {
		return Remote{Name: match[3], Provider: deployment.ProviderCodeCommit, Region: match[1] + match[2]}
	}
	address := strings.TrimSuffix(strings.TrimRight(origin, "/"), ".git")
	parts := strings.FieldsFunc(address, func(r rune) bool { return r == '/' || r == ':' })
	if key := strings.Split(git.RemoteKey(origin), "/"); len(key) == 3 && strings.Contains(address, ":") && strings.Contains(key[0], "github") {
		r := Remote{Name: path.Join(parts[len(parts)-2:]...), Provider: deployment.ProviderGitHub, App: "secretsmanager:stepform/github-app"}
		// People with two accounts give the host an alias, such as github.com-work.
		if host := key[0]; strings.Contains(host, ".") && !publicGitHub.MatchString(host) {
			r.APIURL = "https://" + host + "/api/v3"
		}
		return r
	}
	name := notInRepository.ReplaceAllString(path.Base(strings.ReplaceAll(cmp.Or(address, root), ":", "/")), "")
	return Remote{Name: cmp.Or(name[:min(len(name), 100)], "infra"), Provider: deployment.ProviderGit, URL: cmp.Or(origin, root)}
}

// entry is a top-level key with its value, in which text stays text.
func entry[T any](key string, value T) string {
	out, _ := yamlfile.Encode(map[string]T{key: value}) // Strings and structs of them always encode.
	return string(out)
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
			return "# " + strings.ReplaceAll(strings.TrimSpace(example), "\n", "\n# ") + "\n"
		}
		return text
	}
	people := func(email string) string {
		return entry("people", []person{{email}}) + entry("admins", []string{email})
	}
	example := Remote{Name: "infra", Provider: deployment.ProviderGit, URL: "https://git.example.com/infra.git"}
	hint := ""
	if s.Remote.Provider == deployment.ProviderGitHub {
		hint = "# `stepform setup github` makes the App and its secret.\n"
	}
	return []byte("# Who may change what. `stepform serve` and `cdk deploy` read this file, and local runs do not.\nversion: 1\n\n" +
		hint + part(s.Remote.YAML(), example.YAML()) +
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

// naming says, for each backend that can be copied, which setting names a state, what
// follows the stack's path in it, and which setting says where the states are.
var naming = map[string]struct{ setting, suffix, container string }{
	"s3":      {"key", "/terraform.tfstate", "bucket"},
	"gcs":     {"prefix", "", "bucket"},
	"azurerm": {"key", "/terraform.tfstate", "container_name"},
}

// Backend is the one that a repository's stacks mostly use, without the name of any state.
type Backend struct {
	// Used is true if any stack has a backend, and Shared if all of those have this one.
	Used, Shared bool

	// text is empty if no stack's backend can be copied.
	kind, text string
}

// FindBackend reads the backend blocks of a catalog's stacks from the working copy at root.
func FindBackend(root string, catalog stack.Catalog) Backend {
	var best Backend
	counts, most, total := map[string]int{}, 0, 0
	for _, s := range catalog.Stacks {
		if s.State.Backend == "" {
			continue
		}
		total++
		text := backendText(filepath.Join(root, s.Dir))
		if text == "" || len(s.BackendConfig)+len(s.BackendFiles) > 0 {
			continue
		}
		if counts[text]++; counts[text] > most {
			best, most = Backend{kind: s.State.Backend, text: text}, counts[text]
		}
	}
	best.Used, best.Shared = total > 0, total > 0 && most == total
	return best
}

// backendText is the settings of a directory's backend in a usual order, or empty if they cannot be copied.
func backendText(dir string) string {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains([]string{".tf", ".tofu"}, path.Ext(entry.Name())) {
			continue
		}
		content, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		if content = text.Decode(content); !strings.Contains(string(content), "backend") {
			continue
		}
		file, _ := hclsyntax.ParseConfig(content, entry.Name(), hcl.InitialPos)
		for _, settings := range file.Body.(*hclsyntax.Body).Blocks {
			for _, block := range settings.Body.Blocks {
				if settings.Type == "terraform" && block.Type == "backend" && len(block.Labels) == 1 {
					return copyable(block)
				}
			}
		}
	}
	return ""
}

func copyable(backend *hclsyntax.Block) string {
	names, known := naming[backend.Labels[0]]
	if !known || len(backend.Body.Blocks) > 0 || backend.Body.Attributes[names.container] == nil {
		return ""
	}
	var lines []string
	for name, attribute := range backend.Body.Attributes {
		value, diags := attribute.Expr.Value(nil)
		if diags.HasErrors() {
			return ""
		}
		if name != names.setting {
			lines = append(lines, name+" = "+string(hclwrite.TokensForValue(value).Bytes())+"\n")
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// Block is a backend block whose state is named for a stack. It is empty if none was found.
func (b Backend) Block(stackPath string) string {
	if b.text == "" {
		return ""
	}
	names := naming[b.kind]
	return fmt.Sprintf("backend %q {\n%s%s = %s\n}\n", b.kind, b.text, names.setting, hclwrite.TokensForValue(cty.StringVal(stackPath+names.suffix)).Bytes())
}
