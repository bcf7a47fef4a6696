package asl

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A path is JSONPath as Step Functions reads it. The libraries follow RFC 9535
// instead, which has other rules for names, escapes and missing members.
type path struct {
	text string
	// inContext is true of a path that starts with $$.
	inContext bool
	segments  []segment
	// plural is true of a path that gives an array of all its matches.
	plural bool
}

type segmentKind int

const (
	byName segmentKind = iota
	byIndex
	bySlice
	byWildcard
)

type segment struct {
	kind     segmentKind
	name     string
	from, to int
}

var (
	rootPath = &path{text: "$"}

	nameSegment     = regexp.MustCompile(`^\.([^.\[\]()*?@,\\\s]+)`)
	quotedSegment   = regexp.MustCompile(`^\.?\[\s*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")\s*\]`)
	indexSegment    = regexp.MustCompile(`^\.?\[\s*(-?\d{1,9})\s*\]`)
	sliceSegment    = regexp.MustCompile(`^\.?\[\s*(-?\d{1,9})?\s*:\s*(-?\d{1,9})?\s*\]`)
	wildcardSegment = regexp.MustCompile(`^(?:\.\*|\.?\[\s*\*\s*\])`)
)

func parsePath(text string) (*path, error) {
	rest, ok := strings.CutPrefix(text, "$")
	if !ok {
		return nil, fmt.Errorf("path %q does not start with $", text)
	}
	p := &path{text: text}
	rest, p.inContext = strings.CutPrefix(rest, "$")
	for rest != "" {
		s, length := parseSegment(rest)
		if length == 0 {
			return nil, fmt.Errorf("path %q is not supported from %q on: use names, indexes, slices and wildcards", text, rest)
		}
		p.segments = append(p.segments, s)
		p.plural = p.plural || s.kind == bySlice || s.kind == byWildcard
		rest = rest[length:]
	}
	return p, nil
}

func parseSegment(text string) (s segment, length int) {
	if m := nameSegment.FindStringSubmatch(text); m != nil {
		return segment{kind: byName, name: m[1]}, len(m[0])
	}
	if m := quotedSegment.FindStringSubmatch(text); m != nil {
		// A backslash stays in the name, unless it protects the closing quote.
		name := strings.ReplaceAll(m[1], `\'`, `'`) + strings.ReplaceAll(m[2], `\"`, `"`)
		return segment{kind: byName, name: name}, len(m[0])
	}
	if m := indexSegment.FindStringSubmatch(text); m != nil {
		index, _ := strconv.Atoi(m[1])
		return segment{kind: byIndex, from: index}, len(m[0])
	}
	if m := sliceSegment.FindStringSubmatch(text); m != nil {
		s = segment{kind: bySlice, to: maxPayload}
		s.from, _ = strconv.Atoi(m[1])
		if m[2] != "" {
			s.to, _ = strconv.Atoi(m[2])
		}
		return s, len(m[0])
	}
	return segment{kind: byWildcard}, len(wildcardSegment.FindString(text))
}

// environment is what an expression can read.
type environment struct {
	input value
	// context builds the context object, which few expressions need.
	context func() value
}

func (e environment) with(input value) environment {
	e.input = input
	return e
}

// An expression is a path, an intrinsic function, a template or a constant.
type expression interface {
	eval(environment) (value, error)
}

func (p *path) eval(env environment) (value, error) {
	matches := []value{env.input}
	if p.inContext {
		matches[0] = env.context()
	}
	for _, s := range p.segments {
		next := []value{}
		for _, match := range matches {
			next = append(next, s.choose(match)...)
		}
		matches = next
	}
	if p.plural {
		return matches, nil
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("path %s matches nothing", p.text)
	}
	return matches[0], nil
}

func (s segment) choose(v value) []value {
	switch v := v.(type) {
	case *object:
		if child, ok := v.values[s.name]; ok && s.kind == byName {
			return []value{child}
		}
		if s.kind == byWildcard {
			children := make([]value, len(v.keys))
			for i, key := range v.keys {
				children[i] = v.values[key]
			}
			return children
		}
	case []value:
		from, to := fromEnd(s.from, len(v)), fromEnd(s.to, len(v))
		switch {
		case s.kind == byWildcard:
			return v
		case s.kind == byIndex && from >= 0 && from < len(v):
			return v[from : from+1]
		case s.kind == bySlice && max(from, 0) < min(to, len(v)):
			return v[max(from, 0):min(to, len(v))]
		}
	}
	return nil
}

func fromEnd(index, length int) int {
	if index < 0 {
		return length + index
	}
	return index
}

// place applies a ResultPath. A nil path discards the result.
func (p *path) place(input, result value) (value, error) {
	if p == nil {
		return input, nil
	}
	output, err := placeAt(input, p.segments, result)
	if err != nil {
		return nil, &Error{Name: "States.ReferencePathConflict", Cause: fmt.Sprintf("ResultPath %s: %v", p.text, err)}
	}
	return output, nil
}

func placeAt(target value, segments []segment, result value) (value, error) {
	if len(segments) == 0 {
		return result, nil
	}
	s := segments[0]
	if o, ok := target.(*object); ok && s.kind == byName {
		child, ok := o.values[s.name]
		if !ok {
			child = newObject()
		}
		child, err := placeAt(child, segments[1:], result)
		o = o.clone()
		o.set(s.name, child)
		return o, err
	}
	if items, ok := target.([]value); ok && s.kind == byIndex && len(s.choose(items)) == 1 {
		items = append([]value{}, items...)
		index := fromEnd(s.from, len(items))
		var err error
		items[index], err = placeAt(items[index], segments[1:], result)
		return items, err
	}
	return nil, errors.New("the input has another shape")
}

// filter applies an InputPath or an OutputPath. A nil path gives {}.
func (p *path) filter(env environment) (value, error) {
	if p == nil {
		return newObject(), nil
	}
	return p.eval(env)
}
