package discover

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// staging is the part of a stack's settings that says what it is given, and what it waits for.
type staging struct {
	flow           string
	variables, env map[string]string
	feeds          map[string]feed
	waits          []wait
}

// feed is an input, and wait a condition, with its place in stepform.yaml.
type (
	feed struct {
		flow.Input
		entry int
	}
	wait struct {
		flow.Condition
		at      []any
		invalid error
	}
)

func (f feed) at() []any { return []any{"stacks", f.entry, "inputs", f.Variable} }

// stage applies an entry. For one name, a later entry replaces an earlier one.
func (s *staging) stage(index int, entry repoconfig.Entry, expand, locate func(string) string) {
	if s.flow = cmp.Or(entry.Flow, s.flow); s.flow == repoconfig.PlainFlow {
		s.flow = ""
	}
	for name, value := range entry.Variables {
		put(&s.variables, name, expand(value))
		delete(s.feeds, name)
	}
	for name, value := range entry.Env {
		put(&s.env, name, expand(value))
	}
	for name, input := range entry.Inputs {
		put(&s.feeds, name, feed{flow.Input{Variable: name, Stack: locate(input.Stack), Output: input.Output}, index})
		delete(s.variables, name)
	}
	for item, condition := range entry.WaitFor {
		compiled, err := condition.Compile(expand)
		s.waits = append(s.waits, wait{compiled, []any{"stacks", index, "wait_for", item}, err})
	}
}

// stagingParts is what the settings' hash covers. A stack that has none of it adds nothing.
func (s staging) stagingParts() (parts []string) {
	for name, value := range s.variables {
		parts = append(parts, encoded([]string{"variable", name, value}))
	}
	for name, value := range s.env {
		parts = append(parts, encoded([]string{"env", name, value}))
	}
	for _, f := range s.feeds {
		parts = append(parts, encoded(f.Input))
	}
	for _, w := range s.waits {
		parts = append(parts, encoded(w.Condition))
	}
	if s.flow != "" {
		parts = append(parts, encoded([]string{"flow", s.flow}))
	}
	return sorted(parts)
}

