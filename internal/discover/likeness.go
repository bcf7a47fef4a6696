package discover

import (
	"fmt"
	"path"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// contentOf is empty for a stack that has no var file, and reads nothing but what its Shape covers.
func contentOf(t *tracer) string {
	var ids []string
	for _, g := range t.inputs {
		for _, i := range g.entries {
			if entry := t.commit.tree.Entries[i]; path.Dir(entry.Path) != t.Dir && entry.Path != repoconfig.FileName {
				ids = append(ids, entry.ID)
			}
		}
	}
	if len(ids)+len(t.VarFiles) == 0 {
		return ""
	}
	return fmt.Sprintf("%.16x", hashOf(append(sorted(ids), t.values...)...))
}

// partsOf returns a stack's Parts and Imports.
func partsOf(root *tfconfig.Module, varFiles []*tfconfig.File, variables map[string]string) (parts []string, imports bool) {
	for _, file := range varFiles {
		parts = append(parts, file.Parts...)
	}
	for name, value := range variables {
		parts = append(parts, name+"="+value)
	}
	for _, source := range root.Sources {
		parts, imports = append(parts, source.Parts...), imports || source.Imports
	}
	for i, part := range parts {
		parts[i] = stack.Part(part)
	}
	// The lowest hashes are a fair sample, and the same one in two stacks that are alike.
	return text.First(sorted(parts), stack.MaxParts), imports
}
