package discover

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

const hole = tfconfig.Hole

// walkUses adds the files that a module, and those below it, read or name.
func (t *tracer) walkUses(scope *tfconfig.Scope) {
	for _, source := range scope.Module.Sources {
		t.uses(scope, source, nil)
	}
	for _, call := range scope.Module.Calls {
		if child := scope.Enter(call); child != nil && t.withinLimits(child, call) {
			t.walkUses(child)
		}
	}
}

// uses adds what one file refers to. Rendered has the templates already
// followed from the call that led here, since they may read each other.
func (t *tracer) uses(scope *tfconfig.Scope, source tfconfig.Source, rendered map[*tfconfig.File]bool) {
	for _, use := range source.Uses {
		if use.Kind == tfconfig.Writes && t.exact == nil {
			continue
		}
		paths, with := scope.Use(use)
		for _, text := range paths.Leaves() {
			t.note(source.Path, use, text, with)
			switch use.Kind {
			case tfconfig.ReadsFile:
				t.read(text, onePath)
			case tfconfig.ReadsTemplate:
				t.render(scope.Template(with), t.read(text, onePath), rendered)
			case tfconfig.ReadsDir:
				t.read(text, wholeDir)
			case tfconfig.ReadsSet:
				for _, pattern := range with.Texts() {
					t.readSet(text, pattern)
				}
			case tfconfig.Names:
				t.mention(text, ".", true)
				for _, base := range with.Texts() {
					t.mention(text, base, true)
				}
			case tfconfig.Mentions:
				if strings.Contains(text, "./") || strings.Contains(text, tfconfig.Checkout) {
					t.mention(text, ".", false)
				}
			}
		}
	}
}

func (t *tracer) render(scope *tfconfig.Scope, templates []*group, rendered map[*tfconfig.File]bool) {
	if rendered == nil {
		rendered = map[*tfconfig.File]bool{}
	}
	for _, g := range templates {
		for _, i := range g.entries {
			if entry := t.commit.tree.Entries[i]; entry.Mode <= git.Executable && !tfconfig.IsConfig(entry.Path) {
				if file := t.commit.blobs.get(entry.ID, tfconfig.Template).file; !rendered[file] {
					rendered[file] = true
					t.uses(scope, tfconfig.Source{Path: entry.Path, File: file}, rendered)
				}
			}
		}
	}
}

// place turns a path as the engine sees it into one from the repository's
// root. It is false for any other place, such as the user's home.
func (t *tracer) place(text string) (string, bool) {
	if rest, ok := strings.CutPrefix(text, tfconfig.Checkout); ok {
		text = path.Join(".", rest)
	} else if path.IsAbs(text) || strings.HasPrefix(text, "~") {
		return "", false
	} else {
		text = path.Join(t.Dir, text)
	}
	return text, !git.Leaves(text)
}

// read adds a file or, with wholeDir, a directory, and returns what it added.
func (t *tracer) read(text string, kind selection) []*group {
	if !strings.Contains(text, hole) {
		if file, ok := t.place(text); ok && text != "" {
			return []*group{t.need(selector{kind: kind, path: file})}
		}
		return nil
	}
	groups := t.widen(text)
	if kind == wholeDir && !strings.HasSuffix(text, hole) {
		groups = append(groups, t.widen(text+"/"+hole)...)
	}
	return groups
}

// widen adds whatever a path with holes could name, below the directory that precedes the first hole.
func (t *tracer) widen(text string) []*group {
	first := strings.Index(text, hole)
	dir, start := path.Split(text[:first])
	if start == "." || start == ".." || dir+start == tfconfig.Checkout {
		dir, start = dir+start, ""
	}
	pattern := start + text[first:]
	// After a hole, each ".." may lead one directory further up.
	parts := strings.Split(pattern, "/")
	for up := slices.Index(parts, ".."); up >= 0; up = slices.Index(parts, "..") {
		parts = parts[up+1:]
		dir, pattern = path.Join(dir, ".."), path.Join(hole, path.Join(parts...))
	}
	pattern = path.Clean(pattern)
	base, ok := t.place(dir)
	if !ok {
		if path.IsAbs(dir) || strings.HasPrefix(dir, "~") || !strings.Contains(text[first:], "..") {
			return nil
		}
		base = "."
	}
	by := selector{kind: computed, path: base, pattern: pattern}
	tail := pattern[strings.LastIndex(pattern, hole)+1:]
	if git.Within(base, t.Dir) && !strings.Contains(tail, "/") {
		by.owner = t.Dir
	}
	groups := []*group{t.need(by)}
	if filtered := groups[0].filtered; filtered != "" && !t.vague(text) {
		if t.unsure = true; t.exact != nil {
			t.hold("it may read %s", filtered)
		}
	}
	// A path that starts with a hole often starts at the repository's root, or at some other ancestor.
	for above := t.Dir; first == 0 && strings.HasPrefix(tail, "/") && above != "."; {
		above = path.Dir(above)
		groups = append(groups, t.commit.group(selector{path: path.Join(above, tail)}))
		t.add(groups[len(groups)-1])
	}
	return groups
}

