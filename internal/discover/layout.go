package discover

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// choose decides which directories are stacks, and returns each stack's settings by name.
func (s *snapshot) choose(callers map[string]string) []settings {
	dirs := slices.Sorted(maps.Keys(s.dirs))
	reasons, backends := map[string]string{}, false
	for _, dir := range dirs {
		d := s.dirs[dir]
		if reasons[dir] = cmp.Or(callers[dir], s.conventional(d), s.terragruntRoot(d, dirs)); reasons[dir] == "" {
			backends = backends || d.hasBackend()
		}
	}
	rules, kept, known := newRules(s.config), lo.Keyify(s.outside.Kept), lo.Keyify(s.outside.Known)
	var plans []settings
	var backendless []string
	s.stackDirs = map[string]bool{}
	for _, dir := range dirs {
		reason := cmp.Or(reasons[dir], s.dirs[dir].unfit(backends))
		if lo.HasKey(kept, dir) || reason == noBackend && lo.HasKey(known, dir) {
			// What happens elsewhere in the repository must not orphan a state.
			reason = s.dirs[dir].unfit(false)
		}
		if rules.adds(dir) {
			reason = ""
		} else if pattern := stack.ExcludedBy(s.config.Exclude, dir); pattern != "" && reason != "" {
			reason = exclusion(pattern)
		}
		if reason != "" {
			s.leaveOut(dir, reason)
			if reason == noBackend && s.dirs[dir].unfit(false) == "" {
				backendless = append(backendless, dir)
				parts, imports := partsOf(s.dirs[dir].module(""), nil, nil)
				s.catalog.Backendless = append(s.catalog.Backendless, stack.Stack{Name: dir, Dir: dir, Parts: parts, Imports: imports})
			}
			continue
		}
		// An excluded stack's files are no more its parent's than any other stack's.
		s.stackDirs[dir] = true
		for _, plan := range rules.stacks(dir) {
			pattern := stack.ExcludedBy(s.config.Exclude, plan.name)
			if pattern == "" || rules.adds(dir) && !strings.Contains(pattern, "@") {
				plans = append(plans, plan)
			} else {
				s.leaveOut(plan.name, exclusion(pattern))
			}
		}
	}
	slices.SortStableFunc(plans, func(a, b settings) int { return cmp.Compare(a.name, b.name) })
	for i, entry := range s.config.Stacks {
		if target := cmp.Or(entry.Path, entry.Match); !rules.used[i] && stack.ExcludedBy(s.config.Exclude, target) == "" {
			s.warn("%v", s.config.Errorf([]any{"stacks", i}, "%q names no stack%s", target, cmp.Or(s.whyNot(target), stack.Suggestion(target, dirs))))
		}
	}
	if len(backendless) > 0 {
		which := text.List(backendless, 1)
		s.warn(`left out for having no backend, where other directories have one: %s; add each to %s with "path", or exclude it`, which, repoconfig.FileName)
	}
	return s.withoutClashes(plans)
}

// withoutClashes drops the second of two stacks with one name, as the
// directory a@b and the workspace b of the directory a would have.
func (s *snapshot) withoutClashes(plans []settings) []settings {
	return slices.CompactFunc(plans, func(a, b settings) bool {
		if a.name == b.name {
			s.leaveOut(a.name, "another directory has a workspace by this name: rename one of them")
		}
		return a.name == b.name
	})
}

func (s *snapshot) leaveOut(dir, reason string) {
	s.catalog.LeftOut = append(s.catalog.LeftOut, stack.LeftOut{Dir: dir, Reason: text.Safe(reason)})
}

// whyNot returns ": " and the reason for which a directory was left out, or nothing.
func (s *snapshot) whyNot(dir string) string {
	if l, ok := lo.Find(s.catalog.LeftOut, func(l stack.LeftOut) bool { return l.Dir == dir }); ok {
		return ": " + l.Reason
	}
	return ""
}

func exclusion(pattern string) string {
	return fmt.Sprintf("%s excludes %q", repoconfig.FileName, pattern)
}

