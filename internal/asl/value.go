package asl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
)

// value is a JSON value: nil, bool, string, json.Number, []value or *object.
// Values are shared, so none changes once it is built.
type value = any

// object keeps its keys in order, which States.JsonToString makes visible.
type object struct {
	keys   []string
	values map[string]value
	// repeated lists the keys that the source text gave more than once.
	repeated []string
}

type member struct {
	key   string
	value value
}

func newObject(members ...member) *object {
	o := &object{values: make(map[string]value, len(members))}
	for _, m := range members {
		o.set(m.key, m.value)
	}
	return o
}

func (o *object) set(key string, v value) {
	if _, ok := o.values[key]; !ok {
		o.keys = append(o.keys, key)
	}
	o.values[key] = v
}

func (o *object) clone() *object {
	return &object{keys: slices.Clone(o.keys), values: maps.Clone(o.values)}
}

func number(n int64) json.Number { return json.Number(strconv.FormatInt(n, 10)) }

func decode(text []byte) (value, error) {
	// This checks the syntax, the depth and that nothing follows.
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decodeNext(decoder)
}

func decodeNext(decoder *json.Decoder) (value, error) {
	token, err := decoder.Token()
	if _, nested := token.(json.Delim); !nested {
		return token, err
	}
	items := []value{}
	for decoder.More() {
		item, err := decodeNext(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || token == json.Delim('[') {
		return items, err
	}
	o := newObject()
	for pair := range slices.Chunk(items, 2) {
		key := pair[0].(string)
		if _, ok := o.values[key]; ok {
			o.repeated = append(o.repeated, key)
		}
		o.set(key, pair[1])
	}
	return o, nil
}

// encode writes compact JSON. It escapes no more than it must, because the
// payload limit counts bytes.
func encode(v value) []byte { return appendJSON(nil, v) }

func appendJSON(b []byte, v value) []byte {
	switch v := v.(type) {
	case bool:
		return strconv.AppendBool(b, v)
	case json.Number:
		return append(b, v...)
	case string:
		return appendString(b, v)
	case []value:
		b = append(b, '[')
		for i, item := range v {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendJSON(b, item)
		}
		return append(b, ']')
	case *object:
		b = append(b, '{')
		for i, key := range v.keys {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendJSON(append(appendString(b, key), ':'), v.values[key])
		}
		return append(b, '}')
	}
	return append(b, "null"...)
}

var escapes = map[rune]string{'"': `\"`, '\\': `\\`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	for _, r := range s {
		if r >= ' ' && r != '"' && r != '\\' {
			b = append(b, string(r)...)
		} else if escape, ok := escapes[r]; ok {
			b = append(b, escape...)
		} else {
			b = fmt.Appendf(b, `\u%04X`, r)
		}
	}
	return append(b, '"')
}

func equal(a, b value) bool {
	switch a := a.(type) {
	case json.Number:
		order, ok := compareNumbers(a, b)
		return ok && order == 0
	case []value:
		b, ok := b.([]value)
		return ok && slices.EqualFunc(a, b, equal)
	case *object:
		b, ok := b.(*object)
		return ok && maps.EqualFunc(a.values, b.values, equal)
	}
	return a == b
}

func asFloat(v value) (float64, bool) {
	n, _ := v.(json.Number)
	f, err := n.Float64()
	return f, err == nil
}

func asInteger(v value) (int64, bool) {
	f, ok := asFloat(v)
	return int64(f), ok && f == math.Trunc(f) && math.Abs(f) <= 1<<53
}
