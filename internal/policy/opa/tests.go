package opa

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/open-policy-agent/opa/v1/tester"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/stepform/stepform/internal/policy"
)

type Outcome string

const (
	Passed  Outcome = "passed"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Test is the result of one rule whose name starts with test_.
type Test struct {
	Name    string  `json:"name"`
	File    string  `json:"file"`
	Line    int     `json:"line"`
	Outcome Outcome `json:"outcome"`
	// Output has a failed test's failed cases, what it printed, and its error.
	Output string `json:"output,omitempty"`
}

// RunTests runs a set's own tests, in every package, as conftest verify does.
func RunTests(ctx context.Context, set policy.Set) ([]Test, error) {
	p, err := compile(set)
	if err != nil {
		return nil, err
	}
	s, err := p.open(nil, policy.Facts{})
	if err != nil {
		return nil, err
	}
	results, err := tester.NewRunner().SetCompiler(newCompiler().WithEnablePrintStatements(true)).SetModules(p.modules).
		SetStore(s.store).AddCustomBuiltins(p.testBuiltins()).CapturePrintOutput(true).SetTimeout(policy.DefaultTimeout).RunTests(ctx, nil)
	if err != nil {
		return nil, err
	}
	var tests []Test
	for result := range results {
		tests = append(tests, describe(result))
	}
	slices.SortFunc(tests, func(a, b Test) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
	return tests, ctx.Err()
}

func describe(result *tester.Result) Test {
	test := Test{Name: strings.TrimPrefix(result.Package, "data.") + "." + result.Name, File: result.Location.File, Line: result.Location.Row}
	if result.Skip {
		test.Outcome = Skipped
		return test
	} else if result.Pass() {
		test.Outcome = Passed
		return test
	}
	var lines []string
	for name, sub := range result.SubResults {
		if sub.Fail {
			lines = append(lines, "failed case: "+name)
		}
	}
	slices.Sort(lines)
	if lines = append(lines, strings.TrimSpace(string(result.Output))); result.Error != nil {
		lines = append(lines, result.Error.Error())
	}
	test.Outcome, test.Output = Failed, strings.TrimSpace(strings.Join(lines, "\n"))
	return test
}

func (p *program) testBuiltins() (all []*tester.Builtin) {
	for _, parser := range p.parsers() {
		all = append(all, &tester.Builtin{Decl: parser.Builtin, Func: rego.FunctionDyn(&rego.Function{Name: parser.Name, Decl: parser.Decl},
			func(ctx rego.BuiltinContext, operands []*ast.Term) (*ast.Term, error) {
				result, err := parser.parse(ctx, operands)
				if _, halted := errors.AsType[topdown.Halt](err); halted {
					err = rego.NewHaltError(err)
				}
				return result, err
			})})
	}
	return all
}
