package trace

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/discover/tfconfig"
)

// eachSensitivePlace visits the expressions whose whole value is called sensitive.
func (t *Tracer) eachSensitivePlace(visit func(prefix string, expr hclsyntax.Expression)) {
	t.eachBlock(func(prefix, name string, blocks []*hclsyntax.Block) {
		var exprs []hclsyntax.Expression
		if variable, is := strings.CutPrefix(name, "var."); is && sensitive(blocks) {
			parent, _ := caller(prefix)
			for _, expr := range t.given(prefix, variable) {
				visit(parent, expr)
			}
			exprs = arguments(blocks, "default")
		} else if blocks[0].Type == "output" && sensitive(blocks) {
			exprs = arguments(blocks, "value")
		}
		for key, marks := range t.facts.Marks[prefix+name].Keys {
			if marks.Whole().Secret() {
				exprs = append(exprs, arguments(blocks, key)...)
			}
		}
		for _, block := range blocks {
			_ = hclsyntax.VisitAll(block.Body, func(node hclsyntax.Node) hcl.Diagnostics {
				if call, ok := node.(*hclsyntax.FunctionCallExpr); ok && call.Name == "sensitive" {
					exprs = append(exprs, call.Args...)
				}
				return nil
			})
		}
		for _, expr := range exprs {
			visit(prefix, expr)
		}
	})
}

// noteCopy follows a sensitive place back to the variables and locals that it copies.
// Their other uses are no more public than it is.
func (t *Tracer) noteCopy(prefix string, expr hclsyntax.Expression) {
	switch e := expr.(type) {
	case *hclsyntax.ParenthesesExpr:
		t.noteCopy(prefix, e.Expression)
	case *hclsyntax.TemplateWrapExpr:
		t.noteCopy(prefix, e.Wrapped)
	case *hclsyntax.ConditionalExpr:
		t.noteCopy(prefix, e.TrueResult)
		t.noteCopy(prefix, e.FalseResult)
	case *hclsyntax.ScopeTraversalExpr:
		path := names(e.Traversal)
		if len(path) < 2 || path[0] != "var" && path[0] != "local" || t.copied[prefix+path[0]+"."+path[1]] {
			return
		}
		t.copied[prefix+path[0]+"."+path[1]] = true
		sources := arguments(t.blocks(prefix, "local."+path[1]), "value")
		if path[0] == "var" {
			sources = t.given(prefix, path[1])
			prefix, _ = caller(prefix)
		}
		for _, source := range sources {
			t.noteCopy(prefix, source)
		}
	}
}

// Sources returns the text of the configuration's files.
func (t *Tracer) Sources() (all []string) {
	files := map[string]string{}
	for _, m := range t.modules {
		maps.Copy(files, m.files)
	}
	return slices.Collect(maps.Values(files))
}

// Values returns the strings and numbers of the secrets that are known before any plan: those
// that the configuration spells out, and those that env and the var files give to secret variables.
func (t *Tracer) Values(env map[string]string, varFiles []string) (values []string) {
	add := func(_ string, expr hclsyntax.Expression) {
		if value, ok := constant(expr); ok {
			values = append(values, scalars(value)...)
		}
	}
	t.eachSensitivePlace(add)
	for name, text := range env {
		if variable, is := strings.CutPrefix(name, "TF_VAR_"); !is || !t.secretVariable(variable) || text == "true" || text == "false" {
			continue
		}
		values = append(values, text)
		if expr, problems := hclsyntax.ParseExpression([]byte(text), name, hcl.InitialPos); !problems.HasErrors() {
			add("", expr)
		}
	}
	entries, _ := os.ReadDir(t.dir)
	for _, entry := range entries {
		if tfconfig.IsAutoVars(entry.Name()) {
			varFiles = append(slices.Clone(varFiles), entry.Name())
		}
	}
	for _, file := range varFiles {
		source, _ := os.ReadFile(from(t.dir, file))
		body, valid := parse(file, source, nil)
		if valid {
			t.assigned[filepath.Clean(file)] = body.Attributes
		}
		for name, attribute := range body.Attributes {
			if t.secretVariable(name) {
				add("", attribute.Expr)
			}
		}
	}
	return values
}

func (t *Tracer) secretVariable(name string) bool {
	return sensitive(t.blocks("", "var."+name)) || slices.Contains(t.facts.Variables, name)
}

func scalars(value cty.Value) (all []string) {
	for _, part := range cty.DeepValues(value) {
		switch {
		case part.IsNull():
		case part.Type() == cty.String:
			all = append(all, part.AsString())
		case part.Type() == cty.Number:
			all = append(all, part.AsBigFloat().Text('f', -1))
		}
	}
	return all
}
