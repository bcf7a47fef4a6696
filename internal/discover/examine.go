package discover

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/discover/tfconfig"
)

// examination is what a stack reads when its variables have the values that its jobs will get.
type examination struct {
	// unknown has the places of the paths that could lead anywhere.
	unknown []string
	localReads
}

// examine traces the stack's paths again, with exact values. The first trace
// allows any value for a root variable, which suits a fingerprint, but is too
// wide a ground for a warning or a hold. Most stacks give no cause for this one.
func (t *tracer) examine(exact *tfconfig.Scope) {
	if !t.unsure && !t.decodes && !t.thorough {
		return
	}
	again := t.newTracer(t.settings, t.Engine)
	again.exact = new(examination)
	again.walkUses(exact)
	if t.thorough {
		t.local = &again.exact.localReads
		t.local.modules = t.modules
	}
	// Being thorough must not change the stack.
	if !t.unsure && !t.decodes {
		return
	}
	t.Held = cmp.Or(t.Held, again.Held)
	if len(t.settings.watch) == 0 {
		t.unknown = sorted(again.exact.unknown)
	}
	// With data, wide values can outgrow evaluation's limits where exact ones do not.
	for _, g := range again.inputs {
		if t.decodes && !t.covers(g) {
			t.add(g)
		}
	}
}

// covers reports whether all of a group's files are inputs already.
func (t *tracer) covers(g *group) bool {
	return t.seen[g] || !slices.ContainsFunc(g.entries, func(entry int) bool {
		return !slices.ContainsFunc(t.inputs, func(input *group) bool {
			_, has := slices.BinarySearch(input.entries, entry)
			return has
		})
	})
}

// note records one path of a use.
func (t *tracer) note(file string, use tfconfig.Use, text string, with tfconfig.Value) {
	if use.Kind == tfconfig.Names || use.Kind == tfconfig.Mentions {
		return
	}
	unknown := strings.HasPrefix(text, hole) && use.Kind != tfconfig.Writes && !use.Generated()
	if t.unsure = t.unsure || unknown; t.exact == nil {
		return
	}
	if unknown {
		t.exact.unknown = append(t.exact.unknown, fmt.Sprintf("%s:%d", file, use.Line()))
	}
	if t.thorough {
		t.noteLocal(use.Kind, text, with)
	}
}

// vague reports whether a path with holes says no more than that it starts in a module's directory, or anywhere.
func (t *tracer) vague(text string) bool {
	dir, name := path.Split(text)
	if strings.HasPrefix(text, hole) {
		return true
	}
	dir, ok := t.place(dir)
	return ok && strings.Trim(name, hole) == "" && (dir == "." || t.dirs[dir] != nil)
}
