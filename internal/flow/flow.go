// Package flow is what a repository adds to a stack's way through the state
// machine: scripts, further gates and plans, and conditions to wait for. A
// flow is data: it compiles to rounds, and the handlers loop through those.
package flow

import (
	"fmt"
	"slices"
	"strings"
	"time"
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
func (r Round) Verifies() bool {
	return r.Apply != nil && slices.ContainsFunc(r.Apply.After, func(s Script) bool { return !s.ContinueOnError })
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
