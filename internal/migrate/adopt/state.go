package adopt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"
)

// instance is one real object.
type instance struct {
	// key is an index as written in an address, such as [0] or ["a"], or empty.
	key   string
	attrs map[string]cty.Value
	// marks are the paths that the state calls sensitive, without their list indexes.
	marks   [][]string
	inState bool
	// id is the import id, and identity the text of what can stand in its place.
	id, identity string
	// comments come from the import block that gave the id.
	comments string
}

func (in *instance) text(name string) string { return asText(in.attrs[name]) }

func (b *block) instance(key string) *instance {
	for _, in := range b.instances {
		if in.key == key {
			return in
		}
	}
	b.instances = append(b.instances, &instance{key: key, attrs: map[string]cty.Value{}})
	return b.instances[len(b.instances)-1]
}

// stateFile has the fields of both formats: terraformer writes version 3, and the engines version 4.
type stateFile struct {
	Version   int             `json:"version"`
	Encrypted json.RawMessage `json:"encrypted_data"`
	Modules   []struct {
		Path      []string `json:"path"`
		Resources map[string]struct {
			Primary *struct {
				ID         string            `json:"id"`
				Attributes map[string]string `json:"attributes"`
			} `json:"primary"`
		} `json:"resources"`
	} `json:"modules"`
	Resources []struct {
		Module, Mode, Type, Name string
		Instances                []stateInstance
	} `json:"resources"`
}

type stateInstance struct {
	Key        jsonValue            `json:"index_key"`
	Deposed    string               `json:"deposed"`
	Attributes map[string]jsonValue `json:"attributes"`
	Flat       map[string]string    `json:"attributes_flat"`
	Sensitive  [][]struct {
		Value jsonValue `json:"value"`
	} `json:"sensitive_attributes"`
}

// jsonValue is any JSON as an HCL value.
type jsonValue struct{ cty.Value }

func (v *jsonValue) UnmarshalJSON(raw []byte) (err error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	v.Value, err = decodeValue(decoder)
	return err
}

func decodeValue(decoder *json.Decoder) (cty.Value, error) {
	token, err := decoder.Token()
	switch token := token.(type) {
	case string:
		return cty.StringVal(token), nil
	case bool:
		return cty.BoolVal(token), nil
	case json.Number:
		if _, err := token.Float64(); err != nil {
			return cty.NilVal, err
		}
		return cty.ParseNumberVal(token.String())
	case json.Delim:
		var items []cty.Value
		for decoder.More() {
			item, err := decodeValue(decoder)
			if err != nil {
				return cty.NilVal, err
			}
			items = append(items, item)
		}
		if _, err := decoder.Token(); err != nil || token == '[' {
			return cty.TupleVal(items), err
		}
		fields := map[string]cty.Value{}
		for pair := range slices.Chunk(items, 2) {
			fields[pair[0].AsString()] = pair[1]
		}
		return cty.ObjectVal(fields), nil
	}
	return cty.NullVal(cty.DynamicPseudoType), err
}

// tracked is an instance in a state, under its resource's address.
type tracked struct {
	address string
	*instance
}

func parseState(raw []byte) (all []tracked, err error) {
	var state stateFile
	switch err := json.Unmarshal(raw, &state); {
	case err != nil:
		return nil, fmt.Errorf("it is not a state file: %w", err)
	case state.Encrypted != nil:
		return nil, errors.New("it is encrypted: give what `tofu state pull` prints")
	case state.Version != 3 && state.Version != 4:
		return nil, errors.New("it is not a state file of version 3 or 4: give terraformer's, or what `terraform state pull` prints")
	}
	for _, module := range state.Modules {
		prefix := ""
		for _, name := range module.Path[min(1, len(module.Path)):] {
			prefix += "module." + name + "."
		}
		for _, address := range slices.Sorted(maps.Keys(module.Resources)) {
			primary := module.Resources[address].Primary
			if primary == nil || strings.HasPrefix(address, "data.") {
				continue
			}
			in := &instance{attrs: unflatten(primary.Attributes), inState: true}
			in.attrs["id"] = cty.StringVal(cmp.Or(in.text("id"), primary.ID))
			if parts := strings.Split(address, "."); len(parts) == 3 && isIndex(parts[2]) {
				address, in.key = parts[0]+"."+parts[1], "["+parts[2]+"]"
			}
			all = append(all, tracked{prefix + address, in})
		}
	}
	for _, resource := range state.Resources {
		for _, in := range resource.Instances {
			if resource.Mode != "data" && in.Deposed == "" {
				address := strings.TrimPrefix(resource.Module+"."+resource.Type+"."+resource.Name, ".")
				all = append(all, tracked{address, in.decode(resource.Type)})
			}
		}
	}
	return all, nil
}

