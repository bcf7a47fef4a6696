// Package opa evaluates policies as Conftest does, with OPA as a library. Only
// the review function and the command line may import it.
package opa

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/policy"
)

// maxFaults bounds a list of compile errors.
const maxFaults = 10

// program is a compiled set.
type program struct {
	set      policy.Set
	modules  map[string]*ast.Module
	compiler *ast.Compiler
	data     ast.Object
}

// Validate says why a set would block every plan, with one error for each fault.
func Validate(set policy.Set) (warnings []string, err error) {
	p, err := compile(set)
	if err != nil {
		return nil, err
	} else if len(p.rules()) == 0 {
		return nil, fmt.Errorf("%s: %w", set.Title(), p.noRules())
	}
	warned := map[string]bool{}
	for rule := range p.each {
		document := rule.Module.Package.Path.Append(ast.StringTerm(nameOf(rule))).String()
		if level, _ := classify(nameOf(rule)); level != "" && len(rule.Head.Args) == 0 && !warned[document] && !p.reached(rule, map[*ast.Rule]bool{}) {
			warned[document] = true
			warnings = append(warnings, fmt.Sprintf("%s%s is never checked, since no rule of package main reads it", place(rule.Location), document))
		}
	}
	return warnings, nil
}

// noRules is the fault of a set that would pass every plan. It points at a rule in another package, if there is one.
func (p *program) noRules() error {
	const fault = "package main has no deny, violation or warn rule, so nothing would be checked"
	for rule := range p.each {
		if level, _ := classify(nameOf(rule)); level != "" && !inMain(rule) {
			return fmt.Errorf("%s%s: move this rule there from %s, or read it from there", place(rule.Location), fault, rule.Module.Package)
		}
	}
	return errors.New(fault + ": add one, or stop listing these policies")
}

// reached reports whether a rule of package main that gives findings depends on the rule, or is it.
func (p *program) reached(rule *ast.Rule, seen map[*ast.Rule]bool) bool {
	if level, _ := classify(nameOf(rule)); level != "" && inMain(rule) {
		return true
	}
	seen[rule] = true
	for node := range p.compiler.Graph.Dependents(rule) {
		if dependent, ok := node.(*ast.Rule); ok && !seen[dependent] && p.reached(dependent, seen) {
			return true
		}
	}
	return false
}

// compile reads each file as Rego v1 or, failing that, as v0.
func compile(set policy.Set) (*program, error) {
	if set.Error != "" {
		return nil, errors.New(set.Error)
	}
	modules := map[string]*ast.Module{}
	// undecided has the files that were read as v1, and may yet prove to be v0.
	undecided := map[string]policy.File{}
	var faults ast.Errors
	for _, f := range set.Files {
		if !f.IsRego() {
			continue
		}
		module, asV1 := parse(f, ast.RegoV1)
		if asV1 == nil {
			undecided[f.Path()] = f
		} else {
			var asV0 ast.Errors
			// The version that gets further is the one that the file is written in.
			if module, asV0 = parse(f, ast.RegoV0); asV0 != nil && row(asV0[0]) > row(asV1[0]) {
				faults = append(faults, asV0[0])
			} else if asV0 != nil {
				faults = append(faults, asV1[0])
			}
		}
		modules[f.Path()] = module
	}
	if len(faults) > 0 {
		return nil, explain(faults)
	}
	p := &program{set: set, modules: modules}
	for {
		p.compiler = newCompiler()
		if p.compiler.Compile(modules); !p.compiler.Failed() {
			break
		}
		// A file of v0 with future keywords parses as v1, which then lacks some of its functions.
		again := false
		for _, fault := range p.compiler.Errors {
			name := cmp.Or(fault.Location, new(ast.Location)).File
			if f, ok := undecided[name]; ok {
				delete(undecided, name)
				if module, asV0 := parse(f, ast.RegoV0); asV0 == nil {
					modules[name], again = module, true
				}
			}
		}
		if !again {
			return nil, explain(p.compiler.Errors)
		}
	}
	if faults = p.keyedRules(); len(faults) > 0 {
		return nil, explain(faults)
	}
	return p, p.loadData()
}

// newCompiler drops calls of print, which would put the plan's values in a log.
func newCompiler() *ast.Compiler { return ast.NewCompiler().WithCapabilities(capabilities()) }

// lineEnds makes a lone CR end a line, as it does in an editor. For Rego a comment would go on past it, and swallow rules.
var lineEnds = strings.NewReplacer("\r\n", "\r\n", "\r", "\n")

func parse(f policy.File, version ast.RegoVersion) (*ast.Module, ast.Errors) {
	module, err := ast.ParseModuleWithOpts(f.Path(), lineEnds.Replace(f.Text), ast.ParserOptions{RegoVersion: version, ProcessAnnotation: true})
	if err == nil {
		// In v0, `x := 1 if {...}` is two rules, and the first holds always.
		if i := slices.IndexFunc(module.Rules, func(rule *ast.Rule) bool { return nameOf(rule) == "if" }); i >= 0 {
			return nil, ast.Errors{ast.NewError(ast.ParseErr, module.Rules[i].Location, "this file mixes Rego v0 with the if of v1: import future.keywords")}
		}
		return module, nil
	}
	faults, ok := errors.AsType[ast.Errors](err)
	if !ok || len(faults) == 0 {
		faults = ast.Errors{ast.NewError(ast.ParseErr, &ast.Location{File: f.Path(), Row: 1}, "%v", err)}
		if one, ok := errors.AsType[*ast.Error](err); ok {
			faults[0] = one
		}
	}
	return nil, faults
}

