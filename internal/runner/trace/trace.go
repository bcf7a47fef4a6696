package trace

import (
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
)

// Facts are what a configuration does not say of its secrets.
type Facts struct {
	// Variables names the root module's that are secret, whether or not they are declared to be.
	Variables []string
	// Marks has what the engine marks in each block, such as a provider's sensitive attributes.
	Marks map[string]plan.Origin
	// Remote names the secret outputs of each terraform_remote_state. While it is nil, all are.
	Remote map[string][]string
	// Stored is where earlier applies have put secrets.
	Stored plan.SecretPaths
}

// AllOutputs, in Facts.Remote, stands for every output of a state.
const AllOutputs = "*"

// Tracer tells the origins of one stack's values. It is a plan.Trace, and is not safe for concurrent use.
type Tracer struct {
	dir     string
	modules map[string]*module
	facts   Facts
	stored  func(block string) origin
	// copied has the variables and locals that are put, as they are, in a sensitive place.
	copied map[string]bool
	// found has the origins that have been worked out, by address.
	found map[string]origin
	// assigned has the variable that each var file sets at each place.
	assigned map[string]hclsyntax.Attributes
}

// New reads the root module in dir, and the modules that init has installed there.
func New(dir string, facts Facts) *Tracer {
	t := &Tracer{dir: dir, modules: readModules(dir), assigned: map[string]hclsyntax.Attributes{}}
	t.Learn(facts)
	return t
}

// Learn replaces the facts.
func (t *Tracer) Learn(facts Facts) {
	t.facts, t.stored, t.copied, t.found = facts, facts.Stored.Origins(), map[string]bool{}, map[string]origin{}
	t.eachSensitivePlace(t.noteCopy)
}

func (t *Tracer) blocks(prefix, name string) []*hclsyntax.Block {
	if m := t.modules[prefix]; m != nil {
		return m.blocks[name]
	}
	return nil
}

func (t *Tracer) eachBlock(visit func(prefix, name string, blocks []*hclsyntax.Block)) {
	for prefix, m := range t.modules {
		for name, blocks := range m.blocks {
			visit(prefix, name, blocks)
		}
	}
}

var modulePath = regexp.MustCompile(`^(?:module\.[^.]+\.)*`)

// split takes a block's address apart.
func split(block string) (prefix, name string) {
	prefix = modulePath.FindString(block)
	return prefix, block[len(prefix):]
}

// caller returns the module block that calls a module.
func caller(prefix string) (parent, name string) { return split(strings.TrimSuffix(prefix, ".")) }

// once works an origin out the first time that it is asked for. A cycle, which the engine refuses, ends in Outside.
func (t *Tracer) once(key string, find func() origin) origin {
	if _, known := t.found[key]; !known {
		t.found[key] = origin{Source: plan.Outside}
		t.found[key] = find()
	}
	return t.found[key]
}

// within is the scope of a block's arguments.
func (t *Tracer) within(prefix, name string) scope {
	return scope{Tracer: t, prefix: prefix}.iterating("each", t.forEach(prefix, name))
}

func (t *Tracer) forEach(prefix, name string) origin {
	return t.once(prefix+name+" for_each", func() origin {
		o := join(scope{Tracer: t, prefix: prefix}.all(arguments(t.blocks(prefix, name), "for_each")...)...)
		if o.Items != nil {
			// It takes no list, so a variable's type has made this one a set.
			o = o.Join(o.Items.Whole())
		}
		return o
	})
}

func (t *Tracer) repeated(prefix, name string) bool {
	blocks := t.blocks(prefix, name)
	return len(arguments(blocks, "for_each"))+len(arguments(blocks, "count")) > 0
}

// instances is the origin of a reference to a block, given that of one instance.
func (t *Tracer) instances(prefix, name string, one origin) origin {
	switch {
	case len(arguments(t.blocks(prefix, name), "for_each")) > 0:
		return t.forEach(prefix, name).Whole().Join(origin{Rest: &one})
	case t.repeated(prefix, name):
		return origin{Items: &one}
	}
	return one
}

