package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/text"
)

// Stepform reads only the few fields of a state file that it needs in order to keep it. The rest belongs to the engine.

// StateHeader places a state in its history.
type StateHeader struct {
	Lineage string
	Serial  uint64
}

// stateFile holds the top-level keys of a state, and those that give away the files
// that people mistake for one.
type stateFile struct {
	Version   *int            `json:"version"`
	Engine    string          `json:"terraform_version"`
	Serial    *uint64         `json:"serial"`
	Lineage   string          `json:"lineage"`
	Outputs   json.RawMessage `json:"outputs"`
	Resources []stateResource `json:"resources"`
	// Modules holds the outputs and resources of format 3.
	Modules    []struct{} `json:"modules"`
	Encryption string     `json:"encryption_version"`

	FormatVersion string    `json:"format_version"`
	Backend       *struct{} `json:"backend"`
}

type stateResource struct {
	Mode      string     `json:"mode"`
	Instances []struct{} `json:"instances"`
}

// ParseState returns a state's header, or says why raw is not a state. A state that
// OpenTofu encrypted has its header in clear.
func ParseState(raw []byte) (StateHeader, error) {
	f, err := readStateFile(raw)
	if err != nil {
		return StateHeader{}, err
	}
	return StateHeader{Lineage: f.Lineage, Serial: *f.Serial}, nil
}

// WithLineage gives one to a first state that never reached its backend, and so
// has none. Any other text, an encrypted state's too, is returned as it is.
func WithLineage(raw []byte, lineage string) []byte {
	var keys map[string]json.RawMessage
	if json.Unmarshal(raw, &keys) != nil || string(keys["lineage"]) != `""` || keys["encryption_version"] != nil {
		return raw
	}
	// A string and valid JSON always encode.
	keys["lineage"], _ = json.Marshal(lineage)
	filled, _ := json.Marshal(keys)
	return filled
}

// StateIsEmpty reports whether raw is known to track no resources: it is blank, as the
// engines leave a local state after moving it, or a state that lists none.
func StateIsEmpty(raw []byte) bool {
	if len(bytes.TrimSpace(text.Decode(raw))) == 0 {
		return true
	}
	f, err := readStateFile(raw)
	return err == nil && f.Encryption == "" && len(f.Resources) == 0 && len(f.Modules) == 0
}

// StateManages reports whether raw is a state that lists a managed resource.
func StateManages(raw []byte) bool {
	f, err := readStateFile(raw)
	return err == nil && slices.ContainsFunc(f.Resources, func(r stateResource) bool { return r.Mode != "data" && len(r.Instances) > 0 })
}

// Output is one of a root module's outputs.
type Output struct {
	Value     json.RawMessage `json:"value"`
	Sensitive bool            `json:"sensitive,omitempty"`
}

func StateOutputs(raw []byte) (map[string]Output, error) {
	f, err := readClear(raw)
	if err != nil {
		return nil, err
	}
	var outputs map[string]Output
	if err := json.Unmarshal(f.Outputs, &outputs); err != nil {
		return nil, fmt.Errorf("reading the state's outputs: %w", err)
	}
	return outputs, nil
}

// OutputsOnly returns a valid state with the outputs that keep picks and no resources, so
// that a dependant learns no more than terraform_remote_state gives it.
func OutputsOnly(raw []byte, keep func(name string, sensitive bool) bool) ([]byte, error) {
	f, err := readClear(raw)
	var outputs map[string]json.RawMessage
	if err == nil {
		err = json.Unmarshal(f.Outputs, &outputs)
	}
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(outputs, func(name string, stored json.RawMessage) bool {
		var output Output
		return json.Unmarshal(stored, &output) != nil || !keep(name, output.Sensitive)
	})
	return json.Marshal(struct {
		Version   int                        `json:"version"`
		Engine    string                     `json:"terraform_version,omitempty"`
		Serial    uint64                     `json:"serial"`
		Lineage   string                     `json:"lineage"`
		Outputs   map[string]json.RawMessage `json:"outputs"`
		Resources []struct{}                 `json:"resources"`
	}{*f.Version, f.Engine, *f.Serial, f.Lineage, outputs, []struct{}{}})
}

// readClear reads a state whose outputs can be had.
func readClear(raw []byte) (stateFile, error) {
	f, err := readStateFile(raw)
	switch {
	case err != nil:
		return f, err
	case f.Encryption != "":
		return f, ErrEncrypted
	case *f.Version != 4:
		return f, fmt.Errorf("the state has format %d, and outputs are read from format 4: apply the stack once to upgrade it", *f.Version)
	}
	if len(f.Outputs) == 0 || string(f.Outputs) == "null" {
		f.Outputs = json.RawMessage("{}")
	}
	return f, nil
}

func readStateFile(raw []byte) (stateFile, error) {
	var f stateFile
	if why := f.decode(bytes.TrimSpace(text.Decode(raw))); why != "" {
		return stateFile{}, errors.New("not a state file: " + why)
	}
	return f, nil
}

// decode fills f, or says what is wrong without quoting raw, which holds secrets.
func (f *stateFile) decode(raw []byte) string {
	switch {
	case len(raw) == 0:
		return "it is empty"
	case bytes.HasPrefix(raw, []byte("PK\x03\x04")):
		return "it is a zip archive, such as a saved plan"
	case raw[0] != '{':
		return "it is not a JSON object"
	}
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	switch err := json.Unmarshal(raw, f); {
	case errors.As(err, &syntax) && errors.Is(json.NewDecoder(bytes.NewReader(raw)).Decode(&struct{}{}), io.ErrUnexpectedEOF):
		return "its JSON is cut short"
	case errors.As(err, &syntax):
		return fmt.Sprintf("its JSON is invalid on line %d", 1+bytes.Count(raw[:syntax.Offset], []byte("\n")))
	case errors.As(err, &mismatch):
		return fmt.Sprintf("its %q has the wrong type", mismatch.Field)
	case err != nil:
		return err.Error()
	case f.FormatVersion != "":
		return "it is the output of `show -json`; use that of `state pull`"
	case f.Backend != nil:
		return "it holds backend settings, as .terraform/terraform.tfstate does; use the output of `state pull`"
	case f.Lineage == "":
		return "it has no lineage"
	case f.Serial == nil:
		return "it has no serial"
	case f.Version == nil && f.Encryption == "":
		return "it has no version"
	}
	return ""
}
