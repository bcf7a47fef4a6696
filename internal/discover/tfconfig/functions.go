package tfconfig

import (
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// call evaluates the functions and operators with which people build paths
// and state addresses. The result of any other is unknown.
func (s *Scope) call(e *Expr, env *binding) Value {
	arg := func(i int) Value {
		if i >= len(e.args) {
			return nil
		}
		return s.eval(e.args[i], env)
	}
	all := func() []Value { return lo.Times(len(e.args), arg) }
	switch e.text {
	case "==", "!=", "&&", "||", "!":
		return logic(e.text, arg(0), arg(1))
	case "tostring", "tolist", "tomap", "sensitive", "nonsensitive", "pathexpand":
		return arg(0)
	case "try", "coalesce", "coalescelist":
		if first := arg(0); len(first) == 1 && first[0].text != "" && !strings.Contains(first[0].text, Hole) && !s.mayFail(e.args[0], env) {
			return first
		}
		return union(all()...)
	case "lookup":
		object, key := arg(0), arg(1)
		found := object.index(key)
		if _, known := key.Known(); known && found != nil && !found.mayBeAbsent() && len(object) == 1 && object[0].collection != nil && object[0].exact {
			return found
		}
		return union(found, arg(2))
	case "element", "one":
		return arg(0).index(unknown())
	case "toset":
		_, values := arg(0).entries()
		return setOf(values)
	case "keys":
		keys, _ := arg(0).entries()
		return listOf(false, keys)
	case "values", "sort", "distinct", "compact", "reverse", "slice", "setsubtract":
		_, values := arg(0).entries()
		return listOf(false, values)
	case "concat", "setunion":
		_, values := union(all()...).entries()
		return listOf(false, values)
	case "flatten":
		return listOf(false, flatten(arg(0), 8))
	case "merge":
		return merge(all())
	case "fileset":
		return s.fileset(func() Value { return arg(0) }, arg(1))
	case "file":
		return Value{{text: Hole, origin: &origin{paths: arg(0)}}}
	case "templatefile":
		return Value{{text: Hole, origin: &origin{arg(0), s.Template(arg(1))}}}
	case "jsondecode":
		return s.decode(arg(0), DataJSON)
	case "yamldecode":
		return s.decode(arg(0), DataYAML)
	case "format":
		return format(all())
	case "formatlist":
		args := all()
		for i, v := range args {
			args[i] = flatten(v, 1)
		}
		return listOf(false, format(args))
	case "join":
		return join(arg(0), arg(1))
	case "split":
		return split(arg(0), arg(1))
	case "abspath":
		return arg(0).mapTexts(s.abspath)
	case "dirname":
		return arg(0).mapTexts(func(p string) string { return unlessHole(p, path.Dir(p), path.Dir(p)+"/"+Hole) })
	case "basename":
		return arg(0).mapTexts(func(p string) string { return strings.ReplaceAll(path.Base(p), Checkout[1:], Hole) })
	case "lower":
		return arg(0).mapTexts(strings.ToLower)
	case "upper":
		return arg(0).mapTexts(strings.ToUpper)
	case "trimspace", "chomp":
		return arg(0).mapTexts(strings.TrimSpace)
	case "trimprefix", "trimsuffix", "trim", "replace":
		return edit(e.text, arg(0), arg(1), arg(2))
	}
	return unknown()
}

// unlessHole returns exact, or else wide when the last part of p is computed and so may have slashes.
func unlessHole(p, exact, wide string) string {
	switch base := path.Base(p); {
	case !strings.Contains(base, Hole):
		return exact
	case base == p:
		return Hole
	}
	return wide
}

func (s *Scope) abspath(p string) string {
	switch {
	case path.IsAbs(p), strings.HasPrefix(p, Hole):
		return p
	case strings.Contains(p, Hole):
		return s.cwd() + "/" + p
	}
	return path.Join(s.cwd(), p)
}

// GlobHoles turns a pattern into a text with a hole for its wildcards.
func GlobHoles(pattern string) string {
	first, last := strings.IndexAny(pattern, `*?[{\`), strings.LastIndexAny(pattern, `*?]}\`)
	if first < 0 || last < first {
		return pattern
	}
	return pattern[:first] + Hole + pattern[last+1:]
}

func logic(operator string, a, b Value) Value {
	x, knownX := a.Known()
	y, knownY := b.Known()
	switch {
	case operator == "!" && knownX:
		return boolean(x == "false")
	case operator == "&&" && (x == "false" || y == "false"):
		return boolean(false)
	case operator == "||" && (x == "true" || y == "true"):
		return boolean(true)
	case !knownX || !knownY:
		return unknown()
	case operator == "==" || operator == "!=":
		return boolean((x == y) == (operator == "=="))
	}
	return boolean(operator == "&&")
}

// setOf returns a set, whose keys are its values.
func setOf(values Value) Value {
	return Value{{collection: &collection{list: true, members: []member{{values, values}}}}}
}

func flatten(v Value, depth int) Value {
	lists, rest := lo.FilterReject(v, func(o option, _ int) bool { return o.collection != nil && o.list && depth > 0 })
	if len(lists) == 0 {
		return v
	}
	_, items := lists.entries()
	return union(rest, flatten(items, depth-1))
}

func merge(objects []Value) Value {
	merged := new(collection)
	for _, object := range objects {
		if len(object) == 1 && object[0].collection != nil && object[0].decoded && object[0].exact && len(object[0].members) <= maxMerged {
			// What the data sets replaces the defaults before it.
			merged.members = slices.DeleteFunc(merged.members, func(m member) bool {
				_, known := m.key.Known()
				return known && slices.ContainsFunc(object[0].members, func(set member) bool { return slices.Equal(set.key, m.key) })
			})
		}
		for _, o := range object {
			if o.collection == nil || len(merged.members)+len(o.members) > maxOptions {
				merged.members = append(merged.members, member{unknown(), unknown()})
				continue
			}
			merged.members = append(merged.members, o.members...)
			if merged.decoded = merged.decoded || o.decoded; o.decoded && len(object) > 1 {
				// Each of several items may lack what another has.
				keys, _ := Value{o}.entries()
				merged.members = append(merged.members, member{keys, absent()})
			}
		}
	}
	return Value{{collection: merged}}
}

func format(args []Value) Value {
	if len(args) == 0 {
		return unknown()
	}
	var results []Value
	for _, layout := range args[0].Texts() {
		var parts []Value
		for rest := args[1:]; ; {
			before, verb, found := strings.Cut(layout, "%")
			parts = append(parts, Text(before))
			end := strings.IndexAny(verb, "%svdqtbfegxXoEG")
			if !found || end < 0 {
				break
			}
			switch layout = verb[end+1:]; {
			case verb[end] == '%':
				parts = append(parts, Text("%"))
			case end == 0 && strings.Contains("svd", verb[:1]) && len(rest) > 0:
				parts, rest = append(parts, rest[0]), rest[1:]
			default:
				// A width or an index makes the remaining arguments uncertain too.
				parts, rest = append(parts, unknown()), nil
			}
		}
		results = append(results, concat(parts...))
	}
	return union(results...)
}

func join(separator, list Value) Value {
	var results []Value
	for _, o := range list {
		if o.collection == nil || !o.exact {
			results = append(results, unknown())
			continue
		}
		var parts []Value
		for _, m := range o.members {
			parts = append(parts, separator, m.value)
		}
		results = append(results, concat(parts[min(1, len(parts)):]...))
	}
	return union(results...)
}

func split(separator, v Value) Value {
	sep, knownSep := separator.Known()
	text, known := v.Known()
	// Nobody knows how many parts the checkout's own path has.
	if !knownSep || !known || strings.Contains(text, Checkout) {
		return unknown()
	}
	return listOf(true, lo.Map(strings.Split(text, sep), func(item string, _ int) Value { return Text(item) })...)
}

func edit(function string, v, first, second Value) Value {
	old, known := first.Known()
	replacement, knownReplacement := second.Known()
	isRegexp := len(old) > 1 && old[0] == '/' && old[len(old)-1] == '/'
	if !known || function == "replace" && (!knownReplacement || isRegexp || old == "") {
		return unknown()
	}
	return slices.Compact(v.mapTexts(func(text string) string {
		switch function {
		case "trimprefix":
			return strings.TrimPrefix(text, old)
		case "trimsuffix":
			return strings.TrimSuffix(text, old)
		case "trim":
			return strings.Trim(text, old)
		}
		if strings.Count(text, old)*len(replacement) > maxText {
			return Hole
		}
		return strings.ReplaceAll(text, old, replacement)
	}))
}