func (d *directory) hasBackend() bool { return d.terragrunt || d.module("").Backend != nil }

func (d *directory) broken() bool {
	return len(d.badLinks) > 0 || slices.ContainsFunc(d.sources, func(f tfconfig.Source) bool { return f.Problem != nil })
}

const howToAdd = `to run it, add it to ` + repoconfig.FileName + ` with "path"`

const noBackend = "it has no backend, and other directories do; " + howToAdd

// unfit says why an uncalled directory's own content does not make it a stack.
func (d *directory) unfit(backends bool) string {
	switch {
	case d.hasBackend(), d.broken():
		// What cannot be read may be the backend, and failing is better than silence.
		return ""
	case backends:
		return noBackend
	case !slices.ContainsFunc(d.sources, func(f tfconfig.Source) bool { return f.Declares }):
		return stack.DeclaresNothing
	}
	return ""
}

// conventional says why a directory's place keeps it from being a stack.
func (s *snapshot) conventional(d *directory) string {
	for dir := d.path; dir != "."; dir = path.Dir(dir) {
		harness, parent := false, path.Dir(dir)
		switch strings.TrimPrefix(strings.ToLower(path.Base(dir)), "_") {
		case "modules", "examples", "fixtures", "templates", "testdata", "test-fixtures", "node_modules", ".terraform", ".terragrunt-cache":
			return fmt.Sprintf("it is in a directory named %s; %s", path.Base(dir), howToAdd)
		case "tests":
			harness = !d.hasBackend() || !holdsEnvironments(parent)
		case "testing":
			harness = !d.hasBackend() && s.dirs[parent] != nil &&
				(s.hasFile(parent, ".tftest.hcl") || s.hasFile(path.Join(parent, "tests"), ".tftest.hcl") || s.hasFile(dir, ".tftest.hcl"))
		case "test":
			harness = s.isHarness(dir, d)
		}
		if harness {
			return "it is a test harness; " + howToAdd
		}
	}
	return ""
}

// isHarness tells whether d, which is at or below a directory named test, is
// there for tests rather than being the test environment.
func (s *snapshot) isHarness(test string, d *directory) bool {
	parent := path.Dir(test)
	if holdsEnvironments(parent) {
		return false
	}
	for _, name := range []string{"dev", "development", "stage", "staging", "qa", "uat", "preprod", "prod", "production", "live"} {
		if s.tree.Resolve(path.Join(parent, name)).Kind == git.AtDir {
			return false
		}
	}
	return !d.hasBackend() || s.hasFile(test, "_test.go") || s.hasFile(d.path, "_test.go") || test != d.path && s.hasFile(test, ".tftest.hcl")
}

func holdsEnvironments(dir string) bool {
	return slices.Contains([]string{"env", "envs", "environment", "environments", "stage", "stages", "accounts", "live", "stacks"}, path.Base(dir))
}

func (s *snapshot) hasFile(dir, suffix string) bool {
	for name := range s.tree.List(dir) {
		if strings.HasSuffix(name, suffix) {
			return true
		}
	}
	return false
}

// terragruntRoot recognises the terragrunt.hcl that units below it include.
func (s *snapshot) terragruntRoot(d *directory, dirs []string) string {
	if d.terragrunt && len(d.sources) == 1 && !d.sources[0].Includes &&
		slices.ContainsFunc(dirs, func(dir string) bool { return dir != d.path && git.Within(dir, d.path) && s.dirs[dir].terragrunt }) {
		return "it has the settings that Terragrunt units share"
	}
	return ""
}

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
		for _, call := range scope.Module.Calls {
			add(scope, call)
			computed = computed || call.Computed()
		}
	}
	if !computed {
		return calls
	}
	// OpenTofu can take a source from a variable, which a stack's settings or a caller may set.
	var walk func(*tracer, *tfconfig.Scope)
	walk = func(t *tracer, scope *tfconfig.Scope) {
		for _, call := range scope.Module.Calls {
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
