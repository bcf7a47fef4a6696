package tfconfig

import (
	"iter"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"
)

type op uint8

const (
	opText   op = iota // text
	opRef              // text is a dotted name
	opJoin             // args are concatenated
	opIndex            // args: collection, key
	opList             // args are the items
	opObject           // args alternate keys and values
	opIf               // args: condition, then, else
	opCall             // text names a function or operator, or is empty for an unknown one
	opFor              // text is "key,value"; args: collection, value, key or nil, condition or nil
)

// Expr is an expression, cut down to what can decide a path or a state's
// address. It is a fraction of the size of HCL's own tree, which matters when
// a whole repository is in memory. Nil is null.
type Expr struct {
	op   op
	line int32
	text string
	args []*Expr
}

func text(s string) *Expr { return &Expr{text: s} }

// members yields an object's fields. A computed key is empty.
func (e *Expr) members() iter.Seq2[string, *Expr] {
	return func(yield func(string, *Expr) bool) {
		for i := 0; e != nil && e.op == opObject && i < len(e.args); i += 2 {
			if !yield(e.args[i].literal(), e.args[i+1]) {
				return
			}
		}
	}
}

func (e *Expr) field(name string) *Expr {
	for key, value := range e.members() {
		if key == name {
			return value
		}
	}
	return nil
}

func (e *Expr) literal() string {
	if e == nil || e.op != opText {
		return ""
	}
	return e.text
}

// fromBody gives native syntax the shape of JSON syntax, in which a block is
// an object under its type and labels, so that one analysis serves both.
func fromBody(body *hclsyntax.Body) *Expr {
	object := &Expr{op: opObject, line: int32(body.SrcRange.Start.Line)}
	object.args = make([]*Expr, 0, 2*(len(body.Attributes)+len(body.Blocks)))
	for name, attribute := range body.Attributes {
		value := fromSyntax(attribute.Expr)
		if value != nil {
			value.line = int32(attribute.SrcRange.Start.Line)
		}
		object.args = append(object.args, text(name), value)
	}
	for _, block := range body.Blocks {
		if block.Body == nil {
			continue
		}
		value := fromBody(block.Body)
		for i := len(block.Labels) - 1; i >= 0; i-- {
			value = &Expr{op: opObject, args: []*Expr{text(block.Labels[i]), value}}
		}
		object.args = append(object.args, text(block.Type), value)
	}
	return object
}

func fromJSON(e hcl.Expression) *Expr {
	result := &Expr{op: opList}
	if pairs, diags := hcl.ExprMap(e); !diags.HasErrors() {
		result.op = opObject
		for _, pair := range pairs {
			if key := fromJSON(pair.Key); key.literal() != "//" {
				result.args = append(result.args, key, fromJSON(pair.Value))
			}
		}
	} else if items, diags := hcl.ExprList(e); !diags.HasErrors() {
		for _, item := range items {
			result.args = append(result.args, fromJSON(item))
		}
	} else {
		value, _ := e.Value(nil) // Without a context, a string is left as it is.
		result = fromValue(value)
		if s := result.literal(); (strings.Contains(s, "${") || strings.Contains(s, "%{")) && !tooDeep([]byte(s), Template) {
			// Some strings, such as descriptions, are not templates and need not parse.
			if template, diags := hclsyntax.ParseTemplate([]byte(s), "", e.Range().Start); !diags.HasErrors() {
				result = fromSyntax(template)
			}
		}
	}
	if result != nil {
		result.line = int32(e.Range().Start.Line)
	}
	return result
}

func fromValue(v cty.Value) *Expr {
	switch {
	case !v.IsKnown():
	case v.IsNull():
		return nil
	case v.Type() == cty.String:
		return text(v.AsString())
	case v.Type() == cty.Bool:
		return text(strconv.FormatBool(v.True()))
	case v.Type() == cty.Number:
		return text(number(v))
	}
	return &Expr{op: opCall}
}

