package job

import (
	"encoding/json"

	"github.com/stepform/stepform/internal/flow"
)

// Scripted is the part of Work that flows, conditions and inputs decide.
type Scripted struct {
	// Flow is the flow's name, and Hooks are this job's scripts.
	Flow  string     `json:"flow,omitempty"`
	Hooks flow.Hooks `json:"hooks,omitzero"`
	// Check makes a plan job restore the saved plan with Work.Digest, run Hooks on it, and plan nothing.
	Check bool `json:"check,omitempty"`
	// SavePlan has a plan saved even if it changes nothing.
	SavePlan bool `json:"save_plan,omitempty"`
	// WaitFor has the probes and ECS services to try, once each, before planning.
	WaitFor []flow.Condition `json:"wait_for,omitempty"`
	// Inputs has upstream outputs, by the name of the variable that each feeds.
	Inputs Exports `json:"inputs,omitempty"`
}

// Exports has output values by name.
type Exports map[string]Export

// Export is an output's value, in JSON.
type Export struct {
	Value     json.RawMessage `json:"value"`
	Sensitive bool            `json:"sensitive,omitempty"`
}

// The limits on what scripts add to the report. MaxNote and MaxExports are in bytes.
const (
	MaxNotes   = 10
	MaxNote    = 4 << 10
	MaxExports = 256 << 10
)

// Note is text that a script added to the report.
type Note struct {
	Script string `json:"script,omitempty"`
	Text   string `json:"text"`
}
