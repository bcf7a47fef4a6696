package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
)

// AtlantisFile is the usual name of a repository's file.
const AtlantisFile = "atlantis.yaml"

// Source is a file's text, and the name by which messages call it.
type Source struct {
	Name string
	Data []byte
}

type repoFile struct {
	Version      int                 `yaml:"version"`
	Projects     []project           `yaml:"projects"`
	Workflows    map[string]workflow `yaml:"workflows"`
	Autodiscover *autodiscover       `yaml:"autodiscover"`

	Automerge     bool      `yaml:"automerge"`
	ParallelPlan  *bool     `yaml:"parallel_plan"`
	ParallelApply *bool     `yaml:"parallel_apply"`
	AbortOnFail   *bool     `yaml:"abort_on_execution_order_fail"`
	Prefixes      []string  `yaml:"allowed_regexp_prefixes"`
	Emoji         string    `yaml:"emoji_reaction"`
	Policies      yaml.Node `yaml:"policies"`
	Habits        habits    `yaml:",inline"`
}

type autodiscover struct {
	Mode        string   `yaml:"mode"`
	IgnorePaths []string `yaml:"ignore_paths"`
}

// habits are the settings that every level has, and Stepform has no use for.
type habits struct {
	DeleteBranch bool `yaml:"delete_source_branch_on_merge"`
	RepoLocks    *struct {
		Mode string `yaml:"mode"`
	} `yaml:"repo_locks"`
	Silence []string `yaml:"silence_pr_comments"`
}

// controls are the settings that the server has for a repository, and a project may override.
type controls struct {
	Branch             string   `yaml:"branch"`
	Workflow           string   `yaml:"workflow"`
	PlanRequirements   []string `yaml:"plan_requirements"`
	ApplyRequirements  []string `yaml:"apply_requirements"`
	ImportRequirements []string `yaml:"import_requirements"`
	RepoLocking        *bool    `yaml:"repo_locking"`
	PolicyCheck        bool     `yaml:"policy_check"`
	CustomPolicyCheck  bool     `yaml:"custom_policy_check"`
	Habits             habits   `yaml:",inline"`
}

type project struct {
	Name         string `yaml:"name"`
	Dir          string `yaml:"dir"`
	Workspace    string `yaml:"workspace"`
	Version      string `yaml:"terraform_version"`
	Distribution string `yaml:"terraform_distribution"`
	Autoplan     struct {
		Enabled      *bool    `yaml:"enabled"`
		WhenModified []string `yaml:"when_modified"`
	} `yaml:"autoplan"`
	Group     int      `yaml:"execution_order_group"`
	DependsOn []string `yaml:"depends_on"`
	Controls  controls `yaml:",inline"`
}

type workflow struct {
	Plan        stage `yaml:"plan"`
	Apply       stage `yaml:"apply"`
	PolicyCheck stage `yaml:"policy_check"`
	Import      stage `yaml:"import"`
	StateRm     stage `yaml:"state_rm"`
}

// stage has nil Steps when it takes the default.
type stage struct {
	Steps []step `yaml:"steps"`
}

// step is a built-in command with its arguments, or one of run, env and multienv.
type step struct {
	kind string
	stepSettings
}

type stepSettings struct {
	ExtraArgs []string  `yaml:"extra_args"`
	Name      string    `yaml:"name"`
	Value     string    `yaml:"value"`
	Command   string    `yaml:"command"`
	Shell     string    `yaml:"shell"`
	ShellArgs words     `yaml:"shellArgs"`
	Output    yaml.Node `yaml:"output"`
}

var builtIns = []string{"init", "plan", "show", "policy_check", "apply", "import", "state_rm"}

func (s *step) UnmarshalYAML(n *yaml.Node) error {
	var body yaml.Node
	if s.kind = n.Value; n.Kind != yaml.ScalarNode {
		var only map[string]yaml.Node
		if err := n.Decode(&only); err != nil || len(only) != 1 {
			return errors.New("a step is a name or has one key: indent its settings further than that key")
		}
		for s.kind, body = range only {
			if body.Kind == yaml.AliasNode {
				body = *body.Alias
			}
		}
	}
	keys := []string{"command", "shell", "shellArgs"}
	switch {
	case slices.Contains(builtIns, s.kind):
		keys = []string{"extra_args"}
	case s.kind == "env":
		keys = append(keys, "name", "value")
	case s.kind != "run" && s.kind != "multienv":
		return fmt.Errorf("unknown step %q: use run, env, multienv, %s", s.kind, strings.Join(builtIns, ", "))
	case body.Kind == yaml.ScalarNode:
		return body.Decode(&s.Command)
	default:
		keys = append(keys, "output")
	}
	var given map[string]yaml.Node
	if body.Kind != 0 && (body.Decode(&given) != nil || body.Decode(&s.stepSettings) != nil) {
		return fmt.Errorf("the step %s takes %s, as a mapping in which extra_args is a list and the others are text", s.kind, strings.Join(keys, ", "))
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(keys, key) {
			return fmt.Errorf("unknown key %q: the step %s takes %s", key, s.kind, strings.Join(keys, ", "))
		}
	}
	switch {
	case s.kind == "env" && (s.Name == "" || s.Value != "" && s.Command != ""):
		return errors.New("the step env needs a name, and either a value or a command")
	case s.kind != "env" && len(keys) > 1 && s.Command == "":
		return fmt.Errorf("the step %s needs a command", s.kind)
	}
	return nil
}

