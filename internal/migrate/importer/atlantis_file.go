package importer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/config/yamlfile"
)

// AtlantisFile is the usual name of a repository's file.
const AtlantisFile = "atlantis.yaml"

// MaxAtlantisSize bounds, in bytes, a repository's file and the server's.
const MaxAtlantisSize = 8 << 20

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

// UnmarshalYAML reads each of a step's shapes.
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

// UnmarshalYAML reads both.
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
