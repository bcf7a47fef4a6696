package asl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A path is $ followed by the names of members. Its zero value is $.
type path []string

var dottedNames = regexp.MustCompile(`^\$(\.[\w-]+)*$`)

func (p *path) UnmarshalText(text []byte) error {
	if !dottedNames.Match(text) {
		return fmt.Errorf("the path %q is not supported: use $ or $.name.name", text)
	}
	*p = strings.Split(string(text), ".")[1:]
	return nil
}

func (p path) find(document json.RawMessage) (json.RawMessage, error) {
	for _, name := range p {
		var members map[string]json.RawMessage
		if json.Unmarshal(document, &members) != nil || members[name] == nil {
			return nil, fmt.Errorf("path $.%s matches nothing", strings.Join(p, "."))
		}
		document = members[name]
	}
	return document, nil
}

// A resultPath says where a result goes: in place of the input, into one member of it, or nowhere.
type resultPath struct {
	path
	discard bool
}

func (p *resultPath) UnmarshalJSON(text []byte) error {
	if p.discard = string(text) == "null"; p.discard {
		return nil
	} else if err := json.Unmarshal(text, &p.path); err != nil || len(p.path) <= 1 {
		return err
	}
	return errors.New("a path of more than one name is not supported")
}

func (p resultPath) place(input, result json.RawMessage) (json.RawMessage, error) {
	if p.discard {
		return input, nil
	} else if len(p.path) == 0 {
		return result, nil
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(input, &members) != nil || members == nil {
		return nil, &Error{Name: "States.ReferencePathConflict", Cause: fmt.Sprintf("ResultPath $.%s: the input is not an object", p.path[0])}
	}
	members[p.path[0]] = result
	return encode(members), nil
}

// The two values of the context object that a template can read.
const (
	taskToken = "$$.Task.Token"
	itemValue = "$$.Map.Item.Value"
)

// A template is Parameters or an ItemSelector. Its zero value gives the whole input.
type template struct {
	// tree is decoded JSON, and context lists what it reads of the context object.
	tree    any
	context []string
}

func (t *template) reads(contextPath string) bool { return slices.Contains(t.context, contextPath) }

func (t *template) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var fields map[string]any
	if decoder.Decode(&fields) != nil {
		return errors.New("it must be an object")
	}
	t.tree = fields
	_, err := expand(fields, func(reference string) (any, error) {
		if reference == taskToken || reference == itemValue {
			t.context = append(t.context, reference)
			return nil, nil
		}
		return nil, new(path).UnmarshalText([]byte(reference))
	})
	return err
}

// fill makes the payload. context is the task's token or the Map's item.
func (t *template) fill(input json.RawMessage, context any) (json.RawMessage, error) {
	if t.tree == nil {
		return input, nil
	}
	filled, err := expand(t.tree, func(reference string) (any, error) {
		if t.reads(reference) {
			return context, nil
		}
		return path(strings.Split(reference, ".")[1:]).find(input)
	})
	return encode(filled), err
}

// expand copies decoded JSON. A field whose name ends in ".$" loses that, and gets the value that it refers to.
func expand(node any, resolve func(reference string) (any, error)) (_ any, err error) {
	switch node := node.(type) {
	case []any:
		items := make([]any, len(node))
		for i, item := range node {
			if items[i], err = expand(item, resolve); err != nil {
				return nil, err
			}
		}
		return items, nil
	case map[string]any:
		fields := map[string]any{}
		for key, value := range node {
			name, dynamic := strings.CutSuffix(key, ".$")
			if _, twice := fields[name]; twice {
				return nil, fmt.Errorf("%q is given twice", name)
			} else if dynamic {
				fields[name], err = resolve(fmt.Sprint(value))
			} else {
				fields[name], err = expand(value, resolve)
			}
			if err != nil {
				return nil, fmt.Errorf("%q: %w", key, err)
			}
		}
		return fields, nil
	}
	return node, nil
}

// encode writes compact JSON. It does not escape HTML, because the payload limit counts bytes.
func encode(v any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // Every value here was read from JSON.
	return bytes.TrimSpace(text.Bytes())
}
