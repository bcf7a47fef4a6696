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
	for _, b := range ofKind(src.blocks, kindVariable) {
		if b.literal("sensitive") != "true" && !secretName.MatchString(b.name) {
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

// field returns an attribute of an object, or cty.NilVal.
func field(object cty.Value, name string) cty.Value {
	for key, value := range elements(object) {
		if asText(key) == name {
			return value
		}
	}
	return cty.NilVal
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

// terraformer's state marks nothing as sensitive, so names have to tell too.
var (
	// secretName is for arguments that are written out, where a mistake costs the user a variable.
	secretName = regexp.MustCompile(`(?i)(^|[_-])(password|passwd|passphrase|secret|token|(private|secret|secret_access|api|preshared)_?key(_pem|_openssh)?|secret_(string|binary)|connection_string|plaintext)$`)
	// riskyName is for values that would come out of a state, where a mistake leaks.
	riskyName = regexp.MustCompile(`(?i)password|passwd|passphrase|secret|token|credential|plaintext|connection_string|kube_?config|user_data|container_definitions|(private|access|api|primary|secondary|shared|auth)_?key|^(value|result|content|content_base64|variables|data)$`)
	// harmlessName ends a name that only says where a secret is.
	harmlessName = regexp.MustCompile(`(?i)(^|_)(ids?|arns?|names?|enabled|creation_token|client_token|http_tokens)$`)
	// harmlessText is a setting, or again a secret's place.
	harmlessText = regexp.MustCompile(`^(|true|false|\d{1,3}|arn:.*)$`)
)

// marked reports whether the state calls the value at a path sensitive, or something that holds it.
func (in *instance) marked(at []string) bool {
	return slices.ContainsFunc(in.marks, func(mark []string) bool { return len(mark) <= len(at) && slices.Equal(mark, at[:len(mark)]) })
}

// sensitive reports whether anything in a value from the state may be a secret.
func (b *block) sensitive(in *instance, at []string, value cty.Value) bool {
	if value.IsKnown() && value.IsNull() {
		return false
	}
	if in.marked(at) {
		return true
	}
	if value.IsKnown() && value.CanIterateElements() {
		for key, element := range elements(value) {
			deeper := at
			if key.Type() == cty.String && !value.Type().IsSetType() {
				deeper = append(slices.Clip(at), asText(key))
			}
			if b.sensitive(in, deeper, element) {
				return true
			}
		}
		return false
	}
	if len(at) == 0 || value.IsKnown() && harmlessText.MatchString(asText(value)) {
		return false
	}
	if slices.ContainsFunc(at, func(name string) bool { return riskyName.MatchString(name) && !harmlessName.MatchString(name) }) {
		return true
	}
	return value.IsKnown() && !harmlessName.MatchString(at[len(at)-1]) && b.source.holdsSecret(asText(value))
}

// shortestSecret keeps a marked value such as "prod" from making every text sensitive.
const shortestSecret = 8

// holdsSecret finds a marked value that was copied to where it has no mark, as into a URL.
func (src *source) holdsSecret(text string) bool {
	if src.marked == nil {
		src.marked = []string{}
		for _, b := range src.blocks {
			for _, in := range b.instances {
				src.collectMarked(in, nil, cty.ObjectVal(in.attrs))
			}
		}
	}
	return slices.ContainsFunc(src.marked, func(secret string) bool { return strings.Contains(text, secret) })
}

func (src *source) collectMarked(in *instance, at []string, value cty.Value) {
	if len(in.marks) == 0 {
		return
	}
	if text := asText(value); len(text) >= shortestSecret && in.marked(at) {
		src.marked = append(src.marked, text)
	}
	for key, element := range elements(value) {
		if key.Type() == cty.String {
			src.collectMarked(in, append(slices.Clip(at), asText(key)), element)
		} else {
			src.collectMarked(in, at, element)
		}
	}
}

// secretArgument is a secret that the generator copied from the state into the configuration.
type secretArgument struct {
	span hcl.Range
	at   []string
}

func (b *block) findSecrets(expr hclsyntax.Expression, at []string) {
	if b.kind != kindResource && b.kind != kindProvider {
		return
	}
	if object, ok := expr.(*hclsyntax.ObjectConsExpr); ok {
		for _, item := range object.Items {
			key, _ := evaluated(item.KeyExpr, nil)
			b.findSecrets(item.ValueExpr, append(slices.Clip(at), asText(key)))
		}
		return
	}
	if len(expr.Variables()) > 0 {
		return
	}
	name := at[len(at)-1]
	value, known := evaluated(expr, nil)
	empty := known && (value.IsNull() || value.CanIterateElements() && value.LengthInt() == 0)
	secret := slices.ContainsFunc(b.instances, func(in *instance) bool { return in.marked(at) }) && !empty
	if !secret && !empty && (!known || !value.Type().IsPrimitiveType() || !harmlessText.MatchString(asText(value))) {
		secret = secretName.MatchString(name) && !harmlessName.MatchString(name) && !strings.HasPrefix(at[0], "tags")
	}
	if len(at) == 1 && name == "value" && b.typ == "aws_ssm_parameter" {
		// -generate-config-out writes null, and the provider wants a value.
		secret = secret || b.literal("type") == "SecureString" || empty && b.literal("insecure_value") == ""
	}
	if secret || len(at) == 1 && name == "value" && b.typ == "aws_api_gateway_api_key" && !empty {
		b.secrets = append(b.secrets, secretArgument{expr.Range(), at})
	}
}
