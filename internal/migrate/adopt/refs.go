package adopt

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/stepform/stepform/internal/migrate"
)

// form is how a reference is written.
type form int

const (
	// direct is an ordinary expression.
	direct form = iota
	// remote goes through one of terraformer's remote states.
	remote
	// ordering is an element of depends_on or replace_triggered_by.
	ordering
	// byID is another resource's id or ARN, written out.
	byID
)

// reference is a place where one block needs another.
type reference struct {
	form form
	// target is nil for what the input does not declare, and for a module.
	target *block
	// steps follow the target's address.
	steps hcl.Traversal
	// span is the text to replace, with its "${ }" if it has nothing else in it.
	span hcl.Range
	text string
	// projected is the attribute that is read after a computed index or a splat.
	projected string
}

type resolver struct {
	*splitter
	// glued has resources by type_name, as terraformer's outputs start, and known by their ids and ARNs.
	glued, known map[string][]*block
}

func (s *splitter) findReferences() {
	r := resolver{s, map[string][]*block{}, map[string][]*block{}}
	for _, b := range s.resources {
		r.glued[b.typ+"_"+b.name] = append(r.glued[b.typ+"_"+b.name], b)
		for _, in := range b.instances {
			for _, id := range slices.Compact([]string{in.text("id"), in.text("arn")}) {
				if id != "" {
					r.known[id] = append(r.known[id], b)
				}
			}
		}
	}
	for _, b := range s.blocks {
		if b.kind != kindImport && b.kind != kindSettings {
			r.body(b, b.body, nil)
		}
	}
	s.breakCycles()
}

func (b *block) isCut(r hcl.Range) bool {
	return slices.ContainsFunc(b.cuts, func(e edit) bool { return e.start <= r.Start.Byte && r.End.Byte <= e.end })
}

func (r resolver) body(b *block, body *hclsyntax.Body, at []string) {
	for _, a := range attributes(body) {
		here := append(slices.Clip(at), a.Name)
		switch name := strings.Join(here, "."); {
		case b.isCut(a.SrcRange):
			b.findSecrets(a.Expr, here)
		case b.kind == kindLocal:
			r.expression(b, a.Expr, here)
		case name == "provider" || name == "lifecycle.ignore_changes":
		case name == "depends_on" || name == "lifecycle.replace_triggered_by":
			r.ordering(b, a.Expr)
		default:
			r.expression(b, a.Expr, here)
		}
	}
	for _, nested := range body.Blocks {
		r.body(b, nested.Body, append(slices.Clip(at), nested.Type))
	}
}

// keyword reads an address that may be in quotes, as it was before Terraform 0.12.
func keyword(expr hcl.Expression) hcl.Traversal {
	if wrap, ok := expr.(*hclsyntax.TemplateWrapExpr); ok {
		expr = wrap.Wrapped
	}
	if value, ok := evaluated(expr, nil); ok {
		if traversal, diags := hclsyntax.ParseTraversalAbs([]byte(asText(value)), "", hcl.InitialPos); !diags.HasErrors() {
			return traversal
		}
	}
	traversal, _ := hcl.AbsTraversalForExpr(expr)
	return traversal
}

func (r resolver) ordering(b *block, list hclsyntax.Expression) {
	items, _ := hcl.ExprList(list)
	for _, item := range items {
		traversal := keyword(item)
		if variables := item.Variables(); traversal == nil && len(variables) > 0 {
			traversal = variables[0]
		}
		if ref := r.resolve(b, traversal); ref != nil {
			ref.form, ref.span = ordering, item.Range()
			b.refs = append(b.refs, ref)
		}
	}
}

var fileFunction = regexp.MustCompile(`^(file|templatefile$)`)

func (r resolver) expression(b *block, expr hclsyntax.Expression, at []string) {
	b.findSecrets(expr, at)
	// Both are by the first byte of a traversal.
	wraps, projections := map[int]hcl.Range{}, map[int]string{}
	_ = hclsyntax.VisitAll(expr, func(node hclsyntax.Node) hcl.Diagnostics {
		switch node := node.(type) {
		case *hclsyntax.TemplateWrapExpr:
			if _, ok := node.Wrapped.(*hclsyntax.ScopeTraversalExpr); ok && !isKey(expr, node) {
				wraps[node.Wrapped.Range().Start.Byte] = node.Range()
			}
		case *hclsyntax.RelativeTraversalExpr:
			if index, ok := node.Source.(*hclsyntax.IndexExpr); ok {
				projections[index.Collection.Range().Start.Byte] = stepName(node.Traversal, 0)
			}
		case *hclsyntax.SplatExpr:
			if each, ok := node.Each.(*hclsyntax.RelativeTraversalExpr); ok {
				projections[node.Source.Range().Start.Byte] = stepName(each.Traversal, 0)
			}
		case *hclsyntax.TemplateExpr:
			if node.IsStringLiteral() && b.kind == kindResource && !strings.HasPrefix(at[0], "tags") {
				value, _ := evaluated(node, nil)
				r.writtenID(b, asText(value), at[len(at)-1], node.Range())
			}
		case *hclsyntax.FunctionCallExpr:
			if fileFunction.MatchString(node.Name) {
				r.note(b.where(), "%s reads a file with %s(): copy that file to its stack", b.address(), node.Name)
			}
		}
		return nil
	})
	for _, traversal := range expr.Variables() {
		if ref := r.resolve(b, traversal); ref != nil {
			start := ref.span.Start.Byte
			if wrap, ok := wraps[start]; ok {
				ref.span = wrap
			}
			ref.projected, b.refs = projections[start], append(b.refs, ref)
		}
	}
}

