package plan

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"
)

// OutputsHash hashes a stack's outputs, given as name and JSON value. Spacing,
// key order and the spelling of numbers do not count. Nor do null outputs,
// which a plan lists and a state does not.
func OutputsHash(outputs map[string]json.RawMessage) string {
	values := make(map[string]any, len(outputs))
	for name, raw := range outputs {
		var value any
		if len(raw) > 0 && decode(raw, &value) != nil {
			value = []byte(raw)
		}
		values[name] = value
	}
	return hashOutputs(values)
}

// PlannedOutputsHash returns the OutputsHash that a stack has once the plan is
// applied. It fails if an output is not known until then.
func PlannedOutputsHash(planJSON []byte) (string, error) {
	var doc struct {
		FormatVersion string                   `json:"format_version"`
		Outputs       map[string]tfjson.Change `json:"output_changes"`
	}
	if err := decode(planJSON, &doc); err != nil {
		return "", fmt.Errorf("read the JSON plan: %w", err)
	}
	if doc.FormatVersion == "" {
		return "", errors.New("read the JSON plan: it has no format_version")
	}
	values := make(map[string]any, len(doc.Outputs))
	for _, name := range slices.Sorted(maps.Keys(doc.Outputs)) {
		if marked(doc.Outputs[name].AfterUnknown) {
			return "", fmt.Errorf("hash the planned outputs: %q is known only after apply", name)
		}
		values[name] = doc.Outputs[name].After
	}
	return hashOutputs(values), nil
}

func hashOutputs(values map[string]any) string {
	maps.DeleteFunc(values, func(_ string, value any) bool { return value == nil })
	return fmt.Sprintf("sha256:%x", sha256.Sum256(canonical(nil, values)))
}

func canonical(out []byte, value any) []byte {
	switch v := value.(type) {
	case map[string]any:
		out = append(out, '{')
		for _, key := range slices.Sorted(maps.Keys(v)) {
			out = canonical(fmt.Appendf(out, "%q:", key), v[key])
		}
		return append(out, '}')
	case []any:
		out = append(out, '[')
		for _, item := range v {
			out = canonical(out, item)
		}
		return append(out, ']')
	case json.Number:
		// The engines' own precision.
		if n, _, err := big.ParseFloat(v.String(), 10, 512, big.ToNearestEven); err == nil {
			return append(n.Append(out, 'p', 0), ',')
		}
	}
	return fmt.Appendf(out, "%#v,", value)
}
