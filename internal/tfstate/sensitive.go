package tfstate

import (
	"encoding/json"

	"github.com/stepform/stepform/internal/text"
)

// instance has the parts of a resource's instance that can hold an unmarked copy of a secret.
type instance struct {
	Attributes map[string]json.RawMessage `json:"attributes"`
	Sensitive  [][]struct {
		// Value is an attribute's name, or an index with its type.
		Value json.RawMessage `json:"value"`
	} `json:"sensitive_attributes"`
}

// Sensitive returns the values in a state that a plan may print although they
// were marked sensitive. Those are its sensitive outputs, what terraform_data
// copies from a sensitive input, and what terraform_remote_state read from the
// upstream outputs with the given names. A state that cannot be read has none.
func Sensitive(raw []byte, upstream []string) []json.RawMessage {
	var state struct {
		Outputs   map[string]Output `json:"outputs"`
		Resources []struct {
			Type      string     `json:"type"`
			Instances []instance `json:"instances"`
		} `json:"resources"`
	}
	// What does decode is still worth hiding.
	_ = json.Unmarshal(text.Decode(raw), &state)
	var found []json.RawMessage
	keep := func(value json.RawMessage) {
		if value != nil {
			found = append(found, value)
		}
	}
	for _, output := range state.Outputs {
		if output.Sensitive {
			keep(output.Value)
		}
	}
	for _, resource := range state.Resources {
		for _, in := range resource.Instances {
			switch resource.Type {
			case "terraform_data":
				for _, value := range in.sensitive() {
					keep(value)
				}
			case "terraform_remote_state":
				for _, name := range upstream {
					keep(field(field(in.Attributes["outputs"], "value"), name))
				}
			}
		}
	}
	return found
}

// sensitive follows each marked path into an attribute that is stored with its type.
func (in instance) sensitive() []json.RawMessage {
	var values []json.RawMessage
	for _, path := range in.Sensitive {
		var name string
		if len(path) == 0 || json.Unmarshal(path[0].Value, &name) != nil {
			continue
		}
		value := field(in.Attributes[name], "value")
		for _, step := range path[1:] {
			value = follow(value, step.Value)
		}
		values = append(values, value)
	}
	return values
}

// follow takes one step of a path, and returns nil where there is nothing.
func follow(value, step json.RawMessage) json.RawMessage {
	if key := field(step, "value"); key != nil {
		step = key
	}
	var name string
	if json.Unmarshal(step, &name) == nil {
		return field(value, name)
	}
	var index uint
	var list []json.RawMessage
	if json.Unmarshal(step, &index) != nil || json.Unmarshal(value, &list) != nil || index >= uint(len(list)) {
		return nil
	}
	return list[index]
}

func field(object json.RawMessage, name string) json.RawMessage {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(object, &fields)
	return fields[name]
}
