// Package flow is what a repository adds to a stack's way through the state
// machine: scripts, further gates and plans, and conditions to wait for. A
// flow is data: it compiles to rounds, and the handlers loop through those.
package flow

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
)

// Flow is a compiled flow.
type Flow struct {
	Name string `json:"name"`
	// Rounds has at least one. Only the last may lack an apply.
	Rounds []Round `json:"rounds"`
}

// Round is one saved plan, its gates and its apply.
type Round struct {
	Destroy bool     `json:"destroy,omitempty"`
	Targets []string `json:"targets,omitempty"`
	Plan    Hooks    `json:"plan,omitzero"`
	// Gates come after the operator's.
	Gates []Gate `json:"gates,omitempty"`
	// Apply is nil when the flow ends with the plan.
	Apply *Hooks `json:"apply,omitempty"`
}

// Verifies reports whether a script after the round's apply must pass.
func (r Round) Verifies() bool { return r.Verifications() > 0 }

// Verifications counts such scripts.
func (r Round) Verifications() int {
	return lo.CountBy(lo.FromPtr(r.Apply).After, func(s Script) bool { return !s.ContinueOnError })
}

// Hooks are the scripts of one job, in order.
type Hooks struct {
	BeforeInit []Script `json:"before_init,omitempty"`
	Before     []Script `json:"before,omitempty"`
	After      []Script `json:"after,omitempty"`
	OnFailure  []Script `json:"on_failure,omitempty"`
}

// Gate is an approval that the repository asks for.
type Gate struct {
	Name string `json:"name,omitempty"`
	// Teams is empty for any approver, and a zero Timeout is the operator's.
	Teams   []string      `json:"teams,omitempty"`
	Count   int           `json:"count,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// Check runs on the saved plan, in a plan job of its own, between the gate
	// before and this one. A round's first gate has none.
	Check *Hooks `json:"check,omitempty"`
}

// Script is shell text.
type Script struct {
	Name string `json:"name,omitempty"`
	Run  string `json:"run"`
	// Shell is the program and options that get the script's file. Empty means DefaultShell.
	Shell string            `json:"shell,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	// Timeout is DefaultScriptTimeout when zero.
	Timeout time.Duration `json:"timeout,omitempty"`
	// ContinueOnError turns a failure into a note.
	ContinueOnError bool `json:"continue_on_error,omitempty"`
	// OnFailure runs when this script fails, before the job's own.
	OnFailure []Script `json:"on_failure,omitempty"`
}

// DefaultShell stops at the first command that fails.
const DefaultShell = "sh -e"

// The time that a script may take.
const (
	DefaultScriptTimeout = 10 * time.Minute
	MaxScriptTimeout     = 8 * time.Hour
)

// Scripts lists the job's scripts.
func (h Hooks) Scripts() []Script {
	all := slices.Concat(h.BeforeInit, h.Before, h.After, h.OnFailure)
	for _, script := range all {
		all = append(all, script.OnFailure...)
	}
	return all
}

// Scripts lists the scripts of all the flow's jobs.
func (f Flow) Scripts() (all []Script) {
	for _, round := range f.Rounds {
		all = append(all, round.Plan.Scripts()...)
		for _, gate := range round.Gates {
			if gate.Check != nil {
				all = append(all, gate.Check.Scripts()...)
			}
		}
		if round.Apply != nil {
			all = append(all, round.Apply.Scripts()...)
		}
	}
	return all
}

// Condition is something that a stack waits for before it plans. Exactly one
// of Signal, Probe and ECSService is set.
type Condition struct {
	Signal     string      `json:"signal,omitempty"`
	Probe      *Script     `json:"probe,omitempty"`
	ECSService *ECSService `json:"ecs_service,omitempty"`
	// Timeout counts from when the stack's upstreams have settled, and Interval
	// is the first pause between two tries. Neither is zero.
	Timeout  time.Duration `json:"timeout"`
	Interval time.Duration `json:"interval"`
}

// ECSService must be active. In its fields, $NAME stands for an input's value.
type ECSService struct {
	Cluster string `json:"cluster"`
	Service string `json:"service"`
	Region  string `json:"region,omitempty"`
}

// String says what is waited for, as the end of "waits for ...".
func (c Condition) String() string {
	switch {
	case c.Probe != nil:
		return "the probe " + c.Probe.Name
	case c.ECSService != nil:
		return "the ECS service " + c.ECSService.Service
	}
	return "the signal " + c.Signal
}

// Signals names the signals among some conditions.
func Signals(conditions []Condition) (names []string) {
	for _, c := range conditions {
		if c.Signal != "" {
			names = append(names, c.Signal)
		}
	}
	return names
}

// Input gives a stack's variable the value of an upstream's output.
type Input struct {
	Variable string `json:"variable"`
	Stack    string `json:"stack"`
	Output   string `json:"output"`
}

// CheckSignal says what is wrong with a signal's name.
func CheckSignal(name string) error {
	if name == "" || len(name) > 100 || !strings.Contains(alphanumeric, name[:1]) || strings.Trim(name, alphanumeric+"_./:@-") != "" {
		return fmt.Errorf("%q is not a signal's name: use up to 100 letters, digits and _ . / : @ -, starting with a letter or digit", name)
	}
	return nil
}

const byRunner = "the runner controls it"

// Controlled says why nobody, not even the operator, may give the engine this
// environment variable. It returns "" for any other.
func Controlled(name string) string {
	switch {
	case among(name, `AWS_ACCESS_KEY* AWS_SECRET_*KEY AWS_SE*_TOKEN AWS_PROFILE AWS_DEFAULT_PROFILE AWS_CONFIG_FILE
		AWS_SHARED_CREDENTIALS_FILE AWS_CONTAINER_* AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN`):
		return "jobs get AWS credentials from plan_role, apply_role and profiles, in deployment.yaml"
	case among(name, `STEPFORM_* HOME PWD TF_CLI_ARGS* TF_PLUGIN_CACHE_* TF_WORKSPACE TF_INPUT TF_IN_AUTOMATION
		TF_DATA_DIR TF_LOG TF_LOG_* TF_REATTACH_PROVIDERS TF_APPEND_USER_AGENT TF_DISABLE_PLUGIN_TLS TF_SKIP_PROVIDER_VERIFY`):
		return byRunner
	}
	return ""
}

// Reserved is Controlled for a repository, which may set still less.
func Reserved(name string) string {
	if among(name, "AWS_EC2_METADATA_* GIT_CEILING_DIRECTORIES TF_CLI_*") {
		return byRunner
	}
	return Controlled(name)
}

func among(name, patterns string) bool {
	for pattern := range strings.FieldsSeq(patterns) {
		if ok, _ := path.Match(pattern, name); ok {
			return true
		}
	}
	return false
}

// IsEnvName reports whether a shell can read a variable of this name.
func IsEnvName(name string) bool {
	return name != "" && (name[0] < '0' || name[0] > '9') && strings.Trim(name, alphanumeric+"_") == ""
}

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

// BeforeInit returns the scripts that may write a stack's backend. The flow may be nil.
func (f *Flow) BeforeInit() []Script {
	if f == nil || len(f.Rounds) == 0 {
		return nil
	}
	return f.Rounds[0].Plan.BeforeInit
}
