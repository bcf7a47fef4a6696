package asl

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
)

// fields reads one object of a definition. It keeps the first complaint, and
// finish refuses whatever was not read, so no field is silently ignored.
type fields struct {
	object *object
	// where starts each complaint.
	where string
	taken []string
	err   *error
}

func (f *fields) refuse(name, format string, args ...any) {
	if *f.err == nil {
		*f.err = fmt.Errorf("%s%s %s", f.where, name, fmt.Sprintf(format, args...))
	}
}

func (f *fields) check(name string, err error) {
	if err != nil {
		f.refuse(name+":", "%v", err)
	}
}

func (f *fields) finish() {
	f.text("Comment")
	for _, name := range f.object.repeated {
		f.refuse(name, "is given twice")
	}
	for _, name := range f.object.keys {
		if !slices.Contains(f.taken, name) {
			f.refuse(name, "is not supported here")
		}
	}
}

func (f *fields) has(name string) bool {
	_, ok := f.object.values[name]
	return ok
}

func (f *fields) need(name string) {
	if !f.has(name) {
		f.refuse(name, "is missing")
	}
}

// either returns which of several exclusive fields is present, or else the first.
func (f *fields) either(names ...string) string {
	present := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !f.has(name) })
	if len(present) > 1 {
		f.refuse(present[0], "cannot be used with %s", present[1])
	}
	return append(present, names[0])[0]
}

func (f *fields) take(name string) (value, bool) {
	f.taken = append(f.taken, name)
	v, ok := f.object.values[name]
	return v, ok
}

func fieldAs[T any](f *fields, name, want string) T {
	v, present := f.take(name)
	typed, ok := v.(T)
	if present && !ok {
		f.refuse(name, "must be %s", want)
	}
	return typed
}

func (f *fields) text(name string) string { return fieldAs[string](f, name, "a string") }

// word reads a string that has few allowed values, of which the first is the default.
func (f *fields) word(name string, allowed ...string) string {
	if !f.has(name) {
		return allowed[0]
	}
	word := f.text(name)
	if !slices.Contains(allowed, word) {
		f.refuse(name, "%q is not supported: use %s", word, strings.Join(allowed, " or "))
	}
	return word
}

func (f *fields) nested(name string, v value, where string) *fields {
	o, ok := v.(*object)
	if !ok {
		f.refuse(name, "must be an object")
		o = newObject()
	}
	return &fields{object: o, where: where, err: f.err}
}

func (f *fields) child(name string) *fields {
	f.need(name)
	v, _ := f.take(name)
	return f.nested(name, v, f.where+name+".")
}

func (f *fields) children(name string) []*fields {
	var children []*fields
	for i, item := range fieldAs[[]value](f, name, "an array") {
		name := fmt.Sprintf("%s[%d]", name, i)
		children = append(children, f.nested(name, item, f.where+name+"."))
	}
	return children
}

// path reads a path, which is $ if absent.
func (f *fields) path(name string) *path {
	if !f.has(name) {
		return rootPath
	}
	p, err := parsePath(f.text(name))
	if err != nil {
		f.check(name, err)
		return rootPath
	}
	return p
}

// nullablePath is path, but returns nil for null.
func (f *fields) nullablePath(name string) *path {
	if v, ok := f.take(name); ok && v == nil {
		return nil
	}
	return f.path(name)
}

func (f *fields) resultPath() *path {
	p := f.nullablePath("ResultPath")
	if p != nil && (p.plural || p.inContext) {
		f.refuse("ResultPath", "must name one place in the input")
	}
	return p
}

// template reads a payload template, which is the whole input if absent.
func (f *fields) template(name string) expression {
	v, ok := f.take(name)
	if !ok {
		return rootPath
	}
	t, err := parseTemplate(v)
	f.check(name, err)
	return t
}

// bounds are the values that a numeric field allows.
type bounds struct {
	least, most float64
	fractions   bool
}

var (
	anyCount   = bounds{least: 0, most: math.MaxInt32}
	anyDelay   = bounds{least: 0, most: 99999999}
	someDelay  = bounds{least: 1, most: 99999999}
	anyPercent = bounds{least: 0, most: 100, fractions: true}
	anyRate    = bounds{least: 1, most: math.MaxInt32, fractions: true}
)

func (b bounds) read(v value) (float64, error) {
	n, ok := asFloat(v)
	_, whole := asInteger(v)
	if ok && n >= b.least && n <= b.most && (whole || b.fractions) {
		return n, nil
	}
	kind := "a whole number"
	if b.fractions {
		kind = "a number"
	}
	return 0, fmt.Errorf("must be %s from %.0f to %.0f", kind, b.least, b.most)
}

func (f *fields) number(name string, b bounds, absent float64) float64 {
	v, ok := f.take(name)
	if !ok {
		return absent
	}
	n, err := b.read(v)
	if err != nil {
		f.refuse(name, "%v", err)
	}
	return n
}

// A quantity is a number from the definition, or from a path into the input.
type quantity func(environment) (float64, error)

// quantity reads the field called name, or its twin that ends in Path.
func (f *fields) quantity(name string, b bounds, absent float64) quantity {
	if f.either(name, name+"Path") == name {
		n := f.number(name, b, absent)
		return func(environment) (float64, error) { return n, nil }
	}
	p := f.path(name + "Path")
	return func(env environment) (float64, error) {
		v, err := p.eval(env)
		if err != nil {
			return 0, err
		}
		if text, ok := v.(string); ok {
			v = json.Number(text)
		}
		n, err := b.read(v)
		if err != nil {
			return 0, fmt.Errorf("%sPath: the value of %s %w", name, p.text, err)
		}
		return n, nil
	}
}
