package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
)

type serverFile struct {
	Repos     []serverRepo        `yaml:"repos"`
	Workflows map[string]workflow `yaml:"workflows"`
	Policies  yaml.Node           `yaml:"policies"`
	Metrics   yaml.Node           `yaml:"metrics"`
	TeamAuthz yaml.Node           `yaml:"team_authz"`
	Stores    yaml.Node           `yaml:"external_stores"`
}

type serverRepo struct {
	ID               string        `yaml:"id"`
	ConfigFile       string        `yaml:"repo_config_file"`
	AllowedWorkflows []string      `yaml:"allowed_workflows"`
	AllowedOverrides []string      `yaml:"allowed_overrides"`
	CustomWorkflows  *bool         `yaml:"allow_custom_workflows"`
	PreHooks         []yaml.Node   `yaml:"pre_workflow_hooks"`
	PostHooks        []yaml.Node   `yaml:"post_workflow_hooks"`
	Autodiscover     *autodiscover `yaml:"autodiscover"`
	Controls         controls      `yaml:",inline"`
}

// AtlantisServer is what the server's file says of one repository.
type AtlantisServer struct {
	// repo has, for each key, the value of the last entry that matches and sets it.
	repo      serverRepo
	workflows map[string]workflow
	top       yamlfile.Place
	notes     repoconfig.Notes
}

// ReadAtlantisServer reads the server's file for the repository id, such as github.com/acme/infra.
func ReadAtlantisServer(source Source, id string) (*AtlantisServer, error) {
	var file serverFile
	top, err := yamlfile.Decode(source.Name, source.Data, &file)
	if err != nil {
		return nil, err
	}
	var c atlantisImport
	s := &AtlantisServer{workflows: file.Workflows, top: top}
	matched := false
	for i, r := range file.Repos {
		at := top.In("repos", i)
		if err := r.Controls.check(at); err != nil {
			return nil, err
		}
		if applies, err := r.matches(id); err != nil {
			return nil, at.In("id").Errorf("id: %w", err)
		} else if !applies {
			continue
		}
		matched = true
		s.repo.take(r)
		c.noteControls(at, r.Controls)
		c.noteIf(len(r.PreHooks) > 0, at.In("pre_workflow_hooks"), "pre_workflow_hooks ran once for a pull request: what a stack needs belongs in its flow's before_init, and nothing need generate a list of projects")
		c.noteIf(len(r.PostHooks) > 0, at.In("post_workflow_hooks"), "post_workflow_hooks ran once for a pull request: put what a stack needs after its flow's plan or apply")
	}
	if !matched && len(file.Repos) > 0 {
		return nil, top.In("repos").Errorf("no entry of repos matches %q: pass the repository's id with --repo-id", id)
	}
	c.noteIf(file.Policies.Kind != 0, top.In("policies"), "policies: list the sets' directories under policies in deployment.yaml, and the teams that own them under waivers")
	c.noteIf(file.Metrics.Kind != 0, top.In("metrics"), "metrics: a deployment serves its own at /metrics")
	c.noteIf(file.TeamAuthz.Kind != 0, top.In("team_authz"), "team_authz: give teams their roles under access in deployment.yaml")
	c.noteIf(file.Stores.Kind != 0, top.In("external_stores"), "external_stores: a deployment keeps plans in its own store")
	s.notes = c.Notes
	return s, nil
}

// ConfigFile is where the server looks for the repository's file.
func (s *AtlantisServer) ConfigFile() string {
	if s == nil {
		return AtlantisFile
	}
	return cmp.Or(s.repo.ConfigFile, AtlantisFile)
}

func (r serverRepo) matches(id string) (bool, error) {
	if id == "" && r.ID != "/.*/" {
		return false, fmt.Errorf("whether %q means this repository is unknown, since it has no origin: pass --repo-id, as in github.com/acme/infra", r.ID)
	}
	if !strings.HasPrefix(r.ID, "/") {
		return r.ID == id, nil
	}
	pattern, err := slashed(r.ID)
	return err == nil && pattern.MatchString(id), err
}