func isIndex(text string) bool {
	_, err := strconv.ParseUint(text, 10, 32)
	return err == nil
}

func (s stateInstance) decode(resourceType string) *instance {
	in := &instance{key: keyOf(s.Key.Value), attrs: unflatten(s.Flat), inState: true}
	for name, value := range s.Attributes {
		// terraform_data's attributes can have any type, and are stored with it.
		if in.attrs[name] = value.Value; resourceType == "terraform_data" {
			in.attrs[name] = inner(value.Value)
		}
	}
	for _, path := range s.Sensitive {
		var mark []string
		for _, step := range path {
			if key := inner(step.Value.Value); key != cty.NilVal && key.Type() == cty.String {
				mark = append(mark, key.AsString())
			}
		}
		if in.marks = append(in.marks, mark); resourceType == "terraform_data" && len(mark) > 0 && mark[0] == "input" {
			in.marks = append(in.marks, append([]string{"output"}, mark[1:]...))
		}
	}
	return in
}

// inner unwraps {"value": ..., "type": ...}.
func inner(value cty.Value) cty.Value {
	if wrapped := field(value, "value"); wrapped != cty.NilVal {
		return wrapped
	}
	return value
}

func keyOf(key cty.Value) string {
	if key == cty.NilVal || key.IsNull() {
		return ""
	}
	return "[" + written(key) + "]"
}

// unflatten rebuilds attributes from the old format, in which "a.#" announces a
// list and "a.%" a map, whose keys may have dots.
func unflatten(flat map[string]string) map[string]cty.Value {
	values, nested := map[string]cty.Value{}, map[string]map[string]string{}
	for key, text := range flat {
		name, rest, deeper := strings.Cut(key, ".")
		if !deeper {
			values[name] = cty.StringVal(text)
			continue
		}
		if nested[name] == nil {
			nested[name] = map[string]string{}
		}
		nested[name][rest] = text
	}
	for name, parts := range nested {
		_, isList := parts["#"]
		_, isMap := parts["%"]
		delete(parts, "#")
		delete(parts, "%")
		fields := map[string]cty.Value{}
		for key, text := range parts {
			fields[key] = cty.StringVal(text)
			isMap = isMap && !strings.HasSuffix(key, ".#") && !strings.HasSuffix(key, ".%")
		}
		if !isMap {
			fields = unflatten(parts)
		}
		if values[name] = cty.ObjectVal(fields); isList {
			indexes := slices.SortedFunc(maps.Keys(fields), byNumber)
			values[name] = cty.TupleVal(lo.Map(indexes, func(index string, _ int) cty.Value { return fields[index] }))
		}
	}
	return values
}

func byNumber(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

func (s *splitter) readStates() error {
	for _, name := range s.States {
		if err := s.readState(name, nil); err != nil {
			return err
		}
	}
	if len(s.States) > 0 {
		return nil
	}
	for _, src := range s.sources {
		if err := s.readState(filepath.Join(src.dir, "terraform.tfstate"), src); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// readState gives resources their instances. src is the directory that the state was found in, if it was.
func (s *splitter) readState(name string, src *source) error {
	raw, err := readText(name, MaxStateSize)
	if err != nil {
		return fmt.Errorf("reading a state: %w", err)
	}
	if src != nil && len(bytes.TrimSpace(raw)) == 0 {
		return nil
	}
	all, err := parseState(raw)
	if err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	for _, t := range all {
		var b *block
		if src != nil {
			b = src.named[t.address]
		} else if b, err = s.resource(name, t.address); err != nil {
			return err
		}
		if b == nil || b.kind != kindResource {
			s.note(name, "%s%s is in the state and has no resource block, so it is not adopted", t.address, t.key)
			continue
		}
		// The old format gives a count of one no index.
		if t.key == "" && b.body.Attributes["count"] != nil {
			t.key = "[0]"
		}
		in := b.instance(t.key)
		if in.inState && in.text("id") != t.text("id") {
			return fmt.Errorf("%s: another state has a different %s%s", name, t.address, t.key)
		}
		*in = *t.instance
	}
	return nil
}

// resource finds the block that a file of states or ids means, looking first beside that file.
func (s *splitter) resource(from, address string) (*block, error) {
	blocks := s.byAddress[address]
	for _, b := range blocks {
		if len(blocks) == 1 || sameFile(b.source.dir, filepath.Dir(from)) {
			return b, nil
		}
	}
	if len(blocks) > 1 {
		return nil, fmt.Errorf("%s: %s is declared at both %s and %s: put the file in the directory that it is for", from, address, blocks[0].where(), blocks[1].where())
	}
	return nil, nil
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, _ := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}
