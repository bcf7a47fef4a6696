// Package deployment reads deployment.yaml, the operator's file. Everything
// that grants power is in it, and nothing in a repository can loosen it.
package deployment

import "time"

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

	Notices `yaml:",inline"`
	SignIn  `yaml:",inline"`
	AWS     `yaml:",inline"`

	Policies   `yaml:",inline"`
	Federation `yaml:",inline"`
	Modules    `yaml:",inline"`

	// RetentionDays is how long after a run's end its plans and logs are kept.
	// It defaults to aws.run_days.
	RetentionDays int `yaml:"retention_days" json:"retention_days,omitempty"`
}

// Person ties one human's identities together.
type Person struct {
	Email  string `yaml:"email" json:"email"`
	GitHub string `yaml:"github" json:"github,omitempty"`
	Slack  string `yaml:"slack" json:"slack,omitempty"`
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
