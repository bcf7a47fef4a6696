package discover

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// The limits past which a stack fails.
const (
	// MaxModuleDepth bounds a chain of local module calls.
	MaxModuleDepth = 64
	// MaxModuleCalls bounds the local module calls of one stack, at all depths.
	MaxModuleCalls = 20000
)

// tracer works out one stack: its modules, inputs, engine and state.
type tracer struct {
	// values has the blobs of the var files, in order.
	values []string
	commit *snapshot
	*found
	seen     map[*group]bool
	modules  map[string]bool
	calls    int
	versions []string
	// workspaceFile is the first file that reads terraform.workspace.
	workspaceFile string
	// needsTofu is true when some file has no counterpart that Terraform reads.
	needsTofu bool
	// decodes is true when a file's data was decoded, and unsure when a path
	// is unknown or may lead to a filtered file. Either calls for examine.
	decodes, unsure bool
	// exact is set on the tracer that examine makes.
	exact *localReads
}

func (s *snapshot) trace(plan settings) *found {
	t := s.traceWith(plan, plan.Engine)
	if t.needsTofu && t.Engine == "" {
		t = s.traceWith(plan, repoconfig.OpenTofu)
	}
	return t.found
}

func (s *snapshot) newTracer(plan settings, engine string) *tracer {
	return &tracer{commit: s, seen: map[*group]bool{}, modules: map[string]bool{}, found: &found{settings: plan, Stack: stack.Stack{
		Name: plan.name, Dir: plan.dir, Engine: engine,
		VarFiles: plan.varFiles, BackendFiles: plan.backendFiles, BackendConfig: plan.backendConfig,
	}}}
}

// root returns what evaluation starts from, and adds the stack's own files.
func (t *tracer) root() tfconfig.Root {
	plan := t.settings
	variables, fed := t.commit.outside.variables(plan)
	return tfconfig.Root{
		Module: t.commit.dirs[t.Dir].module(t.Engine), Workspace: cmp.Or(plan.engineWorkspace, plan.workspace, tfconfig.Hole),
		VarFiles: t.ownFiles(), Variables: variables, Fed: fed,
		Load: t.load, Files: dataFiles{tracer: t},
	}
}

func (s *snapshot) traceWith(plan settings, engine string) *tracer {
	t, d := s.newTracer(plan, engine), s.dirs[plan.dir]
	if d.terragrunt {
		t.hold("it is a Terragrunt unit, which Stepform does not run: give it a root module with a backend, or exclude it in %s", repoconfig.FileName)
	}
	if !utf8.ValidString(plan.dir) || strings.ContainsFunc(plan.dir, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		t.hold("its directory's name has a character that cannot be shown: rename the directory")
	}
	t.chooseEngine(d)
	root := t.root()
	if len(root.Module.Sources) == 0 && len(d.sources) > 0 {
		t.hold("it has only .tofu files, which Terraform ignores: set its engine to opentofu in %s", repoconfig.FileName)
	}
	exact := root.Scope()
	t.walk(exact)
	t.findState(exact)

	open := root
	open.Open, open.Files = true, dataFiles{tracer: t, wide: true}
	t.calls = 0
	t.walkUses(open.Scope())
	t.examine(exact)
	for _, pattern := range plan.watch {
		t.watch(pattern)
	}
	t.traceStaging(exact, root.VarFiles)
	t.Modules, t.Declared = sorted(t.Modules), root.Module.Declared()
	if d.terragrunt {
		t.readTerragrunt(exact)
	}
	t.Version = strings.Join(t.versions, ", ")
	t.Fingerprint, t.Content = t.fingerprint(), contentOf(t)
	t.Parts, t.Imports = partsOf(root.Module, root.VarFiles, t.Variables)
	t.ReadsWorkspace = t.workspaceFile != ""
	return t
}

// readTerragrunt adds what Terragrunt would put together: all of the unit's
// source, and the files above the unit that it may include.
func (t *tracer) readTerragrunt(root *tfconfig.Scope) {
	t.Error = "" // What looks missing may be generated.
	for _, call := range root.Module.Calls {
		if source := root.Source(call); tfconfig.IsLocal(source) {
			t.widen(source + "/" + hole)
		}
	}
	for dir := t.Dir; dir != "."; {
		dir = path.Dir(dir)
		for name := range t.commit.tree.List(dir) {
			if strings.HasSuffix(name, ".hcl") && name[0] != '.' {
				t.add(t.commit.group(selector{path: path.Join(dir, name)}))
			}
		}
	}
}

