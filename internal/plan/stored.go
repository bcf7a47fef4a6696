package plan

import (
	"encoding/json"
	"maps"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// FirstSchemaMarkingRelease is the first with which an apply of either engine marks, in
// the state, all that a resource's schema calls sensitive. A state does not name its engine.
const FirstSchemaMarkingRelease = "1.11.0"

// Stored is an object as a state has it.
type Stored struct {
	Type string
	// SchemaMarked is true when Marks are known to cover what its provider's schema calls sensitive.
	SchemaMarked bool
	// Values are its attributes, and Marks the paths of the sensitive ones.
	Values, Marks json.RawMessage
	// Secrets says where it has secrets without marks.
	Secrets Origin
}

// ShowStored flattens all[index] as a plan would show its creation. It hides what the state
// marks there, and copies of what it marks elsewhere or in its outputs. Unless the object is
// SchemaMarked, any value may be a secret, so it gives only names and says hidden.
func ShowStored(all []Stored, index int, outputs json.RawMessage) (rows []Attribute, hidden bool) {
	var secrets secretValues
	var named map[string]struct {
		Value     any
		Sensitive bool
	}
	_ = decode(outputs, &named) // What does decode is still worth hiding.
	for _, output := range named {
		secrets.add(output.Value, output.Sensitive)
	}
	for _, stored := range all {
		secrets.add(stored.read())
	}
	r := reader{secrets: gatherSecrets(&document{}, nil)}
	r.secrets.add(secrets)
	shown := all[index]
	values, marks := shown.read()
	// The engines' own types have no secrets in their schemas.
	if shown.SchemaMarked || shown.Type == "terraform_data" || shown.Type == "terraform_remote_state" {
		return r.diff("", tfjson.Change{After: values, AfterSensitive: marks}), false
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if values[name] != nil {
			rows = append(rows, Attribute{Path: name, After: Withheld})
		}
	}
	return rows, true
}

// read returns the values, and their marks in the shape that a plan gives them.
func (s Stored) read() (values map[string]any, marks any) {
	var attributes map[string]json.RawMessage
	_ = json.Unmarshal(s.Values, &attributes) // An object from before Terraform 0.12 has none.
	values = map[string]any{}
	for name, raw := range attributes {
		var value any
		_ = decode(withoutType(raw), &value) // It was decoded from JSON.
		values[name] = value
	}
	var paths [][]struct{ Value json.RawMessage }
	if s.Marks != nil && json.Unmarshal(s.Marks, &paths) != nil {
		return values, true
	}
	for _, path := range paths {
		steps := make([]json.RawMessage, len(path))
		for i, step := range path {
			steps[i] = withoutType(step.Value)
		}
		marks = mark(marks, values, steps)
	}
	switch {
	case s.Type == "terraform_remote_state":
		// The state does not say which of an upstream's outputs were sensitive.
		for name := range maps.Keys(asMap(values["outputs"])) {
			marks = mark(marks, values, []json.RawMessage{[]byte(`"outputs"`), quoted(name)})
		}
	case s.Type == "terraform_data" && marked(markAtKey(marks, "input")):
		// Its output is its input without the marks, or an earlier input if its update failed.
		own := asMap(marks)
		if own != nil && !marked(own["output"]) && sameJSON(attributes["input"], attributes["output"]) {
			own["output"] = own["input"]
		} else if own != nil {
			own["output"] = true
		}
	}
	return values, remark(values, marks, s.Secrets, func(_ any, o Origin) bool { return o.Source == Unmarked })
}

func asMap(value any) map[string]any {
	m, _ := value.(map[string]any)
	return m
}

func quoted(name string) json.RawMessage {
	raw, _ := json.Marshal(name) // A string always encodes.
	return raw
}

// withoutType unwraps a value of no fixed type, which a state stores together with its type.
func withoutType(raw json.RawMessage) json.RawMessage {
	var typed map[string]json.RawMessage
	if json.Unmarshal(raw, &typed) != nil || len(typed) != 2 || typed["value"] == nil {
		return raw
	}
	kind, err := ctyjson.UnmarshalType(typed["type"])
	if err == nil {
		_, err = ctyjson.Unmarshal(typed["value"], kind)
	}
	if err != nil {
		return raw
	}
	return typed["value"]
}

// mark adds a path into value to its marks. Where the path cannot be followed, all that is left is marked.
func mark(marks, value any, path []json.RawMessage) any {
	if marks == true || len(path) == 0 {
		return true
	}
	switch v := value.(type) {
	case map[string]any:
		var name string
		// Such a pair may be a value with its type, which a path does not mention.
		pair := len(v) == 2 && v["type"] != nil && v["value"] != nil
		if pair || json.Unmarshal(path[0], &name) != nil {
			return true
		}
		byName := asMap(marks)
		if byName == nil {
			byName = map[string]any{}
		}
		byName[name] = mark(byName[name], v[name], path[1:])
		return byName
	case []any:
		var i uint
		if json.Unmarshal(path[0], &i) != nil || i >= uint(len(v)) {
			return true
		}
		byIndex, _ := marks.([]any)
		if byIndex == nil {
			byIndex = make([]any, len(v))
		}
		byIndex[i] = mark(byIndex[i], v[i], path[1:])
		return byIndex
	}
	return true
}
