// Package repoconfig reads stepform.yaml, the optional file at a repository's
// root. Anyone who can open a pull request can edit it, so it grants no power.
package repoconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/hashicorp/go-version"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

//go:generate go test -run TestSchemaIsCurrent . -args -update

// FileName is the file's path in a repository.
const FileName = stack.ConfigFile

const (
	Terraform = "terraform"
	OpenTofu  = "opentofu"
)

// Placeholder stands for a stack's workspace in the settings of an Entry.
const Placeholder = "{workspace}"

// Config is a checked stepform.yaml, with its paths cleaned. The zero value
// is that of a repository without the file.
type Config struct {
	// Version is the version of this format.
	Version int `yaml:"version,omitempty" jsonschema:"enum=1"`
	Tooling `yaml:",inline"`
	// Exclude has patterns of stacks to leave alone. A plain path also covers everything below it.
	Exclude []string `yaml:"exclude,omitempty"`
	// Policies has directories of Rego, from the repository's root.
	Policies []string `yaml:"policies,omitempty"`
	// Flows has lists of steps by name, for an entry's flow or stepform run --flow.
	Flows map[string]Flow `yaml:"flows,omitempty"`
	// Stacks adds stacks and gives them settings. Every entry that fits a stack applies, in order.
	Stacks []Entry `yaml:"stacks,omitempty"`

	top yamlfile.Place
}

// Tooling chooses the program that runs a stack.
type Tooling struct {
	// Engine defaults to what the stack's files imply, or else whichever is installed.
	Engine string `yaml:"engine,omitempty" jsonschema:"enum=terraform,enum=opentofu,enum=tofu"`
	// EngineVersion is a version or a constraint, in the syntax of required_version.
	EngineVersion string `yaml:"engine_version,omitempty" jsonschema:"oneof_type=string;number"`
}

// Entry has settings for the stacks that either its match or its path names.
type Entry struct {
	// Match is a pattern of stacks, which sees path or path@workspace.
	Match string `yaml:"match,omitempty" jsonschema:"oneof_required=match"`
	// Path is one directory, which becomes a stack even if discovery would leave it out.
	Path    string `yaml:"path,omitempty" jsonschema:"oneof_required=path"`
	Tooling `yaml:",inline"`
	// Workspaces makes one stack of the directory for each name.
	Workspaces []string `yaml:"workspaces,omitempty"`
	// EngineWorkspace is the workspace that the engine selects in the stack's own backend, if not the stack's.
	EngineWorkspace string `yaml:"engine_workspace,omitempty"`
	// DependsOn has patterns of stacks that apply first, from the root or, starting with ../, from the stack.
	DependsOn []string `yaml:"depends_on,omitempty"`
	// Watch has patterns of further files that select the stack, from the root or, starting with ../, from the stack.
	Watch []string `yaml:"watch,omitempty"`
	// VarFiles are passed as -var-file. They are relative to the stack or, starting with /, to the root.
	VarFiles []string `yaml:"var_files,omitempty"`
	// BackendFiles are passed as -backend-config. They are relative to the stack or, starting with /, to the root.
	BackendFiles []string `yaml:"backend_files,omitempty"`
	// BackendConfig has single settings that complete the backend block.
	BackendConfig map[string]string `yaml:"backend_config,omitempty"`
	// Variables has literal values of input variables. The operator's rule wins over them.
	Variables map[string]string `yaml:"variables,omitempty"`
	// Env has literal environment variables for the engine and scripts. The operator's rule wins over them.
	Env map[string]string `yaml:"env,omitempty"`
	// Inputs gives variables, by name, the outputs of other stacks, which then apply first.
	Inputs map[string]Input `yaml:"inputs,omitempty"`
	// Flow names one of flows, or is plain for the default.
	Flow string `yaml:"flow,omitempty"`
	// WaitFor has conditions that must all hold before the stack plans.
	WaitFor []Condition `yaml:"wait_for,omitempty"`
}

// Parse reads and checks the file. Its errors start with name and a line.
func Parse(name string, data []byte) (*Config, error) {
	c := new(Config)
	var err error
	if c.top, err = yamlfile.Decode(name, data, c); err != nil {
		return nil, err
	}
	if err := c.located(c.check()); err != nil {
		return nil, err
	}
	return c, nil
}

// Errorf returns an error at the line of a path such as {"stacks", 2, "match"}.
// The Config must have come from Parse.
func (c *Config) Errorf(at []any, format string, args ...any) error {
	return c.top.In(at...).Errorf(format, args...)
}

func (c *Config) check() error {
	if c.Version != 0 && c.Version != 1 {
		return under(fmt.Errorf("version %d is not supported: this Stepform reads version 1", c.Version), "version")
	}
	return cmp.Or(c.Tooling.check(),
		cleanList("exclude", c.Exclude, rootPattern), cleanList("policies", c.Policies, rootPath),
		eachKey("flows", c.Flows, c.checkFlow), eachItem("stacks", c.Stacks, c.checkEntry))
}