// encoded writes plain data, which always can be.
func encoded(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// traceStaging gives the stack its values, flow and conditions. Inputs wait until every stack is known.
func (t *tracer) traceStaging(root *tfconfig.Scope, varFiles []*tfconfig.File) {
	s := t.settings.staging
	t.Variables, t.Env = s.variables, s.env
	t.traceFlow()
	for _, w := range s.waits {
		t.WaitFor = append(t.WaitFor, w.Condition)
		switch {
		case w.invalid != nil:
			t.fail("%v", t.commit.config.Errorf(w.at, "%w", w.invalid))
		case w.Probe != nil:
			t.traceScript(*w.Probe)
		case w.ECSService != nil:
			os.Expand(w.ECSService.Cluster+" "+w.ECSService.Service+" "+w.ECSService.Region, func(name string) string {
				if _, ok := s.feeds[name]; !ok {
					t.fail("%v", t.commit.config.Errorf(w.at, "ecs_service: $%s is not one of the stack's inputs%s", name, stack.Suggestion(name, slices.Sorted(maps.Keys(s.feeds)))))
				}
				return ""
			})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.feeds)) {
		if slices.ContainsFunc(varFiles, func(f *tfconfig.File) bool { return root.Attribute(f, name) != nil }) {
			t.fail("%v", t.commit.config.Errorf(s.feeds[name].at(), "the input %s is also set by one of the stack's var files: keep one", name))
		}
	}
}

// connectInputs sets each stack's Inputs and Exports, and adds the order that they imply.
func (s *snapshot) connectInputs(after edges) error {
	matches, names := s.byName()
	for i, f := range s.found {
		for _, name := range slices.Sorted(maps.Keys(f.settings.feeds)) {
			input := f.settings.feeds[name]
			ups := matches[norm.NFC.String(input.Stack)]
			// A pattern is not meant to make a stack feed itself.
			if slices.Equal(ups, []int{i}) && isPattern(s.config.Stacks[input.entry].Match) {
				continue
			}
			if why := s.unfitSource(input.Input, ups, names); why != "" {
				f.fail("%v", s.config.Errorf(input.at(), "the input %s: %s", name, why))
				continue
			}
			up := s.found[ups[0]]
			f.Inputs = append(f.Inputs, flow.Input{Variable: name, Stack: up.Name, Output: input.Output})
			up.Exports, after[i] = append(up.Exports, input.Output), append(after[i], ups[0])
		}
	}
	for _, f := range s.found {
		if f.Exports = sorted(f.Exports); len(f.Exports) > 0 {
			sum := hashOf(append([]string{f.Fingerprint}, f.Exports...)...)
			f.Fingerprint = hex.EncodeToString(sum[:])
		}
	}
	return s.inputCycle(after.cycle())
}

// unfitSource says why an input cannot come from the stacks that it names.
func (s *snapshot) unfitSource(input flow.Input, ups []int, names []string) string {
	if len(ups) == 0 {
		return fmt.Sprintf("%q names no stack%s", input.Stack, cmp.Or(s.whyNot(input.Stack), stack.Suggestion(input.Stack, names)))
	} else if len(ups) > 1 {
		return fmt.Sprintf("%s has several workspaces: name one, as in %[1]s@%[2]s or %[1]s@%[3]s", input.Stack, cmp.Or(s.found[ups[0]].Workspace, "default"), repoconfig.Placeholder)
	}
	up := s.found[ups[0]]
	if outputs := s.dirs[up.Dir].module(up.Engine).Outputs(); up.Error == "" && !slices.Contains(outputs, input.Output) {
		return fmt.Sprintf("%s has no output %q%s", up.Name, input.Output, stack.Suggestion(input.Output, outputs))
	}
	return ""
}

// inputCycle blames one of the inputs on a cycle, which may be nil.
func (s *snapshot) inputCycle(cycle []int) error {
	for n := 1; n < len(cycle); n++ {
		f := s.found[cycle[n-1]]
		for _, input := range f.Inputs {
			if input.Stack == s.found[cycle[n]].Name {
				return s.config.Errorf(f.settings.feeds[input.Variable].at(), "the input %s makes a cycle: %s", input.Variable, text.Safe(s.chain(cycle)))
			}
		}
	}
	return nil
}

// compileFlows fills the catalog's Flows.
func (s *snapshot) compileFlows() error {
	s.catalog.Flows, s.templates = nil, map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(s.config.Flows)) {
		compiled, err := s.config.CompileFlow(name, func(file string) (repoconfig.Flow, error) {
			s.templates[name] = append(s.templates[name], file)
			return s.readTemplate(file)
		})
		if err != nil {
			return err
		}
		put(&s.catalog.Flows, name, compiled)
	}
	return nil
}

func (s *snapshot) readTemplate(file string) (repoconfig.Flow, error) {
	place := s.tree.Resolve(file)
	if place.Kind != git.AtFile {
		return nil, fmt.Errorf("the template %s is not in the repository: its path starts at the root", text.Safe(file))
	}
	content := s.blobs.get(s.tree.Entry(place).ID, verbatim)
	if content.tooLarge {
		return nil, fmt.Errorf("%s: %s", text.Safe(file), sizeLimit())
	}
	return repoconfig.TerrakubeFlow(text.Safe(file), []byte(content.text))
}

// traceFlow gives the stack its flow, and adds the files that this is made of and runs.
func (t *tracer) traceFlow() {
	compiled, ok := t.commit.catalog.Flows[t.settings.flow]
	if !ok {
		return
	}
	t.Flow = &compiled
	for _, file := range t.commit.templates[compiled.Name] {
		t.add(t.commit.group(selector{path: file}))
	}
	for _, script := range compiled.Scripts() {
		t.traceScript(script)
	}
}

// traceScript adds the files that a script names.
func (t *tracer) traceScript(script flow.Script) {
	// A quote that ends after a directory's variable does not end the path.
	text := strings.NewReplacer(`"/`, "/", "$(pwd)", ".").Replace(script.Shell + " " + script.Run)
	t.mention(os.Expand(text, func(name string) string {
		switch name {
		case "STEPFORM_ROOT":
			return tfconfig.Checkout
		case "STEPFORM_DIR", "PWD":
			return "."
		}
		if value, ok := script.Env[name]; ok {
			return value
		}
		return hole
	}), ".", true)
}

// put sets a key of a map that may be nil.
func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
