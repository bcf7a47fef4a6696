package trace

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/plan"
)

// Place is what stands at a line that a diagnostic names.
type Place struct {
	// Found is false if nothing is known of the line.
	Found bool
	// Origin covers every value that the engine had in hand there.
	plan.Origin
	// Block is the address of the resource, if the line is in the arguments of one.
	Block string
	// Assigns is true of a line in a var file, or in a variable's value from the environment.
	Assigns bool
	// Provisioner is true within one. Origin is then that of all that it is given.
	Provisioner bool
	// Condition is true within a validation, precondition, postcondition or assert. Message is then its error_message.
	Condition bool
	Message   plan.Origin
	scopes    []scope
}

func covers(r hcl.Range, line int) bool { return r.Start.Line <= line && line <= r.End.Line }

// At describes a line of a file, whose path is from the root module. An address tells which call of a module is meant.
func (t *Tracer) At(file string, line int, address string) (p Place) {
	file = filepath.Clean(file)
	wanted, _ := split(plan.BlockOf(address))
	narrow := address != "" && t.modules[wanted] != nil && t.modules[wanted].files[file] != ""
	for prefix, m := range t.modules {
		if _, has := m.files[file]; !has || narrow && prefix != wanted {
			continue
		}
		for name, blocks := range m.blocks {
			for _, block := range blocks {
				if at := block.Range(); at.Filename == file && covers(at, line) {
					t.describe(&p, prefix, name, block, line, address != "")
				}
			}
		}
	}
	if !tfconfig.IsConfig(file) && line > 0 {
		p.Found, p.Assigns = true, true
		if t.assignsSecret(file, line) {
			p.Origin = origin{Source: plan.Marked, Opaque: true}
		}
	}
	return p
}

// assignsSecret takes a line that cannot be read, or that names no variable, for any variable's.
func (t *Tracer) assignsSecret(file string, line int) bool {
	var candidates []string
	for name, attribute := range t.assigned[file] {
		if covers(attribute.SrcRange, line) {
			candidates = append(candidates, "var."+name)
		}
	}
	if name, ok := strings.CutPrefix(file, "<value for "); ok {
		candidates = []string{strings.TrimSuffix(name, ">")}
	}
	if candidates == nil || slices.ContainsFunc(candidates, func(name string) bool { return t.blocks("", name) == nil }) {
		for name := range t.modules[""].blocks {
			candidates = append(candidates, name)
		}
	}
	return slices.ContainsFunc(candidates, func(name string) bool {
		variable, is := strings.CutPrefix(name, "var.")
		return is && t.secretVariable(variable)
	})
}

// inside is the scope of a block's provisioners and conditions.
func (t *Tracer) inside(prefix, name string) scope {
	return t.within(prefix, name).with("self", t.referred(prefix, name).Join(t.stored(prefix+name)))
}

func (t *Tracer) describe(p *Place, prefix, name string, block *hclsyntax.Block, line int, byProvider bool) {
	s := t.within(prefix, name)
	var marks origin
	switch block.Type {
	case "resource", "data", "ephemeral", "removed":
		s, marks, p.Block = t.inside(prefix, name), t.facts.Marks[prefix+name], prefix+name
	case "variable", "output":
		p.Origin = p.Join(t.named(prefix, name).Flat())
	}
	p.Found, p.scopes, s.seen = true, append(p.scopes, s), &p.Origin

	body, header := block.Body, true
	for key, attribute := range body.Attributes {
		if covers(attribute.SrcRange, line) {
			s.eval(attribute.Expr)
			if header = false; block.Type == "module" && t.blocks(prefix+name+".", "var."+key) != nil {
				p.Origin = p.Join(t.named(prefix+name+".", "var."+key).Flat())
			}
			p.Origin = p.Join(marks.At(key).Flat())
		}
	}
	for _, nested := range body.Blocks {
		if !covers(nested.Range(), line) {
			continue
		}
		header = false
		if conditions := conditionsAt(nested, line); conditions != nil {
			p.Condition, p.Block = true, ""
			s.all(arguments(conditions, "condition")...)
			p.Message = join(append(s.all(arguments(conditions, "error_message")...), p.Message)...).Flat()
			continue
		}
		if nested.Type == "provisioner" {
			p.Provisioner, p.Block = true, ""
			// Its output is as secret as what it is given, whatever went into choosing that.
			plain := s
			plain.seen = nil
			p.Origin = p.Join(plain.provisioner(nested, inner(body, "connection")))
			continue
		}
		key, _ := s.nested(nested)
		if p.Origin = p.Join(marks.At(key).Flat()); slices.Contains(metaArguments, key) {
			p.Block = ""
		}
	}
	// A provider that names no argument may quote any. The engine there speaks of the block alone.
	if header && byProvider && block.Type != "module" {
		s.body(body, metaArguments...)
		p.Origin = p.Join(marks.Flat())
	}
}