func (r *serverRepo) take(later serverRepo) {
	r.ConfigFile = cmp.Or(later.ConfigFile, r.ConfigFile)
	r.CustomWorkflows = cmp.Or(later.CustomWorkflows, r.CustomWorkflows)
	r.Autodiscover = cmp.Or(later.Autodiscover, r.Autodiscover)
	r.Controls.Workflow = cmp.Or(later.Controls.Workflow, r.Controls.Workflow)
	r.Controls.Branch = cmp.Or(later.Controls.Branch, r.Controls.Branch)
	list := func(own *[]string, given []string) {
		if given != nil {
			*own = given
		}
	}
	list(&r.AllowedWorkflows, later.AllowedWorkflows)
	list(&r.AllowedOverrides, later.AllowedOverrides)
	list(&r.Controls.ApplyRequirements, later.Controls.ApplyRequirements)
}

// slashed compiles /expression/. Empty text matches anything.
func slashed(text string) (*regexp.Regexp, error) {
	if text != "" {
		if len(text) < 2 || text[0] != '/' || text[len(text)-1] != '/' {
			return nil, fmt.Errorf("%q is not a regular expression between slashes", text)
		}
		text = text[1 : len(text)-1]
	}
	return regexp.Compile(text)
}

// gate follows a project's own requirements only as far as the server is known to allow them.
func (c *atlantisImport) gate(t *target) Gate {
	requirements := t.Controls.ApplyRequirements
	if s := c.Server; s != nil {
		allowed := slices.Contains(s.repo.AllowedOverrides, "apply_requirements")
		c.noteIf(requirements != nil && !allowed, t.at.In("apply_requirements"), "apply_requirements is not among the server's allowed_overrides, so the server's own apply")
		if requirements == nil || !allowed {
			requirements = s.repo.Controls.ApplyRequirements
		}
	}
	switch {
	case slices.Contains(requirements, "approved"):
		return Reviewed
	// Branch protection, on which mergeable rests, often asks for a review.
	case c.Server != nil && !slices.Contains(requirements, "mergeable"):
		return AnyPerson
	}
	c.noteIf(c.Server == nil && requirements != nil, t.at.In("apply_requirements"),
		"apply_requirements asks for no review, which counts only if the server allows it (see --server-config): the rule asks a second person")
	return SecondPerson
}

// chosen is a workflow, and where it is defined.
type chosen struct {
	workflow
	name string
	at   yamlfile.Place
	// fromServer is true for a workflow that the repository's readers could not see.
	fromServer bool
}

// workflow returns the one that Atlantis would run for a project.
func (c *atlantisImport) workflow(t *target) (chosen, bool) {
	name, s, custom := t.Controls.Workflow, c.Server, true
	if s != nil {
		custom = s.repo.CustomWorkflows != nil && *s.repo.CustomWorkflows
		_, own := c.file.Workflows[name]
		refused := ""
		switch allowed := s.repo.AllowedWorkflows; {
		case name == "":
		case !slices.Contains(s.repo.AllowedOverrides, "workflow"):
			refused = "workflow is not among the server's allowed_overrides"
		case own && !custom:
			refused = "the server does not set allow_custom_workflows"
		case !own && len(allowed) > 0 && !slices.Contains(allowed, name):
			refused = "it is not among the server's allowed_workflows"
		}
		if refused != "" {
			c.exclude(t, t.at.In("workflow"), "Atlantis would refuse the workflow %s, as %s", name, refused)
			return chosen{}, false
		}
		if name == "" {
			name, custom = cmp.Or(s.repo.Controls.Workflow, "default"), false
		}
	}
	if w, ok := c.file.Workflows[name]; ok && custom {
		c.noteIf(s == nil, c.top.In("workflows"), "the repository's own workflows count only if the server allows them, which is assumed here (see --server-config)")
		return chosen{w, name, c.top.In("workflows", name), false}, true
	}
	if s != nil {
		if w, ok := s.workflows[name]; ok {
			return chosen{w, name, s.top.In("workflows", name), true}, true
		}
	}
	if name != "" && name != "default" {
		c.exclude(t, t.at.In("workflow"), "the workflow %s is not defined here, and may choose the state or the variables: pass the server's file with --server-config", name)
		return chosen{}, false
	}
	return chosen{name: "default", at: t.at}, true
}
