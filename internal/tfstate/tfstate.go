// Package tfstate reads the few fields of a state file that Stepform needs in
// order to keep it. The rest of the file belongs to the engine.
package tfstate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/stepform/stepform/internal/text"
)

// Header places a state in its history.
type Header struct {
	Lineage string
	Serial  uint64
}

// file holds the top-level keys of a state, and those that give away the files
// that people mistake for one.
type file struct {
	Version   *int            `json:"version"`
	Engine    string          `json:"terraform_version"`
	Serial    *uint64         `json:"serial"`
	Lineage   string          `json:"lineage"`
	Outputs   json.RawMessage `json:"outputs"`
	Resources []resource      `json:"resources"`
	// Modules holds the outputs and resources of format 3.
	Modules    []struct{} `json:"modules"`
	Encryption string     `json:"encryption_version"`

	FormatVersion string    `json:"format_version"`
	Backend       *struct{} `json:"backend"`
}

type resource struct {
	Mode      string     `json:"mode"`
	Instances []struct{} `json:"instances"`
}

// Parse returns a state's header, or says why raw is not a state. A state that
// OpenTofu encrypted has its header in clear.
func Parse(raw []byte) (Header, error) {
	f, err := read(raw)
	if err != nil {
		return Header{}, err
	}
	return Header{Lineage: f.Lineage, Serial: *f.Serial}, nil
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

// Empty reports whether raw is known to track no resources: it is blank, as the
// engines leave a local state after moving it, or a state that lists none.
func Empty(raw []byte) bool {
	if len(bytes.TrimSpace(text.Decode(raw))) == 0 {
		return true
	}
	f, err := read(raw)
	return err == nil && f.Encryption == "" && len(f.Resources) == 0 && len(f.Modules) == 0
}

// Manages reports whether raw is a state that lists a managed resource.
func Manages(raw []byte) bool {
	f, err := read(raw)
	return err == nil && slices.ContainsFunc(f.Resources, func(r resource) bool { return r.Mode != "data" && len(r.Instances) > 0 })
}

// Output is one of a root module's outputs.
type Output struct {
	Value     json.RawMessage `json:"value"`
	Sensitive bool            `json:"sensitive"`
}

// Outputs returns a state's outputs by name.
func Outputs(raw []byte) (map[string]Output, error) {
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

// OutputsOnly returns a valid state with raw's outputs and no resources, so
// that a dependant learns no more than terraform_remote_state gives it.
func OutputsOnly(raw []byte) ([]byte, error) {
	f, err := readClear(raw)
	if err != nil {
		return nil, err
	}
	return json.Marshal(struct {
		Version   int             `json:"version"`
		Engine    string          `json:"terraform_version,omitempty"`
		Serial    uint64          `json:"serial"`
		Lineage   string          `json:"lineage"`
		Outputs   json.RawMessage `json:"outputs"`
		Resources []struct{}      `json:"resources"`
	}{*f.Version, f.Engine, *f.Serial, f.Lineage, f.Outputs, []struct{}{}})
}

// readClear reads a state whose outputs can be had.
func readClear(raw []byte) (file, error) {
	f, err := read(raw)
	switch {
	case err != nil:
		return f, err
	case f.Encryption != "":
		return f, errors.New("the state is encrypted by OpenTofu, so its outputs cannot be read apart from its resources")
	case *f.Version != 4:
		return f, fmt.Errorf("the state has format %d, and outputs are read from format 4: apply the stack once to upgrade it", *f.Version)
	}
	if len(f.Outputs) == 0 || string(f.Outputs) == "null" {
		f.Outputs = json.RawMessage("{}")
	}
	return f, nil
}

func read(raw []byte) (file, error) {
	var f file
	if why := f.decode(bytes.TrimSpace(text.Decode(raw))); why != "" {
		return file{}, errors.New("not a state file: " + why)
	}
	return f, nil
}

// decode fills f, or says what is wrong without quoting raw, which holds secrets.
func (f *file) decode(raw []byte) string {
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
