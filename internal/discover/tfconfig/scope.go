package tfconfig

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// Root is what evaluation knows of a stack.
type Root struct {
	Module *Module
	// Workspace may be a Hole.
	Workspace string
	// VarFiles are in rising order of precedence.
	VarFiles []*File
	// Variables reach the engine as TF_VAR_, so a var file wins over them.
	Variables map[string]string
	// Fed names the variables that take other stacks' outputs, which win over all else.
	Fed []string
	// Open is true to allow that a variable may get another value from outside
	// Git. Paths want that, so as to miss nothing. A state's address does not.
	Open bool
	// Load returns the local module that a source names, or nil.
	Load func(from *Module, source string) *Module
	// Files may be nil, and then every file's content is unknown.
	Files     Files
	rendering int
}

// Scope evaluates expressions in one call of a module.
type Scope struct {
	Module *Module
	// Depth counts the module calls that lead to this scope.
	Depth int
	root  *Root
	// caller and via are nil in the root module.
	caller   *Scope
	via      *SourceCall
	values   map[[2]string]Value
	children map[*SourceCall]*Scope
	loops    map[*loop]*binding
	// variables is set in a template, where nothing else is visible.
	variables Value
}

// binding is a name that a loop gives a value, in a chain that leads outwards.
type binding struct {
	name  string
	value Value
	outer *binding
}

// Scope returns the root module's scope.
func (r *Root) Scope() *Scope { return &Scope{Module: r.Module, root: r} }

// Inside reports whether dir is this scope's module or one that leads to it.
func (s *Scope) Inside(dir string) bool {
	return s != nil && (s.Module.Dir == dir || s.caller.Inside(dir))
}

// Source returns a call's source, or "" when it cannot be told.
func (s *Scope) Source(call *SourceCall) string {
	// OpenTofu allows variables here, and needs their values before it starts.
	source := ""
	for _, text := range s.Eval(call.Source).Texts() {
		// Of the branches of a condition, a local one matters most.
		if !strings.Contains(text, Hole) && !IsLocal(source) {
			source = text
		}
	}
	return source
}

// Enter returns the scope of one of the module's calls. It is nil when the
// source is remote or missing, or calls itself.
func (s *Scope) Enter(call *SourceCall) *Scope {
	child, done := s.children[call]
	if done {
		return child
	}
	if s.children == nil {
		s.children = map[*SourceCall]*Scope{}
	}
	s.children[call] = nil
	if source := s.Source(call); IsLocal(source) {
		if m := s.root.Load(s.Module, source); m != nil && !s.Inside(m.Dir) {
			child = &Scope{Module: m, root: s.root, caller: s, via: call, Depth: s.Depth + 1}
		}
	}
	s.children[call] = child
	return child
}

// Template returns the scope of a template that is given these variables.
func (s *Scope) Template(variables Value) *Scope {
	if variables == nil {
		variables = unknown()
	}
	return &Scope{Module: s.Module, root: s.root, variables: variables}
}

// Eval evaluates an expression that is in no loop.
func (s *Scope) Eval(e *Expr) Value { return s.eval(e, nil) }

// Use evaluates both parts of a use.
func (s *Scope) Use(u Use) (paths, with Value) {
	// The arguments of one block share its loop, which may decode many files.
	env, bound := s.loops[u.loop]
	if !bound && u.loop != nil {
		if s.loops == nil {
			s.loops = map[*loop]*binding{}
		}
		env = s.bind(u.loop)
		s.loops[u.loop] = env
	}
	return s.eval(u.Path, env), s.eval(u.With, env)
}

// Remote evaluates the arguments of a terraform_remote_state. It has none when it is switched off.
func (s *Scope) Remote(r Remote) Value {
	for in, body := s, r.Body; ; in, body = in.caller, in.via.body {
		if count, _ := in.Eval(body.field("count")).Known(); count == "0" {
			return nil
		}
		if in.via == nil {
			return s.eval(r.Body, s.bind(r.loop))
		}
	}
}

// Attribute returns a value from a var file or a backend file, or nil.
func (s *Scope) Attribute(f *File, name string) Value {
	for _, d := range f.named {
		if d.name == name {
			return s.Template(nil).Eval(d.expr)
		}
	}
	return nil
}

func (s *Scope) bind(l *loop) *binding {
	if l == nil {
		return nil
	}
	return s.bindIn(l, s.bind(l.outer))
}