// warn keeps a warning with the stack, since a trace that lacked a blob is thrown away.
func (t *tracer) warn(format string, args ...any) {
	t.warnings = append(t.warnings, text.Safe(fmt.Sprintf(format, args...)))
}

// need adds inputs without which the stack cannot run.
func (t *tracer) need(by selector) *group {
	g := t.commit.group(by)
	if t.add(g); g.absent != "" {
		t.hold("%s", g.absent)
	}
	return g
}

func (t *tracer) add(g *group) {
	if len(g.entries) > 0 && !t.seen[g] {
		t.seen[g] = true
		t.inputs = append(t.inputs, g)
	}
}

func (t *tracer) fingerprint() string {
	settings := t.settings.hash()
	parts := []string{string(settings[:])}
	if t.Flow != nil {
		parts = append(parts, encoded(t.Flow.Rounds))
	}
	if t.pin.says != "" {
		parts = append(parts, t.pin.says)
	}
	for _, g := range t.inputs {
		parts = append(parts, string(g.hash[:]))
	}
	sum := hashOf(sorted(parts)...)
	return hex.EncodeToString(sum[:])
}

// ownFiles adds the files in the stack's directory and its var files, and
// returns the var files in the order in which the engine reads them.
func (t *tracer) ownFiles() []*tfconfig.File {
	own, shape := new(group), []string(nil)
	var first, auto []string
	for name, place := range t.commit.tree.List(t.Dir) {
		switch file := path.Join(t.Dir, name); {
		case strings.HasPrefix(name, "terraform.tfvars") && tfconfig.IsAutoVars(name):
			first = append(first, file)
		case tfconfig.IsAutoVars(name):
			auto = append(auto, file)
		case isBystander(name) || slices.Contains(t.settings.shared, file) && !slices.Contains(t.VarFiles, file):
			continue
		}
		t.commit.include(own, name, place, false)
		if name == lockFile {
			t.holdFiltered(place)
		}
		if place.Kind == git.AtFile {
			shape = append(shape, name, t.shapeOf(name, place))
		}
	}
	t.add(t.commit.seal(own))
	sum := hashOf(shape...)
	t.Shape = hex.EncodeToString(sum[:]) + strings.TrimPrefix(t.Name, t.Dir)
	t.values = nil
	for _, file := range slices.Concat(first, auto, t.VarFiles) {
		if place := t.commit.tree.Resolve(file); place.Kind == git.AtFile {
			t.values = append(t.values, t.commit.tree.Entry(place).ID)
		}
	}
	return t.readValues("var file", slices.Concat(first, auto, t.VarFiles))
}

// shapeOf identifies a file's content, apart from how far its paths climb.
func (t *tracer) shapeOf(name string, place git.Place) string {
	id := t.commit.tree.Entry(place).ID
	if !tfconfig.IsConfig(name) {
		return id
	}
	return cmp.Or(t.commit.blobs.get(id, formatOf(name, tfconfig.Config, tfconfig.ConfigJSON)).file.Shape, id)
}

func (t *tracer) readValues(what string, names []string) []*tfconfig.File {
	var files []*tfconfig.File
	for _, name := range names {
		g := t.need(selector{path: name})
		if place := t.commit.tree.Resolve(name); place.Kind == git.AtFile {
			file := t.commit.values(name, place)
			t.check(tfconfig.Source{Path: name, File: file})
			files = append(files, file)
		} else if g.absent == "" {
			hint := ""
			if fromRoot := strings.TrimPrefix(name, t.Dir+"/"); t.commit.tree.Resolve(fromRoot).Kind == git.AtFile {
				hint = ": for a path from the repository's root, write /" + fromRoot
			}
			t.fail("the %s %s is not in the repository%s", what, name, hint)
		}
	}
	return files
}

func (t *tracer) check(source tfconfig.Source) {
	// What a filter stored need not parse.
	if len(t.commit.attributes) > 0 && t.holdFiltered(t.commit.tree.Resolve(source.Path)) {
		return
	}
	if p := source.Problem; p != nil {
		t.fail("%s:%d: %s", source.Path, p.Line, p.Message)
	}
}

func (t *tracer) load(from *tfconfig.Module, source string) *tfconfig.Module {
	if place := t.commit.locate(from.Dir, source); place.Kind == git.AtDir && t.commit.dirs[place.Path] != nil {
		return t.commit.dirs[place.Path].module(t.Engine)
	}
	return nil
}

