// Package trace follows the references in a stack's configuration, to tell which values are
// made from a secret. The JSON plan cannot: it has no locals and no dynamic blocks.
//
// It evaluates nothing, and errs on the side of secrecy. It reads what it can, since
// the engine reports whatever does not parse.
package trace

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/discover/tfconfig"
)

// module is the configuration in one directory.
type module struct {
	// blocks has each block by the name that refers to it, such as var.size or data.aws_ami.main.
	// An override file gives a name several. A local is a block with the attribute value.
	blocks map[string][]*hclsyntax.Block
	// files has the text of each file, by its path from the root module.
	files map[string]string
}

// readModules returns the root module and those that init has installed, by what precedes their addresses.
func readModules(root string) map[string]*module {
	var installed struct{ Modules []struct{ Key, Dir string } }
	content, _ := os.ReadFile(filepath.Join(root, ".terraform/modules/modules.json"))
	_ = json.Unmarshal(content, &installed)
	byDir := map[string]*module{".": readModule(root, ".")}
	modules := map[string]*module{"": byDir["."]}
	for _, call := range installed.Modules {
		if call.Key == "" {
			continue
		} else if byDir[call.Dir] == nil {
			byDir[call.Dir] = readModule(root, call.Dir)
		}
		modules["module."+strings.ReplaceAll(call.Key, ".", ".module.")+"."] = byDir[call.Dir]
	}
	return modules
}

func from(root, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(root, path)
}

func readModule(root, dir string) *module {
	m := &module{blocks: map[string][]*hclsyntax.Block{}, files: map[string]string{}}
	entries, _ := os.ReadDir(from(root, dir))
	for _, entry := range entries {
		if stem, _ := tfconfig.Stem(entry.Name()); stem == "" {
			continue
		}
		name := filepath.Join(dir, entry.Name())
		source, _ := os.ReadFile(from(root, name))
		m.files[name] = string(source)
		body, _ := parse(name, source, topBlocks)
		for _, block := range body.Blocks {
			m.add(block)
		}
	}
	return m
}

func (m *module) add(block *hclsyntax.Block) {
	name := strings.Join(slices.Concat([]string{block.Type}, block.Labels), ".")
	switch block.Type {
	case "resource":
		name = strings.Join(block.Labels, ".")
	case "variable":
		name = "var." + strings.Join(block.Labels, ".")
	case "removed":
		// Its provisioners run for the resource that it names.
		if from := block.Body.Attributes["from"]; from != nil {
			steps, _ := hcl.AbsTraversalForExpr(from.Expr)
			name = strings.Join(names(steps), ".")
		}
	case "check":
		for _, data := range inner(block.Body, "data") {
			m.add(data)
		}
	case "locals":
		for local, attribute := range block.Body.Attributes {
			m.add(&hclsyntax.Block{
				Type: "local", Labels: []string{local}, Body: &hclsyntax.Body{Attributes: hclsyntax.Attributes{"value": attribute}},
				TypeRange: attribute.SrcRange, CloseBraceRange: attribute.SrcRange,
			})
		}
		return
	}
	m.blocks[name] = append(m.blocks[name], block)
}

// names returns the names with which a reference begins.
func names(steps hcl.Traversal) (all []string) {
	for _, step := range steps {
		switch step := step.(type) {
		case hcl.TraverseRoot:
			all = append(all, step.Name)
		case hcl.TraverseAttr:
			all = append(all, step.Name)
		case hcl.TraverseIndex:
			if step.Key.Type() != cty.String || step.Key.IsNull() {
				return all
			}
			all = append(all, step.Key.AsString())
		}
	}
	return all
}

func inner(body *hclsyntax.Body, kinds ...string) []*hclsyntax.Block {
	return slices.DeleteFunc(slices.Clone(body.Blocks), func(block *hclsyntax.Block) bool { return !slices.Contains(kinds, block.Type) })
}

// arguments returns the expressions that the blocks give an attribute.
func arguments(blocks []*hclsyntax.Block, name string) (all []hclsyntax.Expression) {
	for _, block := range blocks {
		if attribute := block.Body.Attributes[name]; attribute != nil {
			all = append(all, attribute.Expr)
		}
	}
	return all
}

// sensitive reports whether a variable or an output is declared to be. An ephemeral one is no less of a secret.
func sensitive(blocks []*hclsyntax.Block) bool {
	return slices.ContainsFunc(append(arguments(blocks, "sensitive"), arguments(blocks, "ephemeral")...), func(flag hclsyntax.Expression) bool {
		value, _ := flag.Value(nil)
		return !value.RawEquals(cty.False)
	})
}