// named is the origin of what a name, such as local.tags, refers to in a module.
func (t *Tracer) named(prefix, name string) origin {
	return t.once(prefix+name, func() (o origin) {
		blocks := t.blocks(prefix, name)
		switch kind, own, _ := strings.Cut(name, "."); {
		case blocks == nil:
			return origin{Source: plan.Near}
		case kind == "var":
			o = t.variable(prefix, own, blocks)
		case kind == "local" || kind == "output":
			values := arguments(blocks, "value")
			if o = join(t.within(prefix, name).all(values...)...); sensitive(blocks) {
				o = marked(o, values)
			}
		case kind == "module":
			return t.instances(prefix, name, t.outputs(prefix+name+"."))
		default:
			return t.instances(prefix, name, t.referred(prefix, name))
		}
		if t.copied[prefix+name] {
			o.Source = max(o.Source, plan.Outside)
		}
		return o
	})
}

func (t *Tracer) variable(prefix, name string, blocks []*hclsyntax.Block) origin {
	if prefix == "" {
		o := join(scope{Tracer: t}.all(arguments(blocks, "default")...)...)
		if sensitive(blocks) {
			return origin{Source: plan.Marked}
		} else if slices.Contains(t.facts.Variables, name) {
			return origin{Source: plan.Unmarked}
		}
		return o
	}
	parent, call := caller(prefix)
	values := t.given(prefix, name)
	o := join(t.within(parent, call).all(values...)...)
	if sensitive(blocks) {
		return marked(o, values)
	} else if slices.ContainsFunc(arguments(blocks, "type"), isSetType) {
		return asSet(o)
	}
	return o
}

func isSetType(constraint hclsyntax.Expression) bool {
	call, ok := constraint.(*hclsyntax.FunctionCallExpr)
	return ok && call.Name == "set"
}

// given returns what a module's caller gives a variable, or else its default.
func (t *Tracer) given(prefix, name string) []hclsyntax.Expression {
	if values := arguments(t.blocks(caller(prefix)), name); prefix != "" && values != nil {
		return values
	}
	return arguments(t.blocks(prefix, "var."+name), "default")
}

func (t *Tracer) outputs(prefix string) origin {
	m := t.modules[prefix]
	if m == nil {
		return origin{Source: plan.Near}
	}
	o := origin{Keys: map[string]origin{}}
	for name := range m.blocks {
		if output, ok := strings.CutPrefix(name, plan.OutputBlock); ok {
			o.Keys[output] = t.named(prefix, name)
		}
	}
	return o
}

// resource is the origin of one instance's attributes.
func (t *Tracer) resource(prefix, name string) origin {
	return t.once(prefix+name+" instance", func() (o origin) {
		marks := t.facts.Marks[prefix+name]
		blocks := slices.DeleteFunc(slices.Clone(t.blocks(prefix, name)), func(block *hclsyntax.Block) bool { return block.Type == "removed" })
		for _, block := range blocks {
			o = o.Join(t.within(prefix, name).body(block.Body, metaArguments...))
		}
		for _, key := range ignored(blocks, lo.Keys(o.Keys)) {
			// Its value is whatever the state has.
			o = o.Join(origin{Keys: map[string]origin{key: t.stored(prefix + name).At(key).Join(origin{Source: plan.Outside})}})
		}
		switch {
		case len(blocks) == 0:
			return marks.Join(origin{Source: lo.Ternary(marks.Secret() || t.stored(prefix+name).Secret(), plan.Near, plan.Outside)})
		case strings.HasPrefix(name, "ephemeral."):
			// No plan says which of its attributes are sensitive, or what they are.
			return origin{Source: plan.Marked, Opaque: true}
		case strings.HasPrefix(name, "terraform_data."):
			o = o.Join(marks)
			o.Keys, o.Rest = lo.Assign(o.Keys, map[string]origin{"output": o.At("input"), "id": {}}), &origin{Source: plan.Outside}
			return o
		case strings.HasPrefix(name, remoteState):
			marks = marks.Join(origin{Keys: map[string]origin{"outputs": t.remoteOutputs(prefix + name)}})
		case t.stored(prefix + name).Secret(), slices.ContainsFunc(lo.Keys(o.Keys), func(key string) bool { return marks.At(key).Secret() }):
			o.Rest = &origin{Source: plan.Near}
		}
		return t.withDefaults(name, o).Join(marks)
	})
}