func fromSyntax(e hclsyntax.Expression) *Expr {
	switch e := e.(type) {
	case nil:
		return nil
	case *hclsyntax.LiteralValueExpr:
		return fromValue(e.Val)
	case *hclsyntax.TemplateExpr:
		if len(e.Parts) == 1 {
			return fromSyntax(e.Parts[0])
		}
		return node(opJoin, "", e.Parts...)
	case *hclsyntax.TemplateWrapExpr:
		return fromSyntax(e.Wrapped)
	case *hclsyntax.ParenthesesExpr:
		return fromSyntax(e.Expression)
	case *hclsyntax.ScopeTraversalExpr:
		return traverse(&Expr{op: opRef, text: e.Traversal.RootName()}, e.Traversal[1:])
	case *hclsyntax.RelativeTraversalExpr:
		return traverse(fromSyntax(e.Source), e.Traversal)
	case *hclsyntax.IndexExpr:
		return node(opIndex, "", e.Collection, e.Key)
	case *hclsyntax.TupleConsExpr:
		return node(opList, "", e.Exprs...)
	case *hclsyntax.ObjectConsExpr:
		object := &Expr{op: opObject, args: make([]*Expr, 0, 2*len(e.Items))}
		for _, item := range e.Items {
			object.args = append(object.args, fromSyntax(item.KeyExpr), fromSyntax(item.ValueExpr))
		}
		return object
	case *hclsyntax.ObjectConsKeyExpr:
		if name := hcl.ExprAsKeyword(e.Wrapped); name != "" && !e.ForceNonLiteral {
			return text(name)
		}
		return fromSyntax(e.Wrapped)
	case *hclsyntax.ConditionalExpr:
		return node(opIf, "", e.Condition, e.TrueResult, e.FalseResult)
	case *hclsyntax.FunctionCallExpr:
		call := node(opCall, strings.TrimPrefix(e.Name, "core::"), e.Args...)
		call.line = int32(e.NameRange.Start.Line)
		if last := len(call.args) - 1; e.ExpandFinal && last >= 0 {
			call.args[last] = &Expr{op: opIndex, args: []*Expr{call.args[last], {op: opCall}}}
		}
		return call
	case *hclsyntax.ForExpr:
		loop := node(opFor, e.KeyVar+","+e.ValVar, e.CollExpr, e.ValExpr, e.KeyExpr, e.CondExpr)
		if e.Group {
			// Each key has a list of any length.
			loop.args[1] = &Expr{op: opCall, text: "concat", args: []*Expr{{op: opList, args: []*Expr{loop.args[1]}}}}
		}
		return loop
	case *hclsyntax.BinaryOpExpr:
		return node(opCall, operators[e.Op], e.LHS, e.RHS)
	case *hclsyntax.UnaryOpExpr:
		return node(opCall, operators[e.Op], e.Val)
	case *hclsyntax.SplatExpr:
		return node(opFor, ","+splatItem, e.Source, e.Each, nil, nil)
	case *hclsyntax.AnonSymbolExpr:
		return &Expr{op: opRef, text: splatItem}
	case *hclsyntax.TemplateJoinExpr:
		return node(opCall, "", e.Tuple)
	}
	return &Expr{op: opCall}
}

// splatItem names the item in a[*].b, which reads as a for expression.
const splatItem = "*"

func node(op op, text string, args ...hclsyntax.Expression) *Expr {
	return &Expr{op: op, text: text, args: lo.Map(args, func(arg hclsyntax.Expression, _ int) *Expr { return fromSyntax(arg) })}
}

func traverse(e *Expr, steps hcl.Traversal) *Expr {
	for _, step := range steps {
		switch step := step.(type) {
		case hcl.TraverseAttr:
			if e != nil && e.op == opRef {
				e.text += "." + step.Name
			} else {
				e = &Expr{op: opIndex, args: []*Expr{e, text(step.Name)}}
			}
		case hcl.TraverseIndex:
			e = &Expr{op: opIndex, args: []*Expr{e, fromValue(step.Key)}}
		}
	}
	return e
}

var operators = map[*hclsyntax.Operation]string{
	hclsyntax.OpEqual: "==", hclsyntax.OpNotEqual: "!=",
	hclsyntax.OpLogicalAnd: "&&", hclsyntax.OpLogicalOr: "||", hclsyntax.OpLogicalNot: "!",
}

func number(v cty.Value) string {
	if n, accuracy := v.AsBigFloat().Int64(); accuracy == 0 {
		return strconv.FormatInt(n, 10)
	}
	f, _ := v.AsBigFloat().Float64()
	return strconv.FormatFloat(f, 'f', -1, 64)
}
