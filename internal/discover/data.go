package discover

import (
	"path"
	"strings"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

// dataFiles gives evaluation the files that a stack decodes.
type dataFiles struct {
	*tracer
	// wide is true to read every file that a path with holes could name.
	wide bool
}

func (d dataFiles) Read(text string, format tfconfig.Format) (files []*tfconfig.File) {
	d.decodes = true
	if !strings.Contains(text, hole) {
		if file, ok := d.place(text); ok {
			if place := d.tree.Resolve(file); place.Kind == git.AtFile {
				files = append(files, d.blobs.get(d.tree.Entry(place).ID, format).file)
			}
		}
		return files
	}
	if !d.wide {
		return nil
	}
	for _, g := range d.widen(text) {
		for _, i := range g.entries {
			entry := d.tree.Entries[i]
			// Where the path does not say how the name ends, only a likely file is worth parsing.
			if entry.Mode <= git.Executable && (!strings.HasSuffix(text, hole) || hasSuffix(entry.Path, ".json", ".yaml", ".yml", ".tftpl", ".tpl", ".tmpl")) {
				files = append(files, d.blobs.get(entry.ID, format).file)
			}
		}
	}
	return files
}

func (d dataFiles) List(dir, pattern string) (names []string) {
	by, prefix, ok := d.set(dir, pattern)
	if !ok {
		return nil
	}
	if _, listed := d.sets[by]; !listed {
		d.sets[by] = nil
		if place := d.tree.Resolve(by.path); place.Kind == git.AtDir {
			d.tree.Walk(place.Path, func(name string, file git.Place) {
				if file.Kind == git.AtFile && stack.Glob(by.pattern, name) {
					d.sets[by] = append(d.sets[by], name)
				}
			})
		}
	}
	for _, name := range d.sets[by] {
		names = append(names, path.Join(prefix, name))
	}
	return names
}
