package trace

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/plan"
)

type origin = plan.Origin

// scope is where an expression stands.
type scope struct {
	*Tracer
	// prefix precedes the addresses of the module's blocks.
	prefix string
	// bound has each, self, and the variables of a for or a dynamic block.
	bound map[string]origin
	// item is the element of the splat that is being read.
	item origin
	// seen, if set, gathers every value on the way to a result, since an error can quote any.
	seen *origin
}

func (s scope) with(name string, o origin) scope {
	s.bound = lo.Assign(s.bound, map[string]origin{name: o})
	return s
}

// iterating binds name.key and name.value, as for_each does.
func (s scope) iterating(name string, collection origin) scope {
	return s.with(name, origin{Keys: map[string]origin{"key": collection.Whole(), "value": collection.Any()}})
}

func join(all ...origin) origin {
	return lo.Reduce(all, func(sum, o origin, _ int) origin { return sum.Join(o) }, origin{})
}

// derived is the origin of what a function or an operator makes of its arguments.
func derived(all ...origin) origin {
	flat := join(all...).Flat()
	flat.Opaque = flat.Source >= plan.Marked
	return flat
}

// chosenBy is what a condition or a key adds to the value that it chooses.
func chosenBy(o origin) origin { return lo.Ternary(o.Secret(), derived(o), origin{}) }

func (s scope) all(exprs ...hclsyntax.Expression) []origin {
	return lo.Map(exprs, func(expr hclsyntax.Expression, _ int) origin { return s.eval(expr) })
}

func (s scope) eval(expr hclsyntax.Expression) origin {
	o := s.evalOnce(expr)
	if s.seen != nil {
		*s.seen = s.seen.Join(o.Flat())
	}
	return o
}

func (s scope) evalOnce(expr hclsyntax.Expression) origin {
	switch e := expr.(type) {
	case *hclsyntax.LiteralValueExpr:
		// A provider fills in what is null.
		return origin{Source: lo.Ternary(e.Val.IsNull(), plan.Outside, plan.Public)}
	case *hclsyntax.ScopeTraversalExpr:
		return s.refer(e.Traversal)
	case *hclsyntax.RelativeTraversalExpr:
		return descend(s.eval(e.Source), e.Traversal)
	case *hclsyntax.IndexExpr:
		return s.index(s.eval(e.Collection), e.Key)
	case *hclsyntax.SplatExpr:
		list := s.eval(e.Source)
		s.item = list.Item()
		return list.Whole().Join(origin{Items: new(s.eval(e.Each))})
	case *hclsyntax.AnonSymbolExpr:
		return s.item
	case *hclsyntax.ParenthesesExpr:
		return s.eval(e.Expression)
	case *hclsyntax.TemplateWrapExpr:
		return s.eval(e.Wrapped)
	case *hclsyntax.TemplateExpr:
		return join(s.all(e.Parts...)...).Flat()
	case *hclsyntax.TemplateJoinExpr:
		return s.eval(e.Tuple).Flat()
	case *hclsyntax.TupleConsExpr:
		// Its elements may become a set, in another order.
		return origin{Items: new(join(s.all(e.Exprs...)...))}
	case *hclsyntax.ObjectConsExpr:
		return s.object(e)
	case *hclsyntax.ObjectConsKeyExpr:
		return s.eval(e.Wrapped)
	case *hclsyntax.ConditionalExpr:
		return join(chosenBy(s.eval(e.Condition)), s.eval(e.TrueResult), s.eval(e.FalseResult))
	case *hclsyntax.UnaryOpExpr:
		return derived(s.eval(e.Val))
	case *hclsyntax.BinaryOpExpr:
		operands := s.all(e.LHS, e.RHS)
		if (e.Op == hclsyntax.OpEqual || e.Op == hclsyntax.OpNotEqual) && (blank(e.LHS) || blank(e.RHS)) {
			// That a secret is set says nothing of it.
			return origin{}
		}
		return derived(operands...)
	case *hclsyntax.ForExpr:
		return s.loop(e)
	case *hclsyntax.FunctionCallExpr:
		return s.call(e)
	}
	return origin{Source: plan.Outside}
}