func row(fault *ast.Error) int { return lo.FromPtr(fault.Location).Row }

func explain(faults ast.Errors) error {
	var lines []error
	for _, fault := range faults[:min(len(faults), maxFaults)] {
		text := fault.Code + ": " + fault.Message
		if name, ok := strings.CutPrefix(fault.Message, "undefined function "); ok && slices.Contains(turnedOff, name) {
			text += " (it is turned off: a policy reads neither the network nor the environment)"
		}
		lines = append(lines, errors.New(place(fault.Location)+text))
	}
	return errors.Join(lines...)
}

func place(at *ast.Location) string {
	if at == nil || at.File == "" {
		return ""
	}
	return fmt.Sprintf("%s:%d: ", at.File, max(at.Row, 1))
}

// each yields the rules in the order of their files and lines.
func (p *program) each(yield func(*ast.Rule) bool) {
	for _, name := range slices.Sorted(maps.Keys(p.compiler.Modules)) {
		for _, rule := range p.compiler.Modules[name].Rules {
			if !yield(rule) {
				return
			}
		}
	}
}

// nameOf is the first part of a rule's head.
func nameOf(rule *ast.Rule) string { return rule.Head.Ref()[0].Value.String() }

func inMain(rule *ast.Rule) bool { return rule.Module.Package.Path.String() == "data.main" }

// rules names the rules that give findings, sorted.
func (p *program) rules() (names []string) {
	for rule := range p.each {
		if level, _ := classify(nameOf(rule)); level != "" && inMain(rule) && len(rule.Head.Args) == 0 {
			names = append(names, nameOf(rule))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// keyedRules finds `deny[msg] if`, which makes an object, and so would never deny anything.
func (p *program) keyedRules() (faults ast.Errors) {
	for rule := range p.each {
		head := rule.Head
		if level, _ := classify(nameOf(rule)); level != "" && len(head.Ref()) > 1 && head.Value != nil && head.Value.Equal(ast.InternedTerm(true)) {
			faults = append(faults, ast.NewError(ast.CompileErr, cmp.Or(head.Location, rule.Location),
				"%s[...] if makes no set of messages: write %[1]s contains ... if", nameOf(rule)))
		}
	}
	return faults
}

// The keys of data that Stepform fills.
const (
	factsKey    = "stepform"
	conftestKey = "conftest"
)

// loadData places each data file under its directory's path, as conftest --data
// does. It leaves out what no rule reads: fixtures beside the rules need not
// be objects, nor agree with each other.
func (p *program) loadData() error {
	p.data = ast.NewObject()
	read, all := p.dataKeys()
	needed := func(key string) bool { return all || read[key] }
	for _, f := range p.set.Files {
		dirs := strings.Split(f.Name, "/")
		dirs = dirs[:len(dirs)-1]
		if f.IsRego() || len(dirs) > 0 && !needed(dirs[0]) || !all && len(read) == 0 {
			continue
		}
		value, err := parseData(f.Text)
		if err != nil {
			return fmt.Errorf("%s: %w", f.Path(), err)
		}
		for _, dir := range slices.Backward(dirs) {
			value = ast.ObjectTerm(ast.Item(ast.StringTerm(dir), value))
		}
		document, ok := value.Value.(ast.Object)
		if !ok {
			continue
		}
		kept := ast.NewObject()
		document.Foreach(func(key, value *ast.Term) {
			if name, _ := key.Value.(ast.String); needed(string(name)) {
				kept.Insert(key, value)
			}
		})
		if p.data, ok = p.data.Merge(kept); !ok {
			return fmt.Errorf("%s sets a key that another data file has set: move one of them to a directory of its own", f.Path())
		}
	}
	return nil
}

// dataKeys finds the top-level keys of data that the rules read, beyond each other.
func (p *program) dataKeys() (read map[string]bool, all bool) {
	read = map[string]bool{}
	for rule := range p.each {
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			if !ref.HasPrefix(ast.DefaultRootRef) || len(p.compiler.GetRulesForVirtualDocument(ref.GroundPrefix())) > 0 {
				return false
			}
			var key ast.String
			named := len(ref) > 1
			if named {
				key, named = ref[1].Value.(ast.String)
			}
			if all = all || !named; key != factsKey && key != conftestKey {
				read[string(key)] = true
			}
			return false
		})
	}
	return read, all
}

// parseData reads JSON or YAML.
func parseData(text string) (*ast.Term, error) {
	var document any
	if err := util.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	value, err := ast.InterfaceToValue(document)
	return ast.NewTerm(value), err
}

// dataWith adds the facts, which no file can override.
func (p *program) dataWith(facts policy.Facts) (ast.Object, error) {
	// A rule can count an empty list, and not a null.
	facts.Run.Pulls = append([]string{}, facts.Run.Pulls...)
	facts.Run.Actor.Teams = append([]string{}, facts.Run.Actor.Teams...)
	facts.Authors = append([]policy.Person{}, facts.Authors...)
	for i, author := range facts.Authors {
		facts.Authors[i].Teams = append([]string{}, author.Teams...)
	}
	value, err := ast.InterfaceToValue(facts)
	if err != nil {
		return nil, err
	}
	data := p.data.Copy()
	data.Insert(ast.StringTerm(factsKey), ast.NewTerm(value))
	data.Insert(ast.StringTerm(conftestKey), ast.ObjectTerm(ast.Item(ast.StringTerm("file"), ast.ObjectTerm(
		ast.Item(ast.StringTerm("name"), ast.StringTerm("plan.json")),
		ast.Item(ast.StringTerm("dir"), ast.StringTerm(path.Join("/", facts.Stack.Path)))))))
	return data, nil
}