// How many labels each kind of block has, which JSON does not show.
var (
	topBlocks = map[string]int{
		"resource": 2, "data": 2, "ephemeral": 2, "action": 2, "module": 1, "variable": 1, "output": 1, "provider": 1, "check": 1, "locals": 0, "removed": 0,
	}
	innerBlocks = map[string]int{
		"data": 2, "provisioner": 1, "dynamic": 1, "content": 0, "connection": 0, "lifecycle": 0, "precondition": 0, "postcondition": 0, "validation": 0, "assert": 0,
	}
)

// parse reads either syntax as the native one, and reports whether it had no errors.
func parse(name string, source []byte, labels map[string]int) (*hclsyntax.Body, bool) {
	if strings.HasSuffix(name, ".json") {
		document, problems := hcljson.ParseExpression(source, name)
		return jsonBody(document, labels), !problems.HasErrors()
	}
	file, problems := hclsyntax.ParseConfig(source, name, hcl.InitialPos)
	return file.Body.(*hclsyntax.Body), !problems.HasErrors()
}

func jsonPairs(object hcl.Expression, visit func(key string, at hcl.Range, value hcl.Expression)) {
	pairs, _ := hcl.ExprMap(object)
	for _, pair := range pairs {
		if key, _ := pair.Key.Value(nil); key.Type() == cty.String {
			visit(key.AsString(), hcl.RangeBetween(pair.Key.Range(), pair.Value.Range()), pair.Value)
		}
	}
}

func jsonBody(object hcl.Expression, labels map[string]int) *hclsyntax.Body {
	body := &hclsyntax.Body{Attributes: hclsyntax.Attributes{}}
	jsonPairs(object, func(key string, at hcl.Range, value hcl.Expression) {
		var blocks hclsyntax.Blocks
		if count, isBlock := labels[key]; isBlock || labels != nil && hasDynamic(value) {
			blocks = jsonBlocks(key, nil, count, at, value)
		}
		// A provider may have an attribute with the name of such a block.
		body.Blocks = append(body.Blocks, blocks...)
		body.Attributes[key] = &hclsyntax.Attribute{Name: key, Expr: jsonExpression(value), SrcRange: at}
	})
	return body
}

func hasDynamic(value hcl.Expression) (has bool) {
	items, _ := hcl.ExprList(value)
	jsonPairs(value, func(key string, _ hcl.Range, part hcl.Expression) { has = has || key == "dynamic" || hasDynamic(part) })
	return has || slices.ContainsFunc(items, hasDynamic)
}

func jsonBlocks(kind string, labels []string, count int, at hcl.Range, value hcl.Expression) (blocks hclsyntax.Blocks) {
	items, _ := hcl.ExprList(value)
	for _, item := range items {
		blocks = append(blocks, jsonBlocks(kind, labels, count, item.Range(), item)...)
	}
	if _, problems := hcl.ExprMap(value); !problems.HasErrors() && len(labels) == count {
		return hclsyntax.Blocks{{Type: kind, Labels: labels, Body: jsonBody(value, innerBlocks), TypeRange: at, CloseBraceRange: at}}
	}
	jsonPairs(value, func(label string, at hcl.Range, rest hcl.Expression) {
		blocks = append(blocks, jsonBlocks(kind, append(slices.Clone(labels), label), count, at, rest)...)
	})
	return blocks
}

func jsonExpression(expr hcl.Expression) hclsyntax.Expression {
	if items, problems := hcl.ExprList(expr); !problems.HasErrors() {
		tuple := &hclsyntax.TupleConsExpr{}
		for _, item := range items {
			tuple.Exprs = append(tuple.Exprs, jsonExpression(item))
		}
		return tuple
	}
	if pairs, problems := hcl.ExprMap(expr); !problems.HasErrors() {
		object := &hclsyntax.ObjectConsExpr{}
		for _, pair := range pairs {
			object.Items = append(object.Items, hclsyntax.ObjectConsItem{KeyExpr: jsonExpression(pair.Key), ValueExpr: jsonExpression(pair.Value)})
		}
		return object
	}
	value, _ := expr.Value(nil)
	if value.Type() == cty.String && value.IsKnown() {
		if template, problems := hclsyntax.ParseTemplate([]byte(value.AsString()), "", hcl.InitialPos); !problems.HasErrors() {
			return template
		}
	}
	return &hclsyntax.LiteralValueExpr{Val: value}
}