// constant returns the value of an expression that refers to nothing.
func constant(expr hcl.Expression) (cty.Value, bool) {
	value, problems := expr.Value(nil)
	return value, !problems.HasErrors() && value.IsWhollyKnown()
}

func constantKey(expr hcl.Expression) (string, bool) {
	if value, ok := constant(expr); ok && value.Type() == cty.String && !value.IsNull() {
		return value.AsString(), true
	}
	return "", false
}

func blank(expr hcl.Expression) bool {
	value, ok := constant(expr)
	return ok && (value.IsNull() || value.RawEquals(cty.StringVal("")))
}

func (s scope) index(collection origin, key hclsyntax.Expression) origin {
	if name, ok := constantKey(key); ok {
		return collection.At(name)
	}
	return collection.Any().Join(chosenBy(s.eval(key)))
}

func descend(o origin, steps hcl.Traversal) origin {
	for _, step := range steps {
		if name := names(hcl.Traversal{step}); name != nil {
			o = o.At(name[0])
		} else {
			o = o.Any()
		}
	}
	return o
}

func (s scope) refer(steps hcl.Traversal) origin {
	if o, ok := s.bound[steps.RootName()]; ok {
		return descend(o, steps[1:])
	}
	path, length := names(steps), 2
	switch path[0] {
	case "count", "path", "terraform", "tofu":
		return origin{}
	case "data", "ephemeral":
		length = 3
	case "resource":
		path, steps = path[1:], steps[1:]
	}
	if len(path) < length {
		return origin{Source: plan.Outside}
	}
	name, rest := strings.Join(path[:length], "."), steps[length:]
	if path[0] != "module" {
		return descend(s.named(s.prefix, name), rest)
	}
	// Two modules may feed each other, so only the output that is named is followed.
	if s.repeated(s.prefix, name) && len(rest) > 0 {
		if output := names(rest[1:]); len(output) > 0 {
			return descend(s.named(s.prefix+name+".", plan.OutputBlock+output[0]), rest[2:])
		}
	} else if len(path) > length {
		return descend(s.named(s.prefix+name+".", plan.OutputBlock+path[length]), rest[1:])
	}
	return descend(s.named(s.prefix, name), rest)
}

func (s scope) object(e *hclsyntax.ObjectConsExpr) origin {
	known, computed := origin{Keys: map[string]origin{}}, origin{}
	for _, item := range e.Items {
		value := s.eval(item.ValueExpr)
		if key, ok := constantKey(item.KeyExpr); ok {
			known.Keys[key] = known.Keys[key].Join(value)
		} else {
			computed = join(computed, s.eval(item.KeyExpr).Flat(), origin{Rest: &value})
		}
	}
	return known.Join(computed)
}

func (s scope) loop(e *hclsyntax.ForExpr) origin {
	collection := s.eval(e.CollExpr)
	s = s.with(e.KeyVar, collection.Whole()).with(e.ValVar, collection.Any())
	whole, value := collection.Whole(), s.eval(e.ValExpr)
	if e.CondExpr != nil {
		whole = whole.Join(chosenBy(s.eval(e.CondExpr)))
	}
	switch {
	case e.KeyExpr == nil:
		return whole.Join(origin{Items: &value})
	case e.Group:
		value = origin{Items: new(value)}
	}
	return join(whole, s.eval(e.KeyExpr).Flat(), origin{Rest: &value})
}

var (
	// keepShape are the functions that return their arguments' parts where they were.
	keepShape = strings.Fields(`coalesce coalescelist compact concat distinct ephemeralasnull merge reverse slice sort tolist tomap tostring try`)
	// keepText are those whose result a search for the arguments, or for their parts, still finds.
	keepText = strings.Fields(`base64encode chomp format join jsondecode jsonencode trimspace urlencode`)
)

