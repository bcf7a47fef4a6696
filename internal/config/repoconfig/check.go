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

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// list is a key whose items are each checked and cleaned by one function.
type list struct {
	key   string
	items []string
	clean func(string) (string, error)
}

func (c *Config) check() error {
	if c.Version != 0 && c.Version != 1 {
		return c.Errorf([]any{"version"}, "version %d is not supported: this Stepform reads version 1", c.Version)
	}
	if err := c.checkTooling(nil, &c.Tooling); err != nil {
		return err
	}
	if err := c.checkLists(nil, list{"exclude", c.Exclude, rootPattern}, list{"policies", c.Policies, rootPath}); err != nil {
		return err
	}
	if err := c.checkFlows(); err != nil {
		return err
	}
	for i := range c.Stacks {
		if err := c.checkEntry([]any{"stacks", i}, &c.Stacks[i]); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) checkEntry(at []any, e *Entry) (err error) {
	switch {
	case (e.Match == "") == (e.Path == ""):
		return c.Errorf(at, `an entry needs either "match", a pattern of stacks, or "path", one directory`)
	case e.Match != "":
		if e.Match, err = rootPattern(e.Match); err != nil {
			return c.Errorf(append(at, "match"), "match: %w", err)
		}
	case strings.Contains(e.Path, "*"):
		return c.Errorf(append(at, "path"), `path names one directory: use "match" for the pattern %q`, e.Path)
	default:
		if e.Path, err = rootPath(e.Path); err != nil {
			return c.Errorf(append(at, "path"), "path: %w", err)
		}
	}
	if e.Workspaces != nil && len(e.Workspaces) == 0 {
		return c.Errorf(append(at, "workspaces"), "workspaces is empty: name at least one, or use exclude")
	}
	if e.EngineWorkspace = strings.TrimSpace(e.EngineWorkspace); e.EngineWorkspace != "" {
		if _, err := workspaces()(strings.ReplaceAll(e.EngineWorkspace, Placeholder, "default")); err != nil {
			return c.Errorf(append(at, "engine_workspace"), "engine_workspace: %w", err)
		}
	}
	if err := c.checkTooling(at, &e.Tooling); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(e.BackendConfig)) {
		if key == "" || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
			return c.Errorf(append(at, "backend_config", key), "%q is not the name of a backend setting", key)
		}
	}
	if err := c.located(at, c.checkStaging(e)); err != nil {
		return err
	}
	return c.checkLists(at,
		list{"workspaces", e.Workspaces, workspaces()},
		list{"depends_on", e.DependsOn, pattern}, list{"watch", e.Watch, pattern},
		list{"var_files", e.VarFiles, stackPath}, list{"backend_files", e.BackendFiles, stackPath})
}

func (c *Config) checkLists(at []any, lists ...list) error {
	for _, l := range lists {
		for i, item := range l.items {
			err := errors.New("an item is empty")
			if strings.TrimSpace(item) != "" {
				l.items[i], err = l.clean(item)
			}
			if err != nil {
				return c.Errorf(append(at, l.key, i), "%s: %w", l.key, err)
			}
		}
	}
	return nil
}

func (c *Config) checkTooling(at []any, t *Tooling) error {
	switch name := strings.ToLower(strings.TrimSpace(t.Engine)); name {
	case "", Terraform, OpenTofu:
		t.Engine = name
	case "tofu":
		t.Engine = OpenTofu
	default:
		advice := text.DidYouMean(name, []string{Terraform, OpenTofu}, "use terraform or opentofu")
		return c.Errorf(append(at, "engine"), "unknown engine %q: %s", t.Engine, advice)
	}
	t.EngineVersion = strings.TrimPrefix(strings.TrimSpace(t.EngineVersion), "v")
	if t.EngineVersion != "" {
		if _, err := version.NewConstraint(t.EngineVersion); err != nil {
			return c.Errorf(append(at, "engine_version"), `%q is not a version such as 1.9.8, nor a constraint such as "~> 1.9"`, t.EngineVersion)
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

// checkStaging checks an entry's flow, values, inputs and conditions.
func (c *Config) checkStaging(e *Entry) error {
	e.Flow = strings.TrimSpace(e.Flow)
	if err := c.checkFlowName(e.Flow); err != nil {
		return under(err, "flow")
	}
	for _, name := range slices.Sorted(maps.Keys(e.Variables)) {
		if err := checkVariable(name); err != nil {
			return under(err, "variables", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		if err := CheckEnv(name); err != nil {
			return under(err, "env", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Inputs)) {
		input := e.Inputs[name]
		input.Stack, input.Output = stack.CleanName(input.Stack), cmp.Or(strings.TrimSpace(input.Output), name)
		if err := cmp.Or(checkVariable(name), input.check()); err != nil {
			return under(err, "inputs", name)
		}
		if _, twice := e.Variables[name]; twice {
			return under(fmt.Errorf("%s is both an input and one of variables: keep one", name), "inputs", name)
		}
		e.Inputs[name] = input
	}
	if len(e.WaitFor) > maxConditions {
		return under(fmt.Errorf("wait_for has more conditions than the limit of %d", maxConditions), "wait_for")
	}
	for i, condition := range e.WaitFor {
		if _, err := condition.Compile(func(text string) string { return strings.ReplaceAll(text, Placeholder, "default") }); err != nil {
			return under(err, "wait_for", i)
		}
	}
	return nil
}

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

func (i Input) check() error {
	switch {
	case i.Stack == "":
		return errors.New("an input needs the stack that has the output, as in {stack: network, output: vpc_id}")
	case strings.Contains(i.Stack, "*"):
		return under(fmt.Errorf("an input comes from one stack, and %q is a pattern", i.Stack), "stack")
	case !isIdentifier(i.Output):
		return under(fmt.Errorf("%q is not an output's name: an input takes a whole output", i.Output), "output")
	}
	return nil
}

// Compile checks a condition and fills in its defaults. Names go through expand first.
func (c Condition) Compile(expand func(string) string) (flow.Condition, error) {
	compiled := flow.Condition{Timeout: cmp.Or(c.Timeout, defaultWait), Interval: cmp.Or(c.Interval, defaultInterval)}
	name := func(text string) string { return expand(strings.TrimSpace(text)) }
	var err error
	switch {
	case howMany(c.Signal != "", c.Probe != nil, c.ECSService != nil) != 1:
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
