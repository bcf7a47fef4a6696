// Package plan reads the engines' JSON plan into what people and rules need:
// counts, changed addresses, and a diff in which sensitive values are masked.
package plan

// Counts totals a plan. A replacement is one add and one destroy.
type Counts struct {
	Add     int `json:"add"`
	Change  int `json:"change"`
	Destroy int `json:"destroy"`
	Import  int `json:"import"`
	Move    int `json:"move"`
	Forget  int `json:"forget"`
	Outputs int `json:"outputs"`
}

// Facts is the part of a plan that rules decide on. It is small and holds no values.
type Facts struct {
	Counts Counts `json:"counts"`
	// Changes is true when applying the plan would do anything at all.
	Changes bool `json:"changes"`
	// Unusual names what Counts cannot express, such as an unknown action or a
	// partial plan. Such a plan always goes to a person.
	Unusual []string `json:"unusual,omitempty"`
	// EmptyState is true when the state held no managed resources before the plan.
	EmptyState bool `json:"empty_state,omitempty"`
}

// Summary is a plan as people read it. Values marked sensitive are not in it.
type Summary struct {
	Facts
	// Resources has destroys and replacements first.
	Resources []Resource  `json:"resources"`
	Outputs   []Attribute `json:"outputs"`
	// Drift lists what changed outside the engine.
	Drift []Resource `json:"drift,omitempty"`
}

// Resource is the planned change to one address.
type Resource struct {
	Address string `json:"address"`
	// Action is create, update, replace, delete, read, forget, import, move or
	// invoke. An action that this package does not know keeps the engine's words.
	Action     string      `json:"action"`
	MovedFrom  string      `json:"moved_from,omitempty"`
	Imported   bool        `json:"imported,omitempty"`
	Reason     string      `json:"reason,omitempty"`
	Attributes []Attribute `json:"attributes,omitempty"`
}

// Attribute is one changed value, rendered as text. An empty side is absent.
type Attribute struct {
	Path          string `json:"path"`
	Before        string `json:"before,omitempty"`
	After         string `json:"after,omitempty"`
	ForcesReplace bool   `json:"forces_replace,omitempty"`
}
