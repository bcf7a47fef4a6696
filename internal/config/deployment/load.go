package deployment

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
)

// Load reads and checks the file at path.
func Load(path string) (*Config, error) {
	data, err := bounded.ReadFile(path, yamlfile.MaxSize)
	if err != nil {
		return nil, fmt.Errorf("reading the deployment's configuration: %w", err)
	}
	return Parse(path, data)
}

// Parse checks data and reports every fault, each with its line. Relative
// paths resolve against the directory of name.
func Parse(name string, data []byte) (*Config, error) {
	c := &Config{Name: DefaultName, MaxJobs: DefaultMaxJobs}
	f, err := yamlfile.Decode(name, data, c)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, fmt.Errorf("locating %s: %w", name, err)
	}
	top := section{at: f, faults: new([]error)}
	checker{Config: c, dir: dir}.checkAll(top)
	c.check(top)
	if err := errors.Join(*top.faults...); err != nil {
		return nil, err
	}
	return c, nil
}

// Repository finds a repository by name.
func (c *Config) Repository(name string) (Repository, bool) {
	for _, r := range c.Repositories {
		if r.Name == name {
			return r, true
		}
	}
	return Repository{}, false
}

// RuleFor returns the first rule that matches a stack. A stack with no rule is blocked.
func (c *Config) RuleFor(repository, stackName string) (Rule, bool) {
	for _, r := range c.Rules {
		if cmp.Or(r.Repository, repository) == repository && stack.Match(r.Match, stackName) {
			return r, true
		}
	}
	return Rule{}, false
}

// Secrets lists every secret that the file names, sorted.
func (c *Config) Secrets() []Secret {
	all := slices.Concat(c.RuleSecrets(), c.SendingSecrets(), c.ButtonSecrets(), c.SignIn.Secrets())
	for _, r := range c.Repositories {
		all = append(all, r.Secrets()...)
	}
	return distinct(all)
}

// RuleSecrets lists the secrets that jobs get as variables, sorted.
func (c *Config) RuleSecrets() []Secret {
	var all []Secret
	for _, r := range c.Rules {
		all = slices.Concat(all, secretsOf(r.Variables), secretsOf(r.Env))
	}
	return distinct(all)
}

// VariableSecrets lists the secrets that a repository's rules give among their Valued, sorted.
func (c *Config) VariableSecrets(repository string) []Secret {
	var all []Secret
	for _, r := range c.Rules {
		if cmp.Or(r.Repository, repository) == repository {
			all = append(all, secretsOf(r.Valued())...)
		}
	}
	return distinct(all)
}

// Valued has the settings whose every value counts: the rule's variables, and the
// key of OpenTofu's encryption. Another secret in env is a credential, which rotates freely.
func (r Rule) Valued() map[string]Variable {
	encryption, ok := r.Env[job.Encryption]
	if !ok {
		return r.Variables
	}
	all := map[string]Variable{job.Encryption: encryption}
	maps.Copy(all, r.Variables)
	return all
}

func secretsOf(variables map[string]Variable) (all []Secret) {
	for _, v := range variables {
		if all = append(all, v.Secret); v.Preview != nil {
			all = append(all, v.Preview.Secret)
		}
	}
	return all
}

// PlanRoles lists the plan roles of every rule and profile, sorted.
func (c *Config) PlanRoles() []string {
	return c.roles(func(r Roles) string { return r.PlanRole })
}

// ApplyRoles lists the apply roles of every rule and profile, sorted.
func (c *Config) ApplyRoles() []string {
	return c.roles(func(r Roles) string { return r.ApplyRole })
}

// RoleARNs lists every role that a job may be given, sorted.
func (c *Config) RoleARNs() []string {
	return distinct(append(c.PlanRoles(), c.ApplyRoles()...))
}

func (c *Config) roles(pick func(Roles) string) []string {
	var all []string
	for _, r := range c.Rules {
		all = append(all, pick(r.Roles))
		for _, profile := range r.Profiles {
			all = append(all, pick(profile))
		}
	}
	return distinct(all)
}

// distinct sorts, and drops repeats and the empty string.
func distinct[S ~string](all []S) []S {
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(s S) bool { return s == "" })
}

// resolve makes a path of the file absolute.
func (c checker) resolve(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(c.dir, path)
}