// isKey reports whether node is an object's key, which needs its quotes.
func isKey(within hclsyntax.Expression, node hclsyntax.Expression) (found bool) {
	_ = hclsyntax.VisitAll(within, func(other hclsyntax.Node) hcl.Diagnostics {
		key, ok := other.(*hclsyntax.ObjectConsKeyExpr)
		found = found || ok && key.Wrapped == node
		return nil
	})
	return found
}

// resolve returns nil for a traversal that names no block, such as each.key.
func (r resolver) resolve(b *block, traversal hcl.Traversal) *reference {
	root, length := stepName(traversal, 0), 2
	if root == kindData {
		length = 3
	}
	if stepName(traversal, length-1) == "" {
		return nil
	}
	ref := &reference{steps: traversal[length:], span: traversal.SourceRange(), text: root + spelled(traversal[1:])}
	ref.target = b.source.named[root+spelled(traversal[1:length])]
	switch {
	case stepName(traversal, 1) == "terraform_remote_state" && stepName(traversal, 3) == "outputs" && strings.Contains(stepName(traversal, 4), "_"+terraformerPrefix):
		r.throughState(b, ref, stepName(traversal, 4))
	case root == kindModule:
		ref.target = nil
	case root == kindProvider || root == kindOutput:
		return nil
	case ref.target == nil && !slices.Contains([]string{"var", kindLocal, kindData}, root) && !r.isType(root):
		return nil
	}
	return ref
}

// isType tells a missing resource from the iterator of a dynamic block.
func (r resolver) isType(name string) bool {
	prefix, _, _ := strings.Cut(name, "_")
	return prefix != name && slices.ContainsFunc(r.resources, func(b *block) bool { return strings.HasPrefix(b.typ, prefix+"_") })
}

// throughState finds the resource behind one of terraformer's outputs, which are named type_name_attribute.
func (r resolver) throughState(b *block, ref *reference, output string) {
	state, rest := ref.target, ref.steps[2:]
	ref.form, ref.target, ref.text = remote, nil, output
	for i := len(output); i > 0 && ref.target == nil; {
		if i = strings.LastIndex(output[:i], "_"); i > 0 {
			ref.target = nearest(r.glued[output[:i]], b, state)
			ref.steps = append(hcl.Traversal{hcl.TraverseAttr{Name: output[i+1:]}}, rest...)
		}
	}
	if ref.target != nil {
		ref.text = ref.target.address() + spelled(ref.steps)
	}
}

// nearest picks among resources of one name, as in several regions, by the remote state's path.
func nearest(candidates []*block, from, state *block) *block {
	if len(candidates) > 1 && state != nil {
		config, _ := state.value("config")
		dir := path.Dir(asText(field(config, "path")))
		// The path runs through the top directory, which may have been renamed since.
		wanted, _ := filepath.Abs(filepath.Join(from.source.dir, dir))
		likeness := func(c *block) (n int) {
			x, _ := filepath.Abs(c.source.dir)
			for y := wanted; x != filepath.Dir(x) && filepath.Base(x) == filepath.Base(y); n++ {
				x, y = filepath.Dir(x), filepath.Dir(y)
			}
			return n
		}
		best := likeness(slices.MaxFunc(candidates, func(x, y *block) int { return likeness(x) - likeness(y) }))
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(c *block) bool { return likeness(c) < max(best, 1) })
	}
	if len(candidates) != 1 {
		return nil
	}
	return candidates[0]
}

var (
	unmistakableID = regexp.MustCompile(`^(arn:.*|[a-z-]+-[0-9a-f]{8,})$`)
	idSuffix       = regexp.MustCompile(`_(name|id|url|arn|identifier)s?$`)
)

// writtenID notices an id that is written out, which is all that -generate-config-out
// gives. An id that is a mere name counts only in an argument named for the type.
func (r resolver) writtenID(b *block, id, argument string, span hcl.Range) {
	owners := r.known[id]
	if len(owners) == 0 {
		return
	}
	// A bucket's policy has the bucket's id, and the bucket's type is the shorter.
	owner := slices.MinFunc(owners, func(x, y *block) int {
		foreign := func(o *block) int { return map[bool]int{false: 1}[o.source == b.source] }
		return cmp.Or(len(x.typ)-len(y.typ), foreign(x)-foreign(y))
	})
	if !unmistakableID.MatchString(id) {
		suffix := "_" + idSuffix.ReplaceAllString(argument, "")
		i := slices.IndexFunc(owners, func(o *block) bool { return strings.HasSuffix(o.typ, suffix) })
		if i < 0 {
			return
		}
		owner = owners[i]
	}
	if owner != b && (owner.typ != b.typ || !slices.Contains(owners, b)) {
		b.refs = append(b.refs, &reference{form: byID, target: owner, span: span, text: owner.address()})
	}
}

// breakCycles keeps as values those of terraformer's references that would close
// a cycle once they are direct, as between security groups that admit each other.
func (s *splitter) breakCycles() {
	order := migrate.Order[*block]{}
	for _, pass := range [][]form{{direct, ordering}, {remote}} {
		for _, b := range s.blocks {
			for _, ref := range b.refs {
				if ref.target == nil || !slices.Contains(pass, ref.form) {
					continue
				}
				if ref.form != remote {
					order[b] = append(order[b], ref.target)
				} else if order.Add(b, ref.target) {
					ref.form = direct
				}
			}
		}
	}
}
