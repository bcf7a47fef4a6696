package adopt

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/discover/tfconfig"
)

// Compare looks at what the repository at root already has. It refuses a stack
// whose directory someone else wrote, since replacing that would plan to destroy
// its resources. Its warnings are about an earlier run under other rules.
func (r *Result) Compare(root string) (warnings []string, err error) {
	homes := map[imported]string{}
	for _, dir := range slices.Sorted(maps.Keys(r.imports)) {
		if err := vacant(root, dir); err != nil {
			return nil, err
		}
		for _, i := range r.imports[dir] {
			homes[i] = dir
		}
	}
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() && name != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		if entry.Name() != importsFile {
			return nil
		}
		dir := filepath.ToSlash(filepath.Dir(name))
		now, rewritten := r.imports[dir]
		var twice, gone []string
		for _, i := range earlierImports(filepath.Join(root, name)) {
			if rewritten && !slices.Contains(now, i) {
				gone = append(gone, i.to)
			} else if !rewritten && homes[i] != "" {
				twice = append(twice, i.to+" (now in "+homes[i]+")")
			}
		}
		if len(twice) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s, from an earlier run, also imports %s: delete it, or two stacks will manage one object", dir, strings.Join(twice, ", ")))
		}
		if len(gone) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s loses %s: if it was applied, add a removed block with destroy = false for each, or its next plan destroys them", dir, strings.Join(gone, ", ")))
		}
		return nil
	})
	return warnings, err
}

func vacant(root, dir string) error {
	if text, _ := readText(filepath.Join(root, dir, mainFile), MaxConfigSize); bytes.HasPrefix(text, []byte(mainHeader)) {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Join(root, dir))
	for _, entry := range entries {
		if tfconfig.IsConfig(entry.Name()) {
			return fmt.Errorf("nothing was written, because %s already has configuration that adopt did not write (%s): give its resources another stack", dir, entry.Name())
		}
	}
	return nil
}

// earlierImports returns nothing for a file that adopt did not write, or that no longer parses.
func earlierImports(name string) (all []imported) {
	text, _ := readText(name, MaxConfigSize)
	src := &source{named: map[string]*block{}}
	if !bytes.HasPrefix(text, []byte(importsHeader)) || src.add(name, text) != nil {
		return nil
	}
	src.evaluate()
	for _, b := range src.blocks {
		targets, _ := b.importTargets()
		for _, t := range targets {
			all = append(all, imported{t.address + t.key, t.id})
		}
	}
	return all
}

// IsInput reports whether name is one of paths, lies below one, or is the directory of one that is a file.
func IsInput(paths []string, name string) bool {
	name, _ = filepath.Abs(name)
	return slices.ContainsFunc(paths, func(input string) bool {
		if info, err := os.Stat(input); err == nil && !info.IsDir() {
			return sameFile(filepath.Dir(input), name)
		}
		for above := name; above != filepath.Dir(above); above = filepath.Dir(above) {
			if sameFile(input, above) {
				return true
			}
		}
		return false
	})
}
