package discover

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
)

// moduleCall is a call of the directory to, from a file in the directory from.
type moduleCall struct{ from, file, to string }

// callers returns, for each directory that is called as a module, a reason that
// names a caller. Tests and examples do not make a module of a root with a backend.
func (s *snapshot) callers() map[string]string {
	rules := newRules(s.config)
	calls := s.moduleCalls(rules)
	trials := map[string]bool{}
	for _, c := range calls {
		from := s.dirs[c.from]
		ownTrial := git.Within(c.from, c.to) && !from.hasBackend() && isForTrying(strings.TrimPrefix(c.from, c.to+"/"))
		if (ownTrial || isForTrying(c.from) && s.conventional(from) != "") && !rules.adds(c.from) {
			trials[c.from] = true
		}
	}
	// What real configuration calls is real, wherever it lies.
	for before := -1; before != len(trials); {
		before = len(trials)
		for _, c := range calls {
			if !trials[c.from] {
				delete(trials, c.to)
			}
		}
	}
	reasons := map[string]string{}
	for _, c := range calls {
		if to := s.dirs[c.to]; to != nil && reasons[c.to] == "" && (!trials[c.from] || to.module("").Backend == nil) {
			reasons[c.to] = c.file + " calls it as a module"
		}
	}
	return reasons
}

// isForTrying reports whether a directory's path speaks of tests or examples.
func isForTrying(dir string) bool {
	for ; dir != "."; dir = path.Dir(dir) {
		switch strings.TrimPrefix(strings.ToLower(path.Base(dir)), "_") {
		case "examples", "fixtures", "testdata", "test-fixtures", "tests", "test", "testing",
			"example", "sample", "samples", "demo", "demos", "e2e", "integration", "spec", "specs":
			return true
		}
	}
	return false
}

// moduleCalls lists the calls of local modules.
func (s *snapshot) moduleCalls(rules *rules) (calls []moduleCall) {
	add := func(scope *tfconfig.Scope, call *tfconfig.SourceCall) {
		if from, source := scope.Module.Dir, scope.Source(call); tfconfig.IsLocal(source) {
			if to := s.locate(from, source); to.Kind == git.AtDir && to.Path != from {
				calls = append(calls, moduleCall{from, call.Path, to.Path})
			}
		}
	}
	dirs, computed := slices.Sorted(maps.Keys(s.dirs)), false
	for _, dir := range dirs {
		root := tfconfig.Root{Module: s.dirs[dir].module(""), Load: func(*tfconfig.Module, string) *tfconfig.Module { return nil }}
		scope := root.Scope()
		for i, call := range scope.Module.Calls {
			add(scope, &scope.Module.Calls[i])
			computed = computed || call.Computed()
		}
	}
	if !computed {
		return calls
	}
	// OpenTofu can take a source from a variable, which a stack's settings or a caller may set.
	var walk func(*tracer, *tfconfig.Scope)
	walk = func(t *tracer, scope *tfconfig.Scope) {
		for i := range scope.Module.Calls {
			call := &scope.Module.Calls[i]
			if call.Computed() {
				add(scope, call)
			}
			if child := scope.Enter(call); child != nil && t.withinLimits(child, call) {
				walk(t, child)
			}
		}
	}
	for _, dir := range dirs {
		for _, plan := range rules.stacks(dir) {
			t := s.newTracer(plan, plan.Engine)
			root := t.root()
			walk(t, root.Scope())
		}
	}
	return calls
}
