package tfstate

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

// fields is a JSON object that keeps its order, and whatever a later engine adds
// to it. So an edited state differs from the last only by the edit.
type fields []field

type field struct {
	name  string
	value json.RawMessage
}

func (f *fields) UnmarshalJSON(raw []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return errors.New("an object is expected")
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		next := field{}
		next.name, _ = token.(string)
		if err := decoder.Decode(&next.value); err != nil {
			return err
		}
		*f = append(*f, next)
	}
	return nil
}

func (f fields) MarshalJSON() ([]byte, error) {
	out := []byte{'{'}
	for i, each := range f {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, encode(each.name)...), ':'), each.value...)
	}
	return append(out, '}'), nil
}

func (f fields) index(name string) int {
	return slices.IndexFunc(f, func(each field) bool { return each.name == name })
}

// get is nil for a field that is absent.
func (f fields) get(name string) json.RawMessage {
	if i := f.index(name); i >= 0 {
		return f[i].value
	}
	return nil
}

// text is empty for a field that is no string.
func (f fields) text(name string) (value string) {
	_ = json.Unmarshal(f.get(name), &value)
	return value
}

// with returns a copy in which the field has that value, or is absent if it is nil.
// A new field comes first, where the engines write a module and a key.
func (f fields) with(name string, value json.RawMessage) fields {
	f = slices.Clone(f)
	switch i := f.index(name); {
	case i >= 0 && value == nil:
		return slices.Delete(f, i, i+1)
	case i >= 0:
		f[i].value = value
	case value != nil:
		return slices.Insert(f, 0, field{name, value})
	}
	return f
}

// encode is for strings, numbers and what was decoded from JSON, which cannot fail.
func encode[T any](value T) json.RawMessage {
	raw, _ := json.Marshal(value)
	return raw
}
