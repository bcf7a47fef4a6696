package discover

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/text"
)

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
	compiled, ok := t.catalog.Flows[t.settings.flow]
	if !ok {
		return
	}
	t.Flow = &compiled
	for _, file := range t.templates[compiled.Name] {
		t.add(t.group(selector{path: file}))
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
