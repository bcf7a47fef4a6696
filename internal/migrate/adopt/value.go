package adopt

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// functions are those that names, tags and lists of ids are commonly made with.
var functions = map[string]function.Function{
	"toset": stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)), "tomap": stdlib.MakeToFunc(cty.Map(cty.DynamicPseudoType)),
	"tolist": stdlib.MakeToFunc(cty.List(cty.DynamicPseudoType)), "merge": stdlib.MergeFunc, "concat": stdlib.ConcatFunc,
	"lower": stdlib.LowerFunc, "upper": stdlib.UpperFunc, "join": stdlib.JoinFunc, "length": stdlib.LengthFunc, "keys": stdlib.KeysFunc,
}

// evaluate works out what the configuration alone says of variables and locals.
// What may be a secret stays unknown, so that nothing is derived from it.
func (src *source) evaluate() {
	variables, locals := map[string]cty.Value{}, map[string]cty.Value{}
	src.scope = &hcl.EvalContext{Variables: map[string]cty.Value{}, Functions: functions}
	for _, b := range src.blocks {
		if b.kind == kindVariable && b.literal("sensitive") != "true" && !secretName.MatchString(b.name) {
			if value, ok := b.value("default"); ok {
				variables[b.name] = value
			}
		}
	}
	src.scope.Variables["var"] = cty.ObjectVal(variables)
	for before := -1; before != len(locals); {
		before, src.scope.Variables["local"] = len(locals), cty.ObjectVal(locals)
		for _, b := range src.blocks {
			if _, done := locals[b.name]; b.kind == kindLocal && !done && !secretName.MatchString(b.name) {
				if value, ok := b.value(b.name); ok {
					locals[b.name] = value
				}
			}
		}
	}
}

func evaluated(expr hcl.Expression, scope *hcl.EvalContext) (cty.Value, bool) {
	value, diags := expr.Value(scope)
	if diags.HasErrors() || !value.IsWhollyKnown() {
		return cty.NullVal(cty.DynamicPseudoType), false
	}
	return value, true
}

// value evaluates one of the block's arguments.
func (b *block) value(name string) (cty.Value, bool) {
	if a := b.body.Attributes[name]; a != nil {
		return evaluated(a.Expr, b.source.scope)
	}
	return cty.NullVal(cty.DynamicPseudoType), false
}

// literal is an argument as text, or empty.
func (b *block) literal(name string) string {
	value, _ := b.value(name)
	return asText(value)
}

// asText is a string, a number or a bool as text, and empty for anything else.
func asText(value cty.Value) string {
	if value == cty.NilVal || value.IsNull() || !value.Type().IsPrimitiveType() {
		return ""
	}
	value, _ = convert.Convert(value, cty.String)
	return value.AsString()
}

// elements yields the keys and values of a collection, and nothing for anything else.
func elements(value cty.Value) func(func(key, element cty.Value) bool) {
	return func(yield func(key, element cty.Value) bool) {
		if value != cty.NilVal && !value.IsNull() && value.CanIterateElements() {
			value.ForEachElement(func(key, element cty.Value) bool { return !yield(key, element) })
		}
	}
}

// written is a value in HCL, in which text stays text.
func written(value cty.Value) string { return string(hclwrite.TokensForValue(value).Bytes()) }

func quoted(text string) string { return written(cty.StringVal(text)) }

const terraformerPrefix = "tfer--"

var (
	terraformerEscape = regexp.MustCompile(`-(00[2-7][0-9A-F])-`)
	notInName         = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
)

// plainName undoes terraformer's spelling: tfer--a-002E-b was a.b.
func plainName(name string) string {
	name, generated := strings.CutPrefix(name, terraformerPrefix)
	if !generated {
		return name
	}
	return terraformerEscape.ReplaceAllStringFunc(name, func(escape string) string {
		code, _ := strconv.ParseUint(strings.Trim(escape, "-"), 16, 8)
		return string(rune(code))
	})
}

// identifier makes a name that HCL accepts.
func identifier(name string) string {
	if hclsyntax.ValidIdentifier(name) {
		return name
	}
	if name = strings.Trim(notInName.ReplaceAllString(name, "_"), "_"); !hclsyntax.ValidIdentifier(name) {
		return "_" + name
	}
	return name
}

// valueOf returns what a reference to a resource stands for, or says why it cannot be written.
func (ref *reference) valueOf() (cty.Value, Resolution) {
	if ref.target == nil || len(ref.target.instances) == 0 {
		return cty.NilVal, Unknown
	}
	instances, steps := ref.target.instances, ref.steps
	several := instances[0].key != ""
	if len(steps) > 0 && several {
		index, _ := steps[0].(hcl.TraverseIndex)
		i := slices.IndexFunc(instances, func(in *instance) bool { return in.key == keyOf(index.Key) })
		if i < 0 {
			return cty.NilVal, Unknown
		}
		instances, steps, several = instances[i:i+1], steps[1:], false
	}
	if !several {
		return ref.target.read(instances[0], steps)
	}
	var list []cty.Value
	byKey := map[string]cty.Value{}
	for i, in := range instances {
		var only hcl.Traversal
		if ref.projected != "" {
			only = hcl.Traversal{hcl.TraverseAttr{Name: ref.projected}}
		}
		value, resolution := ref.target.read(in, only)
		if resolution != Written {
			return cty.NilVal, resolution
		}
		if only != nil {
			value = cty.ObjectVal(map[string]cty.Value{ref.projected: value})
		}
		expr, _ := hclsyntax.ParseExpression([]byte(strings.TrimSuffix(strings.TrimPrefix(in.key, "["), "]")), "", hcl.InitialPos)
		if key, _ := evaluated(expr, nil); key.Type() == cty.String {
			byKey[asText(key)] = value
		} else if list = append(list, value); in.key != keyOf(cty.NumberIntVal(int64(i))) {
			return cty.NilVal, Unknown
		}
	}
	if list != nil {
		return cty.TupleVal(list), Written
	}
	return cty.ObjectVal(byKey), Written
}

// read follows steps into an instance's attributes.
func (b *block) read(in *instance, steps hcl.Traversal) (cty.Value, Resolution) {
	var at []string
	for i, step := range steps {
		if index, ok := step.(hcl.TraverseIndex); !ok {
			at = append(at, stepName(steps, i))
		} else if index.Key.Type() == cty.String {
			at = append(at, asText(index.Key))
		}
	}
	value, diags := steps.TraverseRel(cty.ObjectVal(in.attrs))
	switch {
	case b.sensitive(in, at, value):
		return cty.NilVal, Sensitive
	case diags.HasErrors() || len(steps) == 0 && !in.inState:
		return cty.NilVal, Unknown
	}
	return value, Written
}
