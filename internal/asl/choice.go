package asl

import (
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"time"
)

type condition func(environment) (bool, error)

type choice struct {
	test condition
	next string
}

func (s *state) choose(env environment) (string, error) {
	for _, c := range s.choices {
		if ok, err := c.test(env); ok || err != nil {
			return c.next, err
		}
	}
	if s.next == "" {
		return "", errors.New("no choice matches, and there is no Default")
	}
	return s.next, nil
}

// A comparison reports false when either side has another type.
type comparison func(a, b value) (order int, ok bool)

var (
	comparisons = map[string]comparison{
		"String": compareStrings, "Numeric": compareNumbers, "Timestamp": compareTimes, "Boolean": compareBooleans,
	}
	relations = map[string]func(order int) bool{
		"Equals":            func(order int) bool { return order == 0 },
		"LessThan":          func(order int) bool { return order < 0 },
		"LessThanEquals":    func(order int) bool { return order <= 0 },
		"GreaterThan":       func(order int) bool { return order > 0 },
		"GreaterThanEquals": func(order int) bool { return order >= 0 },
	}
	typeTests = map[string]func(value) bool{
		"IsPresent":   func(value) bool { return true },
		"IsNull":      func(v value) bool { return v == nil },
		"IsString":    is[string],
		"IsNumeric":   is[json.Number],
		"IsBoolean":   is[bool],
		"IsTimestamp": func(v value) bool { _, ok := asTime(v); return ok },
	}
	operator = regexp.MustCompile(`^(String|Numeric|Timestamp|Boolean)(Equals|(?:Less|Greater)Than(?:Equals)?)(Path)?$`)
	globPart = regexp.MustCompile(`(?s)\\[\\*]|.`)
)

func is[T any](v value) bool {
	_, ok := v.(T)
	return ok
}

func asTime(v value) (time.Time, bool) {
	text, _ := v.(string)
	t, err := time.Parse(time.RFC3339, text)
	return t, err == nil
}

func compareStrings(a, b value) (int, bool) {
	x, okX := a.(string)
	y, okY := b.(string)
	return cmp.Compare(x, y), okX && okY
}

func compareNumbers(a, b value) (int, bool) {
	x, okX := asFloat(a)
	y, okY := asFloat(b)
	return cmp.Compare(x, y), okX && okY
}

func compareTimes(a, b value) (int, bool) {
	x, okX := asTime(a)
	y, okY := asTime(b)
	return x.Compare(y), okX && okY
}

func compareBooleans(a, b value) (int, bool) { return 0, is[bool](a) && a == b }

func (f *fields) condition() condition {
	defer f.finish()
	if f.has("Not") {
		inner := f.child("Not").condition()
		return func(env environment) (bool, error) {
			ok, err := inner(env)
			return !ok, err
		}
	}
	for _, name := range []string{"And", "Or"} {
		if f.has(name) {
			return f.junction(name)
		}
	}
	f.need("Variable")
	variable := f.path("Variable")
	for _, name := range f.object.keys {
		if test := f.operator(name); test != nil {
			return func(env environment) (bool, error) {
				v, err := variable.eval(env)
				if err != nil && name == "IsPresent" {
					return f.object.values[name] == false, nil
				} else if err != nil {
					return false, err
				}
				return test(v, env)
			}
		}
	}
	f.finish()
	f.refuse("Variable", "has no comparison")
	return nil
}

func (f *fields) junction(name string) condition {
	var parts []condition
	for _, part := range f.children(name) {
		parts = append(parts, part.condition())
	}
	if len(parts) == 0 {
		f.refuse(name, "is empty")
	}
	decisive := name == "Or"
	return func(env environment) (bool, error) {
		for _, part := range parts {
			if ok, err := part(env); ok == decisive || err != nil {
				return ok, err
			}
		}
		return !decisive, nil
	}
}

// operator reads a field that tests the variable. It returns nil for any other.
func (f *fields) operator(name string) func(value, environment) (bool, error) {
	if test, ok := typeTests[name]; ok {
		want := fieldAs[bool](f, name, "true or false")
		return func(v value, _ environment) (bool, error) { return test(v) == want, nil }
	}
	if name == "StringMatches" {
		pattern := glob(f.text(name))
		return func(v value, _ environment) (bool, error) {
			text, ok := v.(string)
			return ok && pattern.MatchString(text), nil
		}
	}
	m := operator.FindStringSubmatch(name)
	if m == nil || m[1] == "Boolean" && m[2] != "Equals" {
		return nil
	}
	compare, holds := comparisons[m[1]], relations[m[2]]
	var operand expression
	if m[3] != "" {
		operand = f.path(name)
	} else {
		v, _ := f.take(name)
		if _, ok := compare(v, v); !ok {
			f.refuse(name, "has a value of the wrong type")
		}
		operand = constant{v}
	}
	return func(v value, env environment) (bool, error) {
		other, err := operand.eval(env)
		order, ok := compare(v, other)
		return ok && holds(order), err
	}
}

func glob(pattern string) *regexp.Regexp {
	var source strings.Builder
	for _, part := range globPart.FindAllString(pattern, -1) {
		switch part {
		case "*":
			source.WriteString(".*")
		case `\*`, `\\`:
			source.WriteString(part)
		default:
			source.WriteString(regexp.QuoteMeta(part))
		}
	}
	return regexp.MustCompile("(?s)^" + source.String() + "$")
}
