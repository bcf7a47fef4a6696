package opa

import (
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/types"
)

// turnedOff are the builtins that reach the network or the environment.
var turnedOff = []string{"http.send", "net.lookup_ip_addr", "opa.runtime"}

var capabilities = sync.OnceValue(func() *ast.Capabilities {
	c := ast.CapabilitiesForThisVersion(ast.CapabilitiesRegoVersion(ast.RegoV0))
	c.Features = slices.Concat(c.Features, ast.CapabilitiesForThisVersion().Features)
	c.Builtins = slices.DeleteFunc(c.Builtins, func(b *ast.Builtin) bool { return slices.Contains(turnedOff, b.Name) })
	for _, parser := range new(program).parsers() {
		c.Builtins = append(c.Builtins, parser.Builtin)
	}
	// A JSON schema can refer to others, on the network or in files.
	c.AllowNet = []string{}
	for name, operand := range map[string]int{ast.JSONSchemaVerify.Name: 0, ast.JSONMatchSchema.Name: 1} {
		original := topdown.GetBuiltin(name)
		topdown.RegisterBuiltinFunc(name, func(ctx topdown.BuiltinContext, operands []*ast.Term, iter func(*ast.Term) error) error {
			if namesFile(operands[operand]) {
				return halt(ctx, "a schema may not refer to a file")
			}
			return original(ctx, operands, iter)
		})
	}
	return c
})

func namesFile(schema *ast.Term) (found bool) {
	if text, ok := schema.Value.(ast.String); ok {
		if value, err := ast.ValueFromReader(strings.NewReader(string(text))); err == nil {
			schema = ast.NewTerm(value)
		}
	}
	ast.WalkTerms(schema, func(term *ast.Term) bool {
		text, _ := term.Value.(ast.String)
		found = found || strings.HasPrefix(strings.ToLower(string(text)), "file:")
		return found
	})
	return found
}

// refusedCode marks an error whose message is known to hold no value.
const refusedCode = "eval_refused"

// halt ends the evaluation. A plain error would only leave the rule undefined, and so let the plan pass.
func halt(ctx topdown.BuiltinContext, message string) error {
	return topdown.Halt{Err: &topdown.Error{Code: refusedCode, Message: message, Location: ctx.Location}}
}

// parser is one of the functions that Conftest adds, mostly for tests.
type parser struct {
	*ast.Builtin
	parse func(topdown.BuiltinContext, []*ast.Term) (*ast.Term, error)
}

func declare(name string, arguments ...types.Type) *ast.Builtin {
	return &ast.Builtin{Name: name, Decl: types.NewFunction(arguments, types.A)}
}

// parsers see the set's own files and no others.
func (p *program) parsers() []parser {
	return []parser{
		{declare("parse_config", types.S, types.S), func(ctx topdown.BuiltinContext, operands []*ast.Term) (*ast.Term, error) {
			format, _ := operands[0].Value.(ast.String)
			text, _ := operands[1].Value.(ast.String)
			if format != "json" && format != "yaml" {
				return nil, halt(ctx, "only json and yaml can be parsed")
			}
			return parseData(string(text))
		}},
		{declare("parse_config_file", types.S), func(ctx topdown.BuiltinContext, operands []*ast.Term) (*ast.Term, error) {
			name, _ := operands[0].Value.(ast.String)
			for _, f := range p.set.Files {
				if !f.IsRego() && f.Path() == path.Join(path.Dir(ctx.Location.File), string(name)) {
					return parseData(f.Text)
				}
			}
			return nil, halt(ctx, "only JSON and YAML files in the policies' own directories can be parsed")
		}},
		{declare("parse_combined_config_files", types.NewArray(nil, types.S)), func(ctx topdown.BuiltinContext, _ []*ast.Term) (*ast.Term, error) {
			return nil, halt(ctx, "a plan is one document, so files cannot be combined")
		}},
	}
}

func (p *program) builtins() map[string]*topdown.Builtin {
	all := map[string]*topdown.Builtin{}
	for _, parser := range p.parsers() {
		all[parser.Name] = &topdown.Builtin{Decl: parser.Builtin, Func: func(ctx topdown.BuiltinContext, operands []*ast.Term, iter func(*ast.Term) error) error {
			result, err := parser.parse(ctx, operands)
			if err == nil {
				return iter(result)
			} else if _, halted := errors.AsType[topdown.Halt](err); halted {
				return err
			}
			// As with any builtin, bad input leaves the call undefined.
			return nil
		}}
	}
	return all
}
