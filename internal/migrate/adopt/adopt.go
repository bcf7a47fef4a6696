// Package adopt splits generated configuration, from terraformer or from
// -generate-config-out, into stacks that import their resources.
//
// It edits the text of each block and never prints a syntax tree, which is how
// comments survive. Every resource ends in exactly one stack or in the file of
// what was set aside. One that has no import id is always set aside, because in
// a stack it would be planned as new.
package adopt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/migrate"
)

// The largest inputs, in bytes.
const (
	MaxConfigSize = 64 << 20
	MaxStateSize  = 256 << 20
	MaxRulesSize  = 1 << 20
)

// The files in the report's directory. The second is not named .tf, or it would be a stack.
const (
	ReportFile   = "report.md"
	SetAsideFile = "set-aside.tf.txt"
)

type Options struct {
	// Paths are .tf files, and directories to search for them. Each directory is a module of its own.
	Paths []string
	// States replace the terraform.tfstate files that lie beside the configuration.
	States []string
	// IDs are CSV files, or files of import blocks. An id there wins over the state's.
	IDs   []string
	Rules *Rules
	// Backend gives a stack's backend block when the rules have none. No text leaves the state to Stepform.
	Backend func(stack string) (string, error)
	// ReportDir is where the report goes, from the repository's root.
	ReportDir string
}

// Result is the files to write, from the repository's root, and what they hold.
type Result struct {
	Files  []migrate.File
	Report Report
	// imports has each stack's import blocks.
	imports map[string][]imported
}

// splitter is one Split.
type splitter struct {
	Options
	sources []*source
	// blocks, and the resources among them, are in the order of the files.
	blocks, resources []*block
	byAddress         map[string][]*block
	report            Report
}

// Split reads the inputs and works out the stacks. It writes nothing.
func Split(options Options) (*Result, error) {
	s := &splitter{Options: options, report: newReport()}
	if err := s.readSources(); err != nil {
		return nil, err
	}
	if len(s.resources) == 0 {
		return nil, errors.New("the files have no resource block: give what terraformer or -generate-config-out wrote")
	}
	if err := s.readStates(); err != nil {
		return nil, err
	}
	if err := s.readIDs(); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(s.resources, func(b *block) bool { return len(b.instances) > 0 }) {
		return nil, errors.New("no resource has an id: give their state with --state, or import blocks or a CSV file with --ids")
	}
	for _, b := range s.resources {
		b.settleInstances()
		b.mend()
	}
	s.findReferences()
	stacks := s.place()

	result := &Result{imports: map[string][]imported{}}
	for _, dir := range slices.Sorted(maps.Keys(stacks)) {
		w := newWriter(s, dir)
		files, err := w.write(stacks[dir])
		if err != nil {
			return nil, fmt.Errorf("the stack %s: %w", dir, err)
		}
		result.Files, result.imports[dir] = append(result.Files, files...), w.imports
	}
	aside := s.setAside()
	s.report.Resources = len(s.resources)
	s.report.Notes, s.report.Crossings = lo.Uniq(s.report.Notes), lo.Uniq(s.report.Crossings)
	result.Report = s.report
	result.Files = append(result.Files,
		migrate.File{Path: path.Join(s.ReportDir, ReportFile), Content: s.report.markdown()},
		migrate.File{Path: path.Join(s.ReportDir, SetAsideFile), Content: aside})
	return result, nil
}

// note records something that a person must know.
func (s *splitter) note(where, format string, args ...any) {
	s.report.Notes = append(s.report.Notes, Note{where, fmt.Sprintf(format, args...)})
}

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
