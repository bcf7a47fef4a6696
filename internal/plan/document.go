package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"
)

// document is the part of a JSON plan that is read. It stands in for
// tfjson.Plan, which refuses a new format outright and has no "errored".
type document struct {
	FormatVersion string                          `json:"format_version"`
	Release       string                          `json:"terraform_version"`
	Variables     map[string]tfjson.PlanVariable  `json:"variables"`
	Changes       []tfjson.ResourceChange         `json:"resource_changes"`
	Drift         []tfjson.ResourceChange         `json:"resource_drift"`
	Deferred      []tfjson.DeferredResourceChange `json:"deferred_changes"`
	Invocations   []tfjson.ActionInvocation       `json:"action_invocations"`
	Outputs       map[string]tfjson.Change        `json:"output_changes"`
	Complete      *bool                           `json:"complete"`
	Applyable     bool                            `json:"applyable"`
	Errored       bool                            `json:"errored"`
	PriorState    struct {
		Values struct {
			Root stateModule `json:"root_module"`
		} `json:"values"`
	} `json:"prior_state"`
	Configuration struct {
		Root configModule `json:"root_module"`
	} `json:"configuration"`
}

type stateModule struct {
	Resources []struct {
		Mode      tfjson.ResourceMode `json:"mode"`
		Values    any                 `json:"values"`
		Sensitive any                 `json:"sensitive_values"`
	} `json:"resources"`
	Children []stateModule `json:"child_modules"`
}

type configModule struct {
	Variables map[string]tfjson.ConfigVariable `json:"variables"`
	Calls     map[string]struct {
		Module    configModule `json:"module"`
		Arguments map[string]struct {
			Constant any `json:"constant_value"`
		} `json:"expressions"`
	} `json:"module_calls"`
}

func (m stateModule) hasManaged() bool {
	for _, r := range m.Resources {
		if r.Mode == tfjson.ManagedResourceMode {
			return true
		}
	}
	return slices.ContainsFunc(m.Children, stateModule.hasManaged)
}

// decode reads exactly one JSON value, and keeps every digit of its numbers.
func decode(data []byte, into any) error {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	if err := dec.Decode(into); err != nil {
		return err
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return errors.New("text follows the JSON value")
	}
	return nil
}