func (s scope) call(e *hclsyntax.FunctionCallExpr) origin {
	name, args := strings.TrimPrefix(e.Name, "core::"), s.all(e.Args...)
	if len(args) == 0 {
		return origin{}
	} else if e.ExpandFinal {
		args[len(args)-1] = args[len(args)-1].Any()
	}
	first := args[0]
	switch name {
	case "sensitive":
		return marked(first, e.Args)
	case "nonsensitive":
		return origin{Source: min(first.Flat().Source, plan.Near)}
	case "keys", "length":
		return derived(first.Whole())
	case "values":
		return first.Whole().Join(origin{Items: new(first.Any())})
	case "toset":
		return asSet(first)
	case "flatten":
		var leaves origin
		for level := first.Items; level != nil; level = level.Items {
			leaves = leaves.Join(origin{Source: level.Source, Opaque: level.Opaque, Keys: level.Keys, Rest: level.Rest})
		}
		return first.Whole().Join(origin{Items: &leaves})
	case "one", "element":
		return first.Any().Join(chosenBy(join(args[1:]...)))
	case "lookup":
		if len(args) > 1 {
			return join(append(args[2:], s.index(first, e.Args[1]))...)
		}
	}
	switch {
	case slices.Contains(keepShape, name):
		return join(args...)
	case slices.Contains(keepText, name):
		return join(args...).Flat()
	case strings.Contains(name, "file") || strings.Contains(name, "::"):
		args = append(args, origin{Source: plan.Outside})
	}
	return derived(args...)
}

// asSet is the origin of a collection whose elements have become its keys.
func asSet(o origin) origin { return o.Any().Whole().Join(origin{Items: new(o.Any())}) }

// marked is the origin of a value that is called sensitive. Unless it is written
// out, or is a secret already, nothing says what text to look for.
func marked(o origin, exprs []hclsyntax.Expression) origin {
	computed := slices.ContainsFunc(exprs, func(expr hclsyntax.Expression) bool { _, ok := constant(expr); return !ok })
	return origin{Source: plan.Marked, Opaque: o.Flat().Opaque || computed && !o.Secret()}
}

// The parts of a resource block that are not the provider's.
var metaArguments = strings.Fields(`count for_each provider depends_on lifecycle provisioner connection`)

// body is the origin of what a block gives a provider, without those of its arguments that are left out.
func (s scope) body(body *hclsyntax.Body, leftOut ...string) origin {
	keys := map[string]origin{}
	for name, attribute := range body.Attributes {
		if !slices.Contains(leftOut, name) && name != "dynamic" {
			keys[name] = s.eval(attribute.Expr)
		}
	}
	for _, block := range body.Blocks {
		if !slices.Contains(leftOut, block.Type) {
			name, o := s.nested(block)
			keys[name] = keys[name].Join(o)
		}
	}
	computed := plan.Outside
	if join(slices.Collect(maps.Values(keys))...).Flat().Source >= plan.Near {
		computed = plan.Near
	}
	return origin{Keys: keys, Rest: &origin{Source: computed}}
}

// nested returns the attribute that a nested block adds to, and what it adds.
func (s scope) nested(block *hclsyntax.Block) (name string, o origin) {
	switch blocks := []*hclsyntax.Block{block}; {
	case block.Type == "dynamic" && len(block.Labels) == 1:
		s = s.inDynamic(block)
		for _, content := range inner(block.Body, "content") {
			o = o.Join(origin{Items: new(s.body(content.Body))})
		}
		if len(arguments(blocks, "labels")) > 0 {
			o = o.Flat()
		}
		return block.Labels[0], o
	case len(block.Labels) > 0:
		return block.Type, origin{Rest: new(s.body(block.Body))}
	}
	return block.Type, origin{Items: new(s.body(block.Body))}
}

func (s scope) inDynamic(block *hclsyntax.Block) scope {
	blocks, iterator := []*hclsyntax.Block{block}, block.Labels[0]
	for _, named := range arguments(blocks, "iterator") {
		if iterator, _ = constantKey(named); iterator == "" {
			iterator = hcl.ExprAsKeyword(named)
		}
	}
	return s.iterating(iterator, join(s.all(arguments(blocks, "for_each")...)...))
}