// eachKey returns the first fault among the keys of the mapping at key.
func eachKey[V any](key string, mapping map[string]V, check func(name string) error) error {
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		if err := check(name); err != nil {
			return under(err, key, name)
		}
	}
	return nil
}

// eachItem returns the first fault among the items of the list at key.
func eachItem[T any](key string, list []T, check func(*T) error) error {
	for i := range list {
		if err := check(&list[i]); err != nil {
			return under(err, key, i)
		}
	}
	return nil
}

// cleanList checks each item, and puts it in its usual form.
func cleanList(key string, list []string, clean func(string) (string, error)) error {
	return eachItem(key, list, func(item *string) (err error) {
		if strings.TrimSpace(*item) == "" {
			return fmt.Errorf("%s: an item is empty", key)
		}
		*item, err = clean(*item)
		return named(key, err)
	})
}

// named starts the message of err, which may be nil, with a key.
func named(key string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func (c *Config) checkEntry(e *Entry) error {
	e.Flow = strings.TrimSpace(e.Flow)
	return cmp.Or(e.checkTarget(), e.checkWorkspaces(), e.check(),
		eachKey("backend_config", e.BackendConfig, checkBackendSetting),
		under(c.checkFlowName(e.Flow), "flow"),
		eachKey("variables", e.Variables, checkVariable), eachKey("env", e.Env, CheckEnv),
		eachKey("inputs", e.Inputs, e.checkInput), e.checkConditions(),
		cleanList("workspaces", e.Workspaces, workspaces()),
		cleanList("depends_on", e.DependsOn, pattern), cleanList("watch", e.Watch, pattern),
		cleanList("var_files", e.VarFiles, stackPath), cleanList("backend_files", e.BackendFiles, stackPath))
}

func (e *Entry) checkTarget() (err error) {
	switch {
	case (e.Match == "") == (e.Path == ""):
		return errors.New(`an entry needs either "match", a pattern of stacks, or "path", one directory`)
	case e.Match != "":
		e.Match, err = rootPattern(e.Match)
		return under(named("match", err), "match")
	case strings.Contains(e.Path, "*"):
		return under(fmt.Errorf(`path names one directory: use "match" for the pattern %q`, e.Path), "path")
	}
	e.Path, err = rootPath(e.Path)
	return under(named("path", err), "path")
}

func (e *Entry) checkWorkspaces() (err error) {
	if e.Workspaces != nil && len(e.Workspaces) == 0 {
		return under(errors.New("workspaces is empty: name at least one, or use exclude"), "workspaces")
	}
	if e.EngineWorkspace = strings.TrimSpace(e.EngineWorkspace); e.EngineWorkspace != "" {
		_, err = workspaces()(inDefault(e.EngineWorkspace))
	}
	return under(named("engine_workspace", err), "engine_workspace")
}

func inDefault(text string) string {
	return strings.ReplaceAll(text, Placeholder, stack.DefaultWorkspace)
}

func checkBackendSetting(key string) error {
	if key == "" || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return fmt.Errorf("%q is not the name of a backend setting", key)
	}
	return nil
}

func (t *Tooling) check() error {
	switch name := strings.ToLower(strings.TrimSpace(t.Engine)); name {
	case "", Terraform, OpenTofu:
		t.Engine = name
	case "tofu":
		t.Engine = OpenTofu
	default:
		advice := text.DidYouMean(name, []string{Terraform, OpenTofu}, "use terraform or opentofu")
		return under(fmt.Errorf("unknown engine %q: %s", t.Engine, advice), "engine")
	}
	t.EngineVersion = strings.TrimPrefix(strings.TrimSpace(t.EngineVersion), "v")
	if t.EngineVersion != "" {
		if _, err := version.NewConstraint(t.EngineVersion); err != nil {
			return under(fmt.Errorf(`%q is not a version such as 1.9.8, nor a constraint such as "~> 1.9"`, t.EngineVersion), "engine_version")
		}
	}
	return nil
}

func workspaces() func(string) (string, error) {
	seen := map[string]bool{}
	return func(name string) (string, error) {
		name = strings.TrimSpace(name)
		if name != url.QueryEscape(name) || strings.Trim(name, ".") == "" || name[0] == '-' {
			return "", fmt.Errorf("%q is not a workspace's name: use letters, digits, - and _", name)
		}
		if seen[name] {
			return "", fmt.Errorf("%q is listed twice", name)
		}
		seen[name] = true
		return name, nil
	}
}

func pattern(text string) (string, error) {
	clean := stack.CleanName(text)
	if strings.HasPrefix(clean, "!") {
		return "", fmt.Errorf("%q: a pattern cannot be negated", text)
	}
	if !doublestar.ValidatePattern(clean) {
		return "", fmt.Errorf("%q is not a valid pattern: a bracket or brace is not closed", text)
	}
	return clean, nil
}