// ignored returns those of a resource's arguments that ignore_changes covers, if only in part.
func ignored(blocks []*hclsyntax.Block, all []string) (keys []string) {
	for _, block := range blocks {
		for _, list := range arguments(inner(block.Body, "lifecycle"), "ignore_changes") {
			items, problems := hcl.ExprList(list)
			if problems.HasErrors() {
				return all
			}
			for _, item := range items {
				steps, _ := hcl.RelTraversalForExpr(item)
				if len(names(steps)) == 0 {
					return all
				}
				keys = append(keys, names(steps)[0])
			}
		}
	}
	return keys
}

// referred is resource as other blocks see it. The output of a terraform_data is its input without the marks.
func (t *Tracer) referred(prefix, name string) origin {
	o := t.resource(prefix, name)
	if strings.HasPrefix(name, "terraform_data.") {
		o.Keys = lo.Assign(o.Keys, map[string]origin{"output": o.At("output").WithoutMarks()})
	}
	return o
}

const remoteState = "data.terraform_remote_state."

func (t *Tracer) remoteOutputs(block string) origin {
	names := t.facts.Remote[block]
	if t.facts.Remote == nil || slices.Contains(names, AllOutputs) {
		return origin{Rest: &origin{Source: plan.Unmarked, Opaque: true}}
	}
	return origin{Keys: lo.SliceToMap(names, func(name string) (string, origin) { return name, origin{Source: plan.Unmarked} })}
}

// RemoteStates lists the blocks that read another state.
func (t *Tracer) RemoteStates() (blocks []string) {
	t.eachBlock(func(prefix, name string, _ []*hclsyntax.Block) {
		if strings.HasPrefix(name, remoteState) {
			blocks = append(blocks, prefix+name)
		}
	})
	return blocks
}

// Planned is the origin of what the configuration gives a resource, or one of the root module's outputs.
func (t *Tracer) Planned(block string) origin {
	if strings.HasPrefix(block, plan.OutputBlock) {
		return t.named("", block)
	}
	prefix, name := split(block)
	if strings.HasPrefix(name, "action.") {
		return t.resource(prefix, name).At("config").Any()
	}
	return t.resource(prefix, name)
}

// Stored is the origin of what earlier applies gave a block.
func (t *Tracer) Stored(block string) origin { return t.stored(block) }

// Paths lists where an apply of the configuration puts secrets without marks.
func (t *Tracer) Paths() (paths plan.SecretPaths) {
	t.eachBlock(func(prefix, name string, blocks []*hclsyntax.Block) {
		if kind := blocks[0].Type; kind == "resource" || kind == "data" || kind == "output" && prefix == "" {
			paths = append(paths, plan.PathsOf(prefix+name, t.Planned(prefix+name))...)
		}
		paths = append(paths, plan.PathsOf(prefix+name+keysSuffix, t.forEach(prefix, name).Whole())...)
	})
	return paths.With(nil)
}

var instanceKey = regexp.MustCompile(`\["(?:[^"\\]|\\.)*"\]`)

// Address hides the instance keys that are made from a secret.
func (t *Tracer) Address(address string) string {
	var shown strings.Builder
	done := 0
	for _, key := range instanceKey.FindAllStringIndex(address, -1) {
		if block := plan.BlockOf(address[:key[0]]); t.keyedBySecret(block) {
			shown.WriteString(address[done:key[0]] + "[" + plan.Sensitive + "]")
			done = key[1]
		}
	}
	return shown.String() + address[done:]
}

func (t *Tracer) keyedBySecret(block string) bool {
	return t.forEach(split(block)).Source >= plan.Marked || t.stored(block+keysSuffix).Secret()
}

// keysSuffix makes of a block's address one for its instance keys.
const keysSuffix = "[]"