func (t *tracer) readSet(dir, pattern string) {
	if strings.Contains(dir+pattern, hole) {
		t.widen(path.Clean(dir) + "/" + tfconfig.GlobHoles(pattern))
		return
	}
	if by, _, ok := t.set(dir, pattern); ok {
		t.need(by)
	}
}

// set describes a fileset without holes. Its files' names start with prefix.
func (t *tracer) set(dir, pattern string) (by selector, prefix string, ok bool) {
	prefix, pattern = doublestar.SplitPattern(path.Clean(strings.TrimLeft(pattern, "/")))
	base, ok := t.place(path.Join(dir, prefix))
	return selector{kind: globbed, path: base, pattern: pattern}, prefix, ok
}

// watch adds the files that a pattern matches, or that lie in a directory that it matches.
func (t *tracer) watch(pattern string) {
	base, rest := doublestar.SplitPattern(pattern)
	g := t.commit.group(selector{kind: globbed, path: base, pattern: rest + "{,/**}"})
	if !isPattern(pattern) {
		g = t.commit.group(selector{kind: wholeDir, path: pattern})
	}
	if t.add(g); len(g.entries) == 0 {
		t.warn("the watch pattern %q matches no file: patterns start at the repository's root", pattern)
	} else if g.filtered != "" {
		t.hold("it watches %s", g.filtered)
	}
}

// mention adds the paths among the words of an argument, such as a command,
// that is used in the directory base. Unless any word may be one, a path must
// start as only a path does.
func (t *tracer) mention(text, base string, anyWord bool) {
	words := strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' && r > 1 || strings.ContainsRune("\"'`;|&<>()=,:@", r) })
	// The whole may also be one path that has spaces in it.
	if len(words) > 1 && !strings.Contains(text, "\n") {
		words = append(words, text)
	}
	if len(words) > 1 && strings.Contains(text, " ") {
		for _, quote := range []string{`"`, "'"} {
			words = append(words, strings.Split(text, quote)...)
		}
	}
	for _, word := range words {
		anchored := tfconfig.IsLocal(word) || strings.HasPrefix(word, tfconfig.Checkout)
		if !anchored && !anyWord || word == "" || strings.Contains(word, "\n") {
			continue
		}
		whole := word == text
		if word = tfconfig.GlobHoles(word); base != "." && !path.IsAbs(word) {
			word = base + "/" + word
		}
		if known, _, computed := strings.Cut(word, hole); computed {
			if anchored || strings.Contains(known, "/") && base == "." {
				t.read(word, wholeDir)
			}
			continue
		}
		file, ok := t.place(word)
		if !ok {
			continue
		}
		switch place := t.commit.tree.Resolve(file); {
		case place.Kind != git.AtDir:
			// A word is only a guess, so a file's absence holds the stack only if it is surely a path.
			t.holdFiltered(place)
			if anchored && len(place.Entries) > 0 {
				t.need(selector{path: file})
			} else if len(place.Entries) > 0 {
				t.add(t.commit.group(selector{path: file}))
			}
		case git.Within(t.Dir, place.Path):
			// The stack's own directory, or one above, is a place to work in rather than an input.
		case anchored || whole || strings.Contains(word, "/"):
			t.widen(word + "/" + hole)
		}
	}
}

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
			if place := d.commit.tree.Resolve(file); place.Kind == git.AtFile {
				files = append(files, d.commit.blobs.get(d.commit.tree.Entry(place).ID, format).file)
			}
		}
		return files
	}
	if !d.wide {
		return nil
	}
	for _, g := range d.widen(text) {
		for _, i := range g.entries {
			entry := d.commit.tree.Entries[i]
			// Where the path does not say how the name ends, only a likely file is worth parsing.
			if entry.Mode <= git.Executable && (!strings.HasSuffix(text, hole) || hasSuffix(entry.Path, ".json", ".yaml", ".yml", ".tftpl", ".tpl", ".tmpl")) {
				files = append(files, d.commit.blobs.get(entry.ID, format).file)
			}
		}
	}
	return files
}

func (d dataFiles) List(dir, pattern string) []string {
	by, prefix, ok := d.set(dir, pattern)
	if !ok {
		return nil
	}
	if _, listed := d.commit.sets[by]; !listed {
		d.commit.sets[by] = nil
		if place := d.commit.tree.Resolve(by.path); place.Kind == git.AtDir {
			d.commit.tree.Walk(place.Path, func(name string, file git.Place) {
				if file.Kind == git.AtFile && stack.Glob(by.pattern, name) {
					d.commit.sets[by] = append(d.commit.sets[by], name)
				}
			})
		}
	}
	return lo.Map(d.commit.sets[by], func(name string, _ int) string { return path.Join(prefix, name) })
}
