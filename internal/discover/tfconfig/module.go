package tfconfig

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// Source is a parsed file under the path by which a module has it.
type Source struct {
	Path string
	*File
}

// Module is a directory's files taken together, with override files applied.
type Module struct {
	Dir     string
	Sources []Source
	Backend *Backend
	Calls   []*SourceCall
	// Versions has the files whose required_version counts.
	Versions []Source
	named    map[[2]string][]*Expr
}

// SourceCall is a module block with the file that gives its source.
type SourceCall struct {
	Path string
	Call
}

// Version returns the call's version constraint, if it is literal.
func (c SourceCall) Version() string { return c.body.field("version").literal() }

// Computed reports whether the call's source is anything but a literal.
func (c SourceCall) Computed() bool { return c.Source != nil && c.Source.op != opText }

// Outputs lists the names of the module's outputs.
func (m *Module) Outputs() (names []string) {
	for _, source := range m.Sources {
		for _, d := range source.named {
			if d.kind == "output" {
				names = append(names, d.name)
			}
		}
	}
	return names
}

// Stem returns a configuration file's name without its extension, and whether only
// OpenTofu reads it. The stem is empty for any other file.
func Stem(name string) (stem string, tofu bool) {
	name = strings.TrimSuffix(name, ".json")
	extension := path.Ext(name)
	if extension != ".tf" && extension != ".tofu" || name[0] == '.' {
		return "", false
	}
	return strings.TrimSuffix(name, extension), extension == ".tofu"
}

// IsConfig reports whether a file is configuration for either engine.
func IsConfig(file string) bool {
	stem, _ := Stem(path.Base(file))
	return stem != ""
}

// IsAutoVars reports whether the engines load a var file of this name unasked.
func IsAutoVars(name string) bool {
	name = strings.TrimSuffix(name, ".json")
	return name == "terraform.tfvars" || strings.HasSuffix(name, ".auto.tfvars")
}

// NewModule combines files, which are in the order of their names.
func NewModule(dir string, sources []Source) *Module {
	// Override files apply after the others.
	overrides, ordinary := lo.FilterReject(sources, func(s Source, _ int) bool { return s.overrides() })
	m := &Module{Dir: dir, Sources: append(ordinary, overrides...)}
	for _, source := range m.Sources {
		m.add(source, source.overrides())
	}
	return m
}

func (s Source) overrides() bool {
	stem, _ := Stem(path.Base(s.Path))
	return stem == "override" || strings.HasSuffix(stem, "_override")
}

func (m *Module) add(source Source, overrides bool) {
	if source.Backend != nil {
		m.Backend = source.Backend
	}
	if len(source.Versions) > 0 {
		if overrides {
			m.Versions = nil
		}
		m.Versions = append(m.Versions, source)
	}
	for _, call := range source.Calls {
		i := -1
		if overrides {
			i = slices.IndexFunc(m.Calls, func(c *SourceCall) bool { return c.Name == call.Name })
		}
		if i < 0 || call.body == nil || m.Calls[i].body == nil {
			m.Calls = append(m.Calls, &SourceCall{source.Path, call})
			continue
		}
		old := m.Calls[i]
		old.body = &Expr{op: opObject, args: slices.Concat(call.body.args, old.body.args)}
		old.loop = forEach(old.body, "each", nil)
		if call.Source != nil {
			old.Path, old.Source, old.Line = source.Path, call.Source, call.Line
		}
	}
}

// definitions returns what a local, a variable's default or an output could be.
// Most modules are never asked, so the index is built on demand.
func (m *Module) definitions(kind, name string) []*Expr {
	if m.named == nil {
		m.named = map[[2]string][]*Expr{}
		for _, source := range m.Sources {
			for _, d := range source.named {
				key := [2]string{d.kind, d.name}
				if source.overrides() && d.expr != nil {
					m.named[key] = nil
				}
				m.named[key] = append(m.named[key], d.expr)
			}
		}
	}
	return m.named[[2]string{kind, name}]
}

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