func (s *Scope) bindIn(l *loop, env *binding) *binding {
	over := s.eval(l.over, env)
	keys, values := over.entries()
	if l.object == "" {
		return &binding{l.value, values, &binding{l.key, keys, env}}
	}
	// A list given to for_each was made a set somewhere, as by a variable's type.
	if slices.ContainsFunc(over, func(o option) bool { return o.collection != nil && o.list }) {
		if keys = union(keys, values); l.object == "each" {
			keys = values
		}
	}
	return &binding{l.object, Value{{collection: &collection{members: []member{{Text("key"), keys}, {Text("value"), values}}}}}, env}
}

func (s *Scope) eval(e *Expr, env *binding) Value {
	if e == nil {
		return nil
	}
	switch e.op {
	case opText:
		return Text(e.text)
	case opRef:
		return s.reference(e.text, env)
	case opIndex:
		return s.eval(e.args[0], env).index(s.eval(e.args[1], env))
	case opCall:
		return s.call(e, env)
	case opIf:
		switch condition, _ := s.eval(e.args[0], env).Known(); condition {
		case "true":
			return s.eval(e.args[1], env)
		case "false":
			return s.eval(e.args[2], env)
		}
		return union(s.eval(e.args[1], env), s.eval(e.args[2], env))
	case opFor:
		env = s.bindIn(forLoop(e, nil), env)
		if e.args[2] == nil {
			return listOf(false, s.eval(e.args[1], env))
		}
		return Value{{collection: &collection{members: []member{{s.eval(e.args[2], env), s.eval(e.args[1], env)}}}}}
	}
	parts := lo.Map(e.args, func(arg *Expr, _ int) Value { return s.eval(arg, env) })
	switch e.op {
	case opJoin:
		return concat(parts...)
	case opList:
		return listOf(true, parts...)
	}
	object := &collection{exact: true}
	for pair := range slices.Chunk(parts, 2) {
		object.members = append(object.members, member{pair[0], pair[1]})
	}
	return Value{{collection: object}}
}

func (s *Scope) reference(ref string, env *binding) Value {
	names := strings.Split(ref, ".")
	for env != nil && env.name != names[0] {
		env = env.outer
	}
	var v Value
	switch {
	case env != nil:
		v, names = env.value, names[1:]
	case s.variables != nil:
		v = s.variables
	case isWorkspace(ref):
		return Text(s.root.Workspace)
	case ref == "path.root":
		return Text(".")
	case ref == "path.cwd":
		return Text(s.cwd())
	case ref == "path.module":
		return Text(s.modulePath())
	case len(names) >= 2 && (names[0] == "local" || names[0] == "var"):
		v, names = s.named(names[0], names[1]), names[2:]
	case len(names) >= 3 && names[0] == "module":
		v, names = s.output(names[1], names[2]), names[3:]
	default:
		return unknown()
	}
	for _, name := range names {
		v = v.Field(name)
	}
	// What is not found may still be there, as an optional attribute's default is.
	if v == nil && len(names) > 0 && s.root.Open {
		return unknown()
	}
	return v
}

func (s *Scope) cwd() string { return path.Join(Checkout, s.root.Module.Dir) }

// modulePath is relative to the root module, as the engine's is. It always
// starts with a dot, which marks it as a path wherever it turns up.
func (s *Scope) modulePath() string {
	relative, _ := filepath.Rel("/"+s.root.Module.Dir, "/"+s.Module.Dir) // Both are absolute.
	if IsLocal(relative) {
		return relative
	}
	return "./" + relative
}

func (s *Scope) output(module, name string) Value {
	for _, call := range s.Module.Calls {
		if call.Name == module && call.loop == nil {
			if child := s.Enter(call); child != nil {
				return child.named("output", name)
			}
		}
	}
	return unknown()
}

func (s *Scope) named(kind, name string) Value {
	key := [2]string{kind, name}
	if v, ok := s.values[key]; ok {
		return v
	}
	if s.values == nil {
		s.values = map[[2]string]Value{}
	}
	s.values[key] = unknown() // This is what a definition that refers to itself sees.
	var v Value
	if kind == "var" {
		v = s.variable(name)
	} else {
		definitions := s.Module.definitions(kind, name)
		for _, e := range definitions {
			v = union(v, s.Eval(e))
		}
		if len(definitions) == 0 {
			v = unknown()
		}
	}
	s.values[key] = v
	return v
}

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
	return lo.FirstOrEmpty(s.Module.definitions("type", name))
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
