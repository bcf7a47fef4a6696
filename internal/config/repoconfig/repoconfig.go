// Package repoconfig reads stepform.yaml, the optional file at a repository's
// root. Anyone who can open a pull request can edit it, so it grants no power.
package repoconfig

import (
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/stack"
)

//go:generate go test -run TestSchemaIsCurrent . -args -update

// FileName is the file's path in a repository.
const FileName = stack.ConfigFile

// The engines.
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
