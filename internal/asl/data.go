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
	// tree is decoded JSON, with a path or a fromContext for each field that ended in ".$".
	tree    any
	context []string
}

type fromContext struct{}

func (t *template) reads(contextPath string) bool { return slices.Contains(t.context, contextPath) }

func (t *template) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var fields map[string]any
	if decoder.Decode(&fields) != nil {
		return errors.New("it must be an object")
	}
	var err error
	t.tree, err = t.parse(fields)
	return err
}

func (t *template) parse(node any) (_ any, err error) {
	fields, ok := node.(map[string]any)
	if !ok {
		return mapItems(node, t.parse)
	}
	parsed := map[string]any{}
	for key, value := range fields {
		name, dynamic := strings.CutSuffix(key, ".$")
		if _, twice := parsed[name]; twice {
			return nil, fmt.Errorf("%q is given twice", name)
		}
		switch text := fmt.Sprint(value); {
		case !dynamic:
			parsed[name], err = t.parse(value)
		case text == taskToken || text == itemValue:
			parsed[name], t.context = fromContext{}, append(t.context, text)
		default:
			var p path
			err = p.UnmarshalText([]byte(text))
			parsed[name] = p
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w", key, err)
		}
	}
	return parsed, nil
}

// fill makes the payload. context is the task's token or the Map's item.
func (t *template) fill(input json.RawMessage, context any) (json.RawMessage, error) {
	if t.tree == nil {
		return input, nil
	}
	var fill func(node any) (any, error)
	fill = func(node any) (_ any, err error) {
		switch node := node.(type) {
		case path:
			return node.find(input)
		case fromContext:
			return context, nil
		case map[string]any:
			filled := map[string]any{}
			for name, value := range node {
				if filled[name], err = fill(value); err != nil {
					return nil, err
				}
			}
			return filled, nil
		}
		return mapItems(node, fill)
	}
	filled, err := fill(t.tree)
	return encode(filled), err
}

// mapItems converts each item of an array, and returns anything else as it is.
func mapItems(node any, convert func(any) (any, error)) (_ any, err error) {
	items, ok := node.([]any)
	if !ok {
		return node, nil
	}
	converted := make([]any, len(items))
	for i, item := range items {
		if converted[i], err = convert(item); err != nil {
			return nil, err
		}
	}
	return converted, nil
}

// encode writes compact JSON. It does not escape HTML, because the payload limit counts bytes.
func encode(v any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // Every value here was read from JSON.
	return bytes.TrimSpace(text.Bytes())
}
