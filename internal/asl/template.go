package asl

import (
	"fmt"
	"slices"
	"strings"
)

type constant struct{ value value }

func (c constant) eval(environment) (value, error) { return c.value, nil }

type arrayTemplate []expression

func (t arrayTemplate) eval(env environment) (value, error) { return t.evalEach(env) }

func (t arrayTemplate) evalEach(env environment) ([]value, error) {
	items := make([]value, len(t))
	for i, item := range t {
		var err error
		if items[i], err = item.eval(env); err != nil {
			return nil, err
		}
	}
	return items, nil
}

type objectTemplate struct {
	keys   []string
	values arrayTemplate
}

func (t objectTemplate) eval(env environment) (value, error) {
	values, err := t.values.evalEach(env)
	if err != nil {
		return nil, err
	}
	o := newObject()
	for i, key := range t.keys {
		o.set(key, values[i])
	}
	return o, nil
}

// parseTemplate reads Parameters, ItemSelector or ResultSelector.
func parseTemplate(v value) (expression, error) {
	switch v := v.(type) {
	case []value:
		t := make(arrayTemplate, len(v))
		for i, item := range v {
			var err error
			if t[i], err = parseTemplate(item); err != nil {
				return nil, err
			}
		}
		return t, nil
	case *object:
		var t objectTemplate
		for _, key := range v.keys {
			name, dynamic := strings.CutSuffix(key, ".$")
			if slices.Contains(t.keys, name) || slices.Contains(v.repeated, key) {
				return nil, fmt.Errorf("%q is given twice", name)
			}
			parse := parseTemplate
			if dynamic {
				parse = parseDynamic
			}
			item, err := parse(v.values[key])
			if err != nil {
				return nil, fmt.Errorf("%q: %w", key, err)
			}
			t.keys, t.values = append(t.keys, name), append(t.values, item)
		}
		return t, nil
	}
	return constant{v}, nil
}

// parseDynamic reads a path or a call of an intrinsic function.
func parseDynamic(v value) (expression, error) {
	text, _ := v.(string)
	switch {
	case strings.HasPrefix(text, "$"):
		return parsePath(text)
	case strings.HasPrefix(text, "States."):
		return parseIntrinsic(text)
	}
	return nil, fmt.Errorf("%s is neither a path nor an intrinsic function", encode(v))
}
