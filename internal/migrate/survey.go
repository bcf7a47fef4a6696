package migrate

import (
	"bytes"
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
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
		if engine := cmp.Or(found.Engine, lockedEngine(read(path.Join(found.Dir, ".terraform.lock.hcl")))); engine != "" && !slices.Contains(engines, engine) {
			engines = append(engines, engine)
		}
	}
	if len(engines) == 1 {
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
