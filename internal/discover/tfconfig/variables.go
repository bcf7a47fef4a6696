package tfconfig

import (
	"slices"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// variable returns what a variable could be, by the engine's order of precedence.
func (s *Scope) variable(name string) Value {
	v := s.given(name)
	if v == nil || v.mayBeAbsent() {
		defaults := s.Module.definitions("var", name)
		for _, e := range defaults {
			v = union(v, s.Eval(e))
		}
		if len(defaults) == 0 && s.via == nil {
			v = unknown()
		}
	}
	switch {
	case s.via == nil && s.root.Open:
		return union(v, unknown())
	case s.via == nil && slices.Contains(s.root.Fed, name):
		return unknown()
	case s.root.Open && hasDefaults(s.typeOf(name)) && v.hasDecoded(map[*collection]bool{}):
		// The type fills in what the data leaves out.
		return union(v, unknown())
	}
	return v
}

// given returns the value that a module's caller, or the stack's var files or settings, give a variable.
func (s *Scope) given(name string) Value {
	if s.via != nil {
		return s.caller.eval(s.via.body.field(name), s.caller.bind(s.via.loop))
	}
	for _, f := range slices.Backward(s.root.VarFiles) {
		if v := s.Attribute(f, name); v != nil {
			return v
		}
	}
	text, ok := s.root.Variables[name]
	// A var file wins even with a null.
	if !ok || slices.ContainsFunc(s.root.VarFiles, func(f *File) bool { return f.sets(name) }) {
		return nil
	}
	return s.fromEnvironment(text, s.typeOf(name))
}

func (f *File) sets(name string) bool {
	return slices.ContainsFunc(f.named, func(d definition) bool { return d.name == name })
}

func (s *Scope) typeOf(name string) *Expr {
	if types := s.Module.definitions("type", name); len(types) > 0 {
		return types[0]
	}
	return nil
}

// fromEnvironment reads the text of a TF_VAR_: as it is for a primitive type or none, and otherwise as HCL.
func (s *Scope) fromEnvironment(text string, kind *Expr) Value {
	if kind == nil || kind.text == "string" {
		return Text(text)
	}
	if primitive, ok := map[string]cty.Type{"number": cty.Number, "bool": cty.Bool}[kind.text]; ok {
		converted, err := convert.Convert(cty.StringVal(text), primitive)
		if err != nil {
			return unknown()
		}
		return s.Eval(fromValue(converted))
	}
	f := Parse([]byte("value = (\n"+text+"\n)\n"), Values)
	if f.Problem != nil {
		return unknown()
	}
	return s.Attribute(f, "value")
}

// hasDefaults reports whether a type gives an optional attribute a default.
func hasDefaults(kind *Expr) bool {
	return kind != nil && (kind.op == opCall && kind.text == "optional" && len(kind.args) > 1 || slices.ContainsFunc(kind.args, hasDefaults))
}
