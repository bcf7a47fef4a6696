package tfconfig

import (
	"maps"
	"slices"
)

// declaration is a variable block. ephemeral is empty when the block does not say.
type declaration struct{ name, ephemeral string }

// Declared lists the module's variables whose values a saved plan holds, which is all but the ephemeral ones.
func (m *Module) Declared() []string {
	ephemeral := map[string]bool{}
	for _, source := range m.Sources {
		for _, d := range source.variables {
			// An override file changes only what it mentions.
			ephemeral[d.name] = d.ephemeral == "true" || d.ephemeral == "" && ephemeral[d.name]
		}
	}
	maps.DeleteFunc(ephemeral, func(_ string, is bool) bool { return is })
	return slices.Sorted(maps.Keys(ephemeral))
}
