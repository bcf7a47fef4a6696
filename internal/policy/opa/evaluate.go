package opa

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime/metrics"
	"strings"
	"sync"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/stepform/stepform/internal/policy"
)

var ruleName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(deny|violation|warn)((?:_[a-zA-Z0-9]+)*)$`) })

// classify gives no level for a helper. alias is what an exception calls the rule.
func classify(name string) (level policy.Level, alias string) {
	parts := ruleName().FindStringSubmatch(name)
	if parts == nil {
		return "", ""
	}
	if level = policy.Deny; parts[1] == "warn" {
		level = policy.Warn
	}
	return level, strings.TrimPrefix(parts[2], "_")
}

// Evaluate is a policy.Evaluator.
func Evaluate(ctx context.Context, c policy.Case) ([]policy.Finding, error) {
	return bounded(ctx, cmp.Or(c.Timeout, policy.DefaultTimeout), policy.MaxMemory, func(ctx context.Context) (all []policy.Finding, _ error) {
		input, err := parseInput(c.Plan)
		if err != nil {
			return nil, err
		}
		for _, set := range c.Sets {
			p, err := compile(set)
			var findings []policy.Finding
			if err == nil {
				findings, err = p.findings(ctx, input, c.Facts)
			}
			if err != nil {
				return nil, fmt.Errorf("%s cannot be checked: %w", set.Title(), err)
			}
			all = append(all, findings...)
		}
		return all, nil
	})
}

// session answers queries on one input, and computes each helper rule once.
type session struct {
	*program
	input *ast.Term
	store storage.Store
	cache topdown.VirtualCache
}

func (p *program) open(input *ast.Term, facts policy.Facts) (*session, error) {
	data, err := p.dataWith(facts)
	if err != nil {
		return nil, err
	}
	return &session{program: p, input: input, store: inmem.NewFromASTObject(data), cache: topdown.NewVirtualCache()}, nil
}

// value is nil for a document that is undefined.
func (s *session) value(ctx context.Context, document ast.Ref) (value ast.Value, err error) {
	txn, err := s.store.NewTransaction(ctx)
	if err != nil {
		return nil, err
	}
	defer s.store.Abort(ctx, txn)
	cancel := topdown.NewCancel()
	defer context.AfterFunc(ctx, cancel.Cancel)()
	const result = ast.Var("result")
	err = topdown.NewQuery(ast.NewBody(ast.Equality.Expr(ast.NewTerm(document), ast.NewTerm(result)))).
		WithCompiler(s.compiler).WithStore(s.store).WithTransaction(txn).WithInput(s.input).WithCancel(cancel).
		WithBuiltins(s.builtins()).WithVirtualCache(s.cache).
		Iter(ctx, func(bindings topdown.QueryResult) error {
			value = bindings[result].Value
			return nil
		})
	return value, valueless(err)
}

// valueless drops the messages that could quote the input.
func valueless(err error) error {
	if halted, ok := errors.AsType[topdown.Halt](err); ok {
		err = halted.Err
	}
	fault, ok := errors.AsType[*topdown.Error](err)
	switch {
	case err == nil:
		return nil
	case !ok:
		return errors.New("the evaluation failed")
	case fault.Code == topdown.ConflictErr || fault.Code == refusedCode:
		return fmt.Errorf("%s%s: %s", place(fault.Location), fault.Code, fault.Message)
	}
	return errors.New(place(fault.Location) + fault.Code)
}

func inPackageMain(name string) ast.Ref {
	return ast.Ref{ast.DefaultRootDocument, ast.StringTerm("main"), ast.StringTerm(name)}
}

func (p *program) findings(ctx context.Context, input *ast.Term, facts policy.Facts) (all []policy.Finding, _ error) {
	add := func(level policy.Level, rule, message string) {
		all = append(all, policy.Finding{Level: level, Rule: rule, Mandatory: p.set.Mandatory, Message: message})
	}
	rules := p.rules()
	if len(rules) == 0 {
		return nil, p.noRules()
	}
	s, err := p.open(input, facts)
	if err != nil {
		return nil, err
	}
	exceptions, err := s.value(ctx, inPackageMain("exception"))
	if err != nil {
		return nil, err
	}
	excepted := map[ast.String]bool{}
	for _, list := range members(exceptions) {
		for _, item := range members(list.Value) {
			if alias, ok := item.Value.(ast.String); ok {
				excepted[alias] = true
			}
		}
	}
	for _, rule := range rules {
		value, err := s.value(ctx, inPackageMain(rule))
		if err != nil {
			return nil, err
		}
		level, alias := classify(rule)
		if excepted[ast.String(alias)] {
			add(policy.Excepted, rule, "an exception turns this rule off")
			continue
		}
		texts, err := messages(value, alias == "")
		if err != nil {
			return nil, fmt.Errorf("%s%s %w", place(p.compiler.GetRulesWithPrefix(inPackageMain(rule))[0].Location), rule, err)
		}
		for _, text := range texts {
			add(level, rule, cmp.Or(text, "(no message)"))
		}
	}
	return all, nil
}

// members lists what value[_] would give.
func members(value ast.Value) (all []*ast.Term) {
	switch v := value.(type) {
	case ast.Set:
		return v.Slice()
	case *ast.Array:
		v.Foreach(func(item *ast.Term) { all = append(all, item) })
	case ast.Object:
		v.Foreach(func(_, item *ast.Term) { all = append(all, item) })
	}
	return all
}

// messages reads a rule's value. Conftest passes over anything but a list of
// strings and objects, so warn_above := 10 is a helper. A bare deny never is.
func messages(value ast.Value, bare bool) (texts []string, _ error) {
	var items []*ast.Term
	switch v := value.(type) {
	case ast.Set, *ast.Array:
		items = members(v)
	case ast.String:
		if bare && v != "" {
			return []string{string(v)}, nil
		}
	case ast.Boolean:
		if bare && bool(v) {
			return []string{""}, nil
		}
	}
	for _, item := range items {
		switch v := item.Value.(type) {
		case ast.String:
			texts = append(texts, string(v))
		case ast.Object:
			text, ok := cmp.Or(v.Get(ast.StringTerm("msg")), ast.NullTerm()).Value.(ast.String)
			if !ok {
				return nil, errors.New(`gives an object whose "msg" is not a string`)
			}
			texts = append(texts, string(text))
		default:
			if bare {
				texts = append(texts, v.String())
			}
		}
	}
	return texts, nil
}

// turn lets one check run at a time, so that what the heap gains is that check's.
var turn sync.Mutex

func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// bounded gives up on work that takes too long or too much, without waiting for
// it to notice: some builtins never do.
func bounded[T any](ctx context.Context, timeout time.Duration, memory uint64, work func(context.Context) (T, error)) (none T, _ error) {
	turn.Lock()
	defer turn.Unlock()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the policies timed out after %s", timeout))
	defer cancel()
	ceiling := liveHeap() + memory
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		// A fault in the evaluator must not take a server down.
		defer func() {
			if recover() != nil {
				err = errors.New("the policies crashed their evaluator")
			}
			done <- err
		}()
		result, err = work(ctx)
	}()
	watch := time.NewTicker(20 * time.Millisecond)
	defer watch.Stop()
	for {
		select {
		case err := <-done:
			if ctx.Err() != nil {
				return none, context.Cause(ctx)
			}
			return result, err
		case <-ctx.Done():
			return none, context.Cause(ctx)
		case <-watch.C:
			if liveHeap() > ceiling {
				return none, fmt.Errorf("the policies need more than %d MB of memory", memory>>20)
			}
		}
	}
}