func conditionsAt(block *hclsyntax.Block, line int) (found []*hclsyntax.Block) {
	if !covers(block.Range(), line) {
		return nil
	} else if block.Body.Attributes["error_message"] != nil && block.Body.Attributes["condition"] != nil {
		return []*hclsyntax.Block{block}
	}
	for _, nested := range block.Body.Blocks {
		found = append(found, conditionsAt(nested, line)...)
	}
	return found
}

// Of is the origin of a reference there, as a diagnostic writes it.
func (p Place) Of(reference string) (o plan.Origin) {
	steps, problems := hclsyntax.ParseTraversalAbs([]byte(reference), "", hcl.InitialPos)
	if problems.HasErrors() || p.scopes == nil {
		return p.Origin
	}
	for _, s := range p.scopes {
		_, bound := s.bound[steps.RootName()]
		path := names(steps)
		declared := slices.ContainsFunc([]int{2, 3}, func(n int) bool { return len(path) >= n && s.blocks(s.prefix, strings.Join(path[:n], ".")) != nil })
		if !bound && !declared && steps.RootName() != "count" {
			// It is the variable of a for or a dynamic block.
			return p.Origin
		}
		o = o.Join(s.refer(steps).Flat())
	}
	return o
}

// Takes is the origin of all that a resource is given, or was.
func (t *Tracer) Takes(block string) (o plan.Origin) {
	prefix, name := split(block)
	resource, blocks := t.resource(prefix, name), t.blocks(prefix, name)
	if blocks == nil {
		o = resource
	}
	for _, b := range blocks {
		for key := range b.Body.Attributes {
			o = o.Join(resource.At(key))
		}
		for _, nested := range b.Body.Blocks {
			o = o.Join(resource.At(slices.Concat(nested.Labels, []string{nested.Type})[0]))
		}
	}
	return o.Join(t.stored(block)).Flat()
}

// A connection never prints these.
var loginArguments = strings.Fields(`password private_key certificate bastion_password bastion_private_key bastion_certificate proxy_user_password`)

// Provisioner is the origin of all that a resource's provisioner is given. Index counts
// those that run as it is made, or else as it is destroyed. A negative one stands for any.
func (t *Tracer) Provisioner(block string, destroying bool, index int) (o plan.Origin) {
	prefix, name := split(block)
	s, blocks := t.inside(prefix, name), t.blocks(prefix, name)
	var provisioners, connections []*hclsyntax.Block
	for _, b := range blocks {
		provisioners, connections = append(provisioners, inner(b.Body, "provisioner")...), append(connections, inner(b.Body, "connection")...)
	}
	if provisioners == nil {
		return origin{Source: plan.Marked, Opaque: true}
	}
	running := slices.DeleteFunc(slices.Clone(provisioners), func(p *hclsyntax.Block) bool { return onDestroy(p) != destroying })
	if len(blocks) == 1 && index >= 0 && index < len(running) {
		provisioners = running[index : index+1]
	}
	for _, provisioner := range provisioners {
		o = o.Join(s.provisioner(provisioner, connections))
	}
	return o
}

func (s scope) provisioner(block *hclsyntax.Block, connections []*hclsyntax.Block) origin {
	o := s.written(block.Body, "when", "on_failure", "connection")
	if !slices.Contains(block.Labels, "local-exec") {
		for _, connection := range append(inner(block.Body, "connection"), connections...) {
			o = o.Join(s.written(connection.Body, loginArguments...))
		}
	}
	return o
}

// written is body without what a provider would add.
func (s scope) written(body *hclsyntax.Body, leftOut ...string) origin {
	return origin{Keys: s.body(body, leftOut...).Keys}.Flat()
}

func onDestroy(provisioner *hclsyntax.Block) bool {
	return slices.ContainsFunc(arguments([]*hclsyntax.Block{provisioner}, "when"), func(when hclsyntax.Expression) bool {
		quoted, _ := constantKey(when)
		return quoted == "destroy" || hcl.ExprAsKeyword(when) == "destroy"
	})
}