// words is a list, or text between spaces.
type words []string

func (w *words) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		*w = strings.Fields(n.Value)
		return nil
	}
	return n.Decode((*[]string)(w))
}

func (c *atlantisImport) noteFile() {
	f, at := c.file, c.top
	c.noteIf(f.Automerge, at.In("automerge"), "automerge: Stepform applies after the merge, so use the forge's own auto-merge")
	c.noteIf(f.ParallelPlan != nil && !*f.ParallelPlan, at.In("parallel_plan"), "parallel_plan: independent stacks always run together, up to max_jobs in deployment.yaml")
	c.noteIf(f.ParallelApply != nil && !*f.ParallelApply, at.In("parallel_apply"), "parallel_apply: independent stacks always run together, so give depends_on to those that must not")
	c.noteIf(f.AbortOnFail != nil && !*f.AbortOnFail, at.In("abort_on_execution_order_fail"), "abort_on_execution_order_fail: a failed stack always stops those that apply after it")
	c.noteIf(len(f.Prefixes) > 0, at.In("allowed_regexp_prefixes"), "allowed_regexp_prefixes: comments name stacks by path, and deployment.yaml's access says who may plan which")
	c.noteIf(f.Emoji != "", at.In("emoji_reaction"), "emoji_reaction has no equivalent")
	c.noteIf(f.Policies.Kind != 0, at.In("policies"), "policies: Atlantis ignores them in a repository's file; to check them, list their directories under policies in stepform.yaml")
	c.noteHabits(at, f.Habits)
}

const ownPolicies = "Stepform checks Conftest policies itself, so list their directories under policies in stepform.yaml, or in deployment.yaml if they are mandatory"

const noLocks = "Stepform takes no locks for pull requests, and plans again after the merge"

func (c *atlantisImport) noteHabits(at yamlfile.Place, h habits) {
	c.noteIf(h.DeleteBranch, at.In("delete_source_branch_on_merge"), "delete_source_branch_on_merge: set it on the forge")
	c.noteIf(h.RepoLocks != nil, at.In("repo_locks"), "repo_locks: "+noLocks)
	c.noteIf(len(h.Silence) > 0, at.In("silence_pr_comments"), "silence_pr_comments: Stepform keeps one comment up to date, and it cannot be silenced for a stack")
}

func (c *atlantisImport) noteControls(at yamlfile.Place, s controls) {
	c.noteIf(len(s.PlanRequirements) > 0, at.In("plan_requirements"), "plan_requirements: previews do not wait for a review, and get a read-only role and no secrets instead")
	c.noteIf(len(s.ImportRequirements) > 0, at.In("import_requirements"), "import_requirements: an import block is part of an ordinary plan, with the rule's approval")
	c.noteIf(s.RepoLocking != nil, at.In("repo_locking"), "repo_locking: "+noLocks)
	c.noteIf(s.PolicyCheck, at.In("policy_check"), "policy_check: "+ownPolicies)
	c.noteIf(s.CustomPolicyCheck, at.In("custom_policy_check"), "custom_policy_check: run the tool in a script after the flow's plan")
	for _, requirement := range s.ApplyRequirements {
		c.noteIf(requirement == "mergeable" || requirement == "undiverged", at.In("apply_requirements"),
			"the requirement "+requirement+": Stepform applies only what has merged, so require it in the forge's branch protection")
	}
	c.noteHabits(at, s.Habits)
}

func (s controls) check(at yamlfile.Place) error {
	for _, requirement := range s.ApplyRequirements {
		if !slices.Contains([]string{"approved", "mergeable", "undiverged", "policies_passed"}, requirement) {
			return at.In("apply_requirements").Errorf("unknown requirement %q: use approved, mergeable or undiverged", requirement)
		}
	}
	if _, err := slashed(s.Branch); err != nil {
		return at.In("branch").Errorf("branch: %w", err)
	}
	return nil
}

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
	return cmp.Or(lo.FromPtr(s).repo.ConfigFile, AtlantisFile)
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
	if w, ok := lo.FromPtr(s).workflows[name]; ok {
		return chosen{w, name, s.top.In("workflows", name), true}, true
	}
	if name != "" && name != "default" {
		c.exclude(t, t.at.In("workflow"), "the workflow %s is not defined here, and may choose the state or the variables: pass the server's file with --server-config", name)
		return chosen{}, false
	}
	return chosen{name: "default", at: t.at}, true
}
