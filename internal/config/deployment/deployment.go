// Package deployment reads deployment.yaml, the operator's file. Everything
// that grants power is in it, and nothing in a repository can loosen it.
package deployment

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
)

//go:generate go test -run TestSchemaIsCurrent . -args -update

// Defaults for what the file leaves out.
const (
	DefaultName            = "stepform"
	DefaultMaxJobs         = 10
	DefaultApprovalTimeout = 24 * time.Hour
)

// Config is a checked deployment.yaml, with its defaults filled in.
type Config struct {
	Version int `yaml:"version" json:"version"`
	// Name prefixes the deployment's resources on AWS.
	Name    string `yaml:"name" json:"name,omitempty"`
	URL     string `yaml:"url" json:"url,omitempty"`
	MaxJobs int    `yaml:"max_jobs" json:"max_jobs,omitempty"`
	// EngineMirror is the base URL of a mirror of the engines' releases.
	EngineMirror string       `yaml:"engine_mirror" json:"engine_mirror,omitempty"`
	Repositories []Repository `yaml:"repositories" json:"repositories,omitempty"`
	People       []Person     `yaml:"people" json:"people,omitempty"`
	// Admins are emails of people, or patterns of IAM ARNs.
	Admins []string `yaml:"admins" json:"admins,omitempty"`
	Rules  []Rule   `yaml:"rules" json:"rules,omitempty"`

	// Access gives teams their roles. Without it, everyone in People is an approver.
	Access []Grant `yaml:"access" json:"access,omitempty"`

	Notices  `yaml:",inline"`
	Provider *IdentityProvider `yaml:"sign_in" json:"sign_in,omitempty"`
	AWS      `yaml:",inline"`

	Policies `yaml:",inline"`
	Issuer   Issuer `yaml:"issuer" json:"issuer,omitzero"`
	// Registry is searched in order, and the first entry that fits a name rules it.
	Registry []Module `yaml:"registry" json:"registry,omitempty"`

	// RetentionDays is how long after a run's end its plans and logs are kept.
	// It defaults to aws.run_days.
	RetentionDays int `yaml:"retention_days" json:"retention_days,omitempty"`
}

// Person ties one human's identities together.
type Person struct {
	Email  string `yaml:"email" json:"email"`
	GitHub string `yaml:"github" json:"github,omitempty"`
	Slack  string `yaml:"slack" json:"slack,omitempty"`
	// CommitEmails are the other addresses with which this person commits. They only keep them from approving.
	CommitEmails []string `yaml:"commit_emails" json:"commit_emails,omitempty"`
	// IAM has patterns of the ARNs that sts:GetCallerIdentity gives for this person.
	IAM   []string `yaml:"iam" json:"iam,omitempty"`
	Teams []string `yaml:"teams" json:"teams,omitempty"`
}

// Rule says who approves the stacks that it matches, and what their jobs get.
type Rule struct {
	Repository string   `yaml:"repository" json:"repository,omitempty"`
	Match      string   `yaml:"match" json:"match"`
	Approval   Approval `yaml:"approval" json:"approval,omitzero"`
	// AskOnDestroy sends a plan that destroys anything to a person, whatever Approval says.
	AskOnDestroy bool `yaml:"ask_on_destroy" json:"ask_on_destroy,omitempty"`
	RuleNotices  `yaml:",inline"`
	// Waivers replaces the file's. An empty list makes denials final.
	Waivers    []string `yaml:"waivers" json:"waivers,omitzero"`
	Drift      Drift    `yaml:"drift" json:"drift,omitzero"`
	RuleClouds `yaml:",inline"`
	Roles      `yaml:",inline"`
	Region     string `yaml:"region" json:"region,omitempty"`
	// Profiles are AWS profiles whose role depends on the kind of job.
	Profiles  map[string]Roles    `yaml:"profiles" json:"profiles,omitempty"`
	Variables map[string]Variable `yaml:"variables" json:"variables,omitempty"`
	Env       map[string]Variable `yaml:"env" json:"env,omitempty"`
}

// Roles are the IAM roles for reading and for writing.
type Roles struct {
	PlanRole  string `yaml:"plan_role" json:"plan_role,omitempty"`
	ApplyRole string `yaml:"apply_role" json:"apply_role,omitempty"`
}

// Setting is a plain value or the name of a secret.
type Setting struct {
	Value  string `yaml:"value" json:"value,omitempty"`
	Secret Secret `yaml:"secret" json:"secret,omitempty"`
}

// Variable is a Terraform or environment variable. Previews run unreviewed
// code, so they get Preview, and nothing when it is absent.
type Variable struct {
	Setting `yaml:",inline"`
	Preview *Setting `yaml:"preview" json:"preview,omitempty"`
}

// For returns the setting that a preview or another run gets, or nil if it is withheld.
func (v Variable) For(preview bool) *Setting {
	if preview {
		return v.Preview
	}
	return &v.Setting
}

// Secret names a secret, as env:NAME, file:PATH, secretsmanager:ID or ssm:NAME.
type Secret string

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
	top := section{at: f, dir: dir, faults: new([]error)}
	checkAll(c, top)
	if err := errors.Join(*top.faults...); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) Repository(name string) (Repository, bool) {
	return lo.Find(c.Repositories, func(r Repository) bool { return r.Name == name })
}

// RuleFor returns the first rule that matches a stack. A stack with no rule is blocked.
func (c *Config) RuleFor(repository, stackName string) (Rule, bool) {
	return lo.Find(c.Rules, func(r Rule) bool {
		return cmp.Or(r.Repository, repository) == repository && stack.Match(r.Match, stackName)
	})
}

// Secrets lists every secret that the file names, sorted. Some function reads each.
func (c *Config) Secrets() []Secret { return distinct(lo.Flatten(lo.Values(c.FunctionSecrets()))) }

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
	return lo.Assign(map[string]Variable{job.Encryption: encryption}, r.Variables)
}

func secretsOf(variables map[string]Variable) (all []Secret) {
	for _, v := range variables {
		if all = append(all, v.Secret); v.Preview != nil {
			all = append(all, v.Preview.Secret)
		}
	}
	return all
}

// ApplyRoles lists the apply roles of every rule and profile, sorted.
func (c *Config) ApplyRoles() []string {
	return distinct(lo.Map(c.roles(), func(r Roles, _ int) string { return r.ApplyRole }))
}

// RoleARNs lists every role that a job may be given, sorted.
func (c *Config) RoleARNs() []string {
	return distinct(lo.FlatMap(c.roles(), func(r Roles, _ int) []string { return []string{r.PlanRole, r.ApplyRole} }))
}

func (c *Config) roles() []Roles {
	return lo.FlatMap(c.Rules, func(r Rule, _ int) []Roles { return append(lo.Values(r.Profiles), r.Roles) })
}

// distinct sorts, and drops repeats and the empty string.
func distinct[S ~string](all []S) []S {
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(s S) bool { return s == "" })
}

// resolve makes a path of the file absolute.
func (s section) resolve(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(s.dir, path)
}

const (
	// DefaultRetentionDays also holds for local runs.
	DefaultRetentionDays = 400
	mostRetentionDays    = 36500
)

// Retention is how long plans and logs outlive their run. c may be nil.
func (c *Config) Retention() time.Duration {
	days := DefaultRetentionDays
	if c != nil {
		days = cmp.Or(c.RetentionDays, c.Cloud.RunDays, days)
	}
	return time.Duration(min(days, mostRetentionDays)) * 24 * time.Hour
}