// walk visits a module and, once for each call, the local modules below it.
func (t *tracer) walk(scope *tfconfig.Scope) {
	if !t.modules[scope.Module.Dir] {
		t.modules[scope.Module.Dir] = true
		t.readModule(scope.Module)
	}
	for _, source := range scope.Module.Sources {
		for _, r := range source.Remotes {
			t.readRemote(source.Path, r, scope.Remote(r))
		}
	}
	for _, call := range scope.Module.Calls {
		source := scope.Source(call)
		if source == "" && call.Source != nil && call.Name != "" && len(t.settings.watch) == 0 {
			t.warn("%s:%d: the source of module %q is computed: if it is local, add what it calls and reads to the stack's watch", call.Path, call.Line, call.Name)
		}
		// OpenTofu can compute a source, and then any that it could be is an input.
		for _, other := range scope.Eval(call.Source).Texts() {
			if other != source && tfconfig.IsLocal(other) {
				t.widen(other + "/" + hole)
			}
		}
		if path.IsAbs(source) {
			t.hold("%s:%d: module %q is outside the repository: give its source as a relative path", call.Path, call.Line, call.Name)
		}
		if isHostedModule(source) {
			t.Modules = append(t.Modules, strings.TrimSpace(source+" "+call.Version()))
		}
		if !tfconfig.IsLocal(source) {
			continue
		}
		g := t.need(selector{kind: moduleFiles, path: path.Join(scope.Module.Dir, strings.ReplaceAll(source, `\`, "/"))})
		if child := scope.Enter(call); child == nil && g.absent == "" {
			t.explainCall(scope, call, source)
		} else if child != nil && t.withinLimits(child, call) {
			t.walk(child)
		}
	}
}

// isHostedModule reports whether a source is host/namespace/name/system.
func isHostedModule(source string) bool {
	address, _, _ := strings.Cut(source, "//")
	parts := strings.Split(address, "/")
	return len(parts) == 4 && !tfconfig.IsLocal(source) && !slices.Contains(parts, "") && !strings.ContainsAny(address, "?@ ") &&
		!strings.Contains(address, "::") && parts[0] != "github.com" && parts[0] != "bitbucket.org"
}

func (t *tracer) withinLimits(child *tfconfig.Scope, call *tfconfig.SourceCall) bool {
	t.calls++
	switch {
	case child.Depth > MaxModuleDepth:
		t.fail("%s:%d: modules nest deeper than the limit of %d", call.Path, call.Line, MaxModuleDepth)
	case t.calls > MaxModuleCalls:
		t.fail("%s:%d: the stack has more module calls than the limit of %d", call.Path, call.Line, MaxModuleCalls)
	default:
		return true
	}
	return false
}

// explainCall says why a local module could not be entered.
func (t *tracer) explainCall(scope *tfconfig.Scope, call *tfconfig.SourceCall, source string) {
	switch place := t.commit.locate(scope.Module.Dir, source); {
	case place.Kind == git.Outside:
		t.hold("%s:%d: module %q is outside the repository: move it in, or call it by its Git URL", call.Path, call.Line, call.Name)
	case place.Kind != git.AtDir:
		t.fail("%s:%d: module %q: the directory %s is not in the repository", call.Path, call.Line, call.Name, place.Path)
	case scope.Inside(place.Path):
		t.fail("%s:%d: module %q calls %s, which leads back here", call.Path, call.Line, call.Name, place.Path)
	}
}

// readModule takes what a module means for the stack however it is called.
func (t *tracer) readModule(m *tfconfig.Module) {
	d := t.commit.dirs[m.Dir]
	for _, link := range d.badLinks {
		if absent := t.commit.absence(link.path, link.to); absent != "" {
			t.hold("%s", absent)
		} else {
			t.fail("%s is a symlink to %s, which is not in the repository", link.path, link.to.Path)
		}
	}
	for _, source := range m.Sources {
		t.check(source)
		if source.Workspace && t.workspaceFile == "" {
			t.workspaceFile = source.Path
		}
		t.needsTofu = t.needsTofu || d.tofu && isTofu(source.Path) && !d.hasTwin(source.Path)
	}
	for _, source := range m.Versions {
		// Until the engine is known, OpenTofu's own copy of a file does not bind it.
		if t.Engine != "" || !isTofu(source.Path) {
			for _, constraint := range source.Versions {
				t.constrain(constraint.Text, source.Path, constraint.Line)
			}
		}
	}
}
