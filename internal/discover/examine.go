package discover

import (
	"archive/zip"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// examine traces the stack's paths again, with exact values. The first trace
// allows any value for a root variable, which suits a fingerprint, but is too
// wide a ground for a warning or a hold. Most stacks give no cause for this one.
func (t *tracer) examine(exact *tfconfig.Scope) {
	if !t.unsure && !t.decodes && !t.commit.thorough {
		return
	}
	again := t.commit.newTracer(t.settings, t.Engine)
	again.exact = &localReads{modules: t.modules}
	again.walkUses(exact)
	if t.commit.thorough {
		t.local = again.exact
	}
	// Being thorough must not change the stack.
	if !t.unsure && !t.decodes {
		return
	}
	t.Held = cmp.Or(t.Held, again.Held)
	if len(t.settings.watch) == 0 {
		t.unknown = sorted(again.unknown)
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
		t.unknown = append(t.unknown, fmt.Sprintf("%s:%d", file, use.Line))
	}
	if t.commit.thorough {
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
	return ok && strings.Trim(name, hole) == "" && (dir == "." || t.commit.dirs[dir] != nil)
}

// WorkingCopy is a directory in which someone could run the engine by hand.
type WorkingCopy struct {
	Dir string
	// Head is the commit that it has checked out, when another one is planned. Its files are committed too.
	Head string
}

// findUncommitted fills the catalog's Uncommitted.
func (s *snapshot) findUncommitted(ctx context.Context, in WorkingCopy) (err error) {
	d := &disk{snapshot: s, root: in.Dir, found: map[selector][]string{}}
	if in.Head != "" && in.Head != s.catalog.Commit {
		if d.head.Entries, err = s.blobs.repo.Tree(ctx, in.Head); err != nil {
			return fmt.Errorf("looking for uncommitted files: %w", err)
		}
	}
	for _, f := range s.found {
		if files := d.uncommitted(f); len(files) > 0 {
			put(&s.catalog.Uncommitted, f.Name, text.Safe(adviceOn(files)))
		}
	}
	return ctx.Err()
}

func adviceOn(files []string) string {
	const most = 3
	which, it := text.List(files, most), "it"
	if len(files) > 1 {
		it = "them"
	}
	advice := fmt.Sprintf("the engine would load %s, which Git ignores or has not committed, and a job would plan without %s: "+
		"commit %[2]s (git add -f), or move %[2]s away", which, it)
	if slices.ContainsFunc(files, func(file string) bool { return hasSuffix(file, ".tfvars", ".tfvars.json") }) {
		advice += ". Values that must stay out of Git can be set as TF_VAR_ variables"
	}
	return advice
}

// localReads is where the engine looks for a stack's files, whether or not Git has any there.
type localReads struct {
	// modules has the directories of the root module and its local ones.
	modules map[string]bool
	reads   []localRead
	// writes has the files that the stack makes. They may have holes.
	writes []string
}

type localRead struct {
	selector
	excludes []string
}

func (t *tracer) noteLocal(kind tfconfig.UseKind, text string, with tfconfig.Value) {
	local := t.exact
	file, ok := t.place(text)
	switch {
	case !ok && kind != tfconfig.ReadsSet || text == "":
	case kind == tfconfig.Writes:
		if !t.vague(text) {
			local.writes = append(local.writes, file)
		}
	case kind == tfconfig.ReadsSet:
		for _, pattern := range with.Texts() {
			if strings.Contains(text+pattern, hole) {
				t.noteComputed(path.Clean(text)+"/"+tfconfig.GlobHoles(pattern), nil)
			} else if by, _, ok := t.set(text, pattern); ok {
				local.reads = append(local.reads, localRead{selector: by})
			}
		}
	case kind == tfconfig.ReadsDir && strings.Contains(text, hole):
		if !t.vague(text) {
			t.noteComputed(text+"/"+hole, with.Leaves())
		}
	case kind == tfconfig.ReadsDir:
		local.reads = append(local.reads, localRead{selector{kind: wholeDir, path: file}, with.Leaves()})
	case strings.Contains(text, hole):
		t.noteComputed(text, nil)
	default:
		local.reads = append(local.reads, localRead{selector: selector{path: file}})
	}
}

// noteComputed notes the files that a path with holes could name, unless it could be anything.
func (t *tracer) noteComputed(text string, excludes []string) {
	if file, ok := t.place(text); ok && !t.vague(text) && strings.Contains(file, hole) {
		dir, _ := path.Split(file[:strings.Index(file, hole)])
		t.exact.reads = append(t.exact.reads, localRead{selector{kind: computed, path: path.Clean(dir), pattern: file[len(dir):]}, excludes})
	}
}

// disk compares a working copy with a commit.
type disk struct {
	*snapshot
	root string
	head git.Tree
	// found remembers each selector's uncommitted files, since stacks share them.
	found map[selector][]string
	// folded has the committed paths by their lower case.
	folded map[string]string
}

func (d *disk) uncommitted(f *found) (files []string) {
	for dir := range f.local.modules {
		for _, file := range d.list(selector{kind: moduleFiles, path: dir}) {
			name := path.Base(file)
			if tfconfig.IsConfig(name) && (f.Engine != repoconfig.Terraform || !isTofu(name)) || dir == f.Dir && tfconfig.IsAutoVars(name) {
				files = append(files, file)
			}
		}
	}
	for _, file := range slices.Concat(f.VarFiles, f.BackendFiles) {
		files = append(files, d.list(selector{path: file})...)
	}
	for _, read := range f.local.reads {
		for _, file := range d.list(read.selector) {
			if !read.leavesOut(file) && !f.local.makes(file) && file != f.State.LocalPath && !d.isLeftover(file) {
				files = append(files, file)
			}
		}
	}
	return sorted(files)
}

// leavesOut applies an archive's excludes, which name files or directories below its source.
func (r localRead) leavesOut(file string) bool {
	return slices.ContainsFunc(r.excludes, func(pattern string) bool {
		if r.kind == computed {
			pattern = "**/" + pattern
		}
		return stack.Glob(path.Clean(pattern)+"{,/**}", strings.TrimPrefix(file, r.path+"/"))
	})
}

func (l *localReads) makes(file string) bool {
	return slices.ContainsFunc(l.writes, func(written string) bool {
		return written == file || strings.Contains(written, hole) && fitsHoles(written, file)
	})
}

// isLeftover reports whether the engine itself left a file.
func (d *disk) isLeftover(file string) bool {
	name := path.Base(file)
	if name == lockFile || name == "crash.log" || name == "tfplan" || strings.Contains(name, ".tfstate") || strings.HasSuffix(name, ".tfplan") ||
		strings.Contains("/"+file, "/.terraform/") {
		return true
	}
	// A saved plan can have any name.
	archive, err := zip.OpenReader(d.onDisk(file))
	if err != nil {
		return false
	}
	defer archive.Close()
	return slices.ContainsFunc(archive.File, func(f *zip.File) bool { return f.Name == "tfplan" })
}

func (d *disk) onDisk(file string) string { return filepath.Join(d.root, filepath.FromSlash(file)) }

// list returns the uncommitted files that a selector takes. What cannot be read here, the engine could not load either.
func (d *disk) list(by selector) []string {
	files, done := d.found[by]
	if done {
		return files
	}
	if by.kind == onePath || by.kind == wholeDir {
		if d.lacks(by.path) {
			files = append(files, by.path)
		}
	}
	if by.kind != onePath {
		_ = fs.WalkDir(os.DirFS(d.onDisk(by.path)), ".", func(name string, entry fs.DirEntry, err error) error {
			switch file := path.Join(by.path, name); {
			case err != nil || name == ".":
			case entry.IsDir():
				if entry.Name() == ".git" || entry.Name() == ".terraform" || !by.enters(name) {
					return fs.SkipDir
				}
			case (by.kind == moduleFiles || d.selects(by, name)) && d.lacks(file):
				files = append(files, file)
			}
			return nil
		})
	}
	d.found[by] = files
	return files
}

// enters reports whether a selector can take files in this directory below its own.
func (by selector) enters(dir string) bool {
	if by.kind == globbed && !strings.Contains(by.pattern, "**") {
		return strings.Count(dir, "/") < strings.Count(by.pattern, "/")
	}
	return by.kind != moduleFiles
}

// lacks reports whether the working copy has a file at a path where Git has nothing.
func (d *disk) lacks(file string) bool {
	// A job has a .git of its own.
	if slices.Contains(strings.Split(file, "/"), ".git") {
		return false
	}
	place := d.tree.Resolve(file)
	if _, atHead := d.head.Index(place.Path); place.Kind != git.AtNothing || atHead {
		return false
	}
	info, err := os.Stat(d.onDisk(file))
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	// Some file systems give a committed file under another case or Unicode form.
	fold := func(name string) string { return strings.ToLower(norm.NFC.String(name)) }
	if d.folded == nil {
		for _, entry := range d.tree.Entries {
			put(&d.folded, fold(entry.Path), entry.Path)
		}
	}
	twin, ok := d.folded[fold(place.Path)]
	if !ok {
		return true
	}
	other, err := os.Stat(d.onDisk(twin))
	return err != nil || !os.SameFile(info, other)
}