func rootPattern(text string) (string, error) {
	if _, err := rootPath(text); err != nil {
		return "", err
	}
	return pattern(text)
}

func rootPath(text string) (string, error) {
	clean := stack.CleanPath(text)
	if strings.HasPrefix(clean+"/", "../") {
		return "", fmt.Errorf("%q is outside the repository", text)
	}
	return clean, nil
}

// stackPath keeps the leading slash that makes a path relative to the root.
func stackPath(text string) (string, error) {
	if !strings.HasPrefix(stack.Slashes(text), "/") {
		return stack.CleanPath(text), nil
	}
	clean, err := rootPath(text)
	return "/" + clean, err
}

// The defaults and limits of a condition.
const (
	defaultWait         = time.Hour
	defaultInterval     = 30 * time.Second
	defaultProbeTimeout = time.Minute
	maxInterval         = time.Hour
	maxWait             = 30 * 24 * time.Hour
	maxConditions       = 10
)

func checkVariable(name string) error {
	if !isIdentifier(name) {
		return fmt.Errorf("%q is not a variable's name, such as cluster_name", name)
	}
	return nil
}

// CheckEnv says why an entry's env cannot have this name.
func CheckEnv(name string) error {
	switch why := flow.Reserved(name); {
	case !flow.IsEnvName(name):
		return fmt.Errorf("%q is not an environment variable's name", name)
	case strings.HasPrefix(name, "TF_VAR_"):
		return fmt.Errorf("%s is reserved: put it under variables, without TF_VAR_", name)
	case name == "PATH":
		return errors.New("PATH is reserved: a script can extend it through $STEPFORM_ENV")
	case why != "":
		return fmt.Errorf("%s is reserved: %s", name, why)
	}
	return nil
}

func (e *Entry) checkInput(name string) error {
	input := e.Inputs[name]
	input.Stack, input.Output = stack.CleanName(input.Stack), cmp.Or(strings.TrimSpace(input.Output), name)
	e.Inputs[name] = input
	switch _, twice := e.Variables[name]; {
	case !isIdentifier(name):
		return checkVariable(name)
	case input.Stack == "":
		return errors.New("an input needs the stack that has the output, as in {stack: network, output: vpc_id}")
	case strings.Contains(input.Stack, "*"):
		return under(fmt.Errorf("an input comes from one stack, and %q is a pattern", input.Stack), "stack")
	case !isIdentifier(input.Output):
		return under(fmt.Errorf("%q is not an output's name: an input takes a whole output", input.Output), "output")
	case twice:
		return fmt.Errorf("%s is both an input and one of variables: keep one", name)
	}
	return nil
}

func (e *Entry) checkConditions() error {
	if len(e.WaitFor) > maxConditions {
		return under(fmt.Errorf("wait_for has more conditions than the limit of %d", maxConditions), "wait_for")
	}
	return eachItem("wait_for", e.WaitFor, func(c *Condition) error {
		_, err := c.Compile(inDefault)
		return err
	})
}

// Compile checks a condition and fills in its defaults. Names go through expand first.
func (c Condition) Compile(expand func(string) string) (flow.Condition, error) {
	compiled := flow.Condition{Timeout: cmp.Or(c.Timeout, defaultWait), Interval: cmp.Or(c.Interval, defaultInterval)}
	name := func(text string) string { return expand(strings.TrimSpace(text)) }
	var err error
	switch {
	case lo.Count([]bool{c.Signal != "", c.Probe != nil, c.ECSService != nil}, true) != 1:
		err = errors.New("a condition is exactly one of signal, probe and ecs_service: start each with its own dash")
	case c.Probe != nil:
		probe, invalid := Command(*c.Probe).compile()
		probe.Timeout = cmp.Or(probe.Timeout, defaultProbeTimeout)
		if probe.ContinueOnError {
			invalid = under(errors.New("a probe cannot continue on error, since its failure is its answer"), "continue_on_error")
		}
		compiled.Probe, err = &probe, under(invalid, "probe")
	case c.ECSService != nil:
		service := flow.ECSService{Cluster: name(c.ECSService.Cluster), Service: name(c.ECSService.Service), Region: name(c.ECSService.Region)}
		if service.Cluster == "" || service.Service == "" {
			err = errors.New("ecs_service needs both cluster and service")
		}
		compiled.ECSService, err = &service, under(cmp.Or(err, checkLabel(service.Service)), "ecs_service")
	case c.Interval != 0:
		err = under(errors.New("a signal is not polled, so it takes no interval"), "interval")
	default:
		compiled.Signal = name(c.Signal)
		err = under(flow.CheckSignal(compiled.Signal), "signal")
	}
	return compiled, cmp.Or(err, within("timeout", c.Timeout, maxWait), within("interval", c.Interval, maxInterval))
}
