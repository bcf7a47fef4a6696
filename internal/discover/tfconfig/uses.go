package tfconfig

import (
	"cmp"
	"slices"
	"strings"
)

// UseKind says how an expression refers to files.
type UseKind uint8

// The kinds of use.
const (
	// ReadsFile is file() and its kin.
	ReadsFile UseKind = iota
	// ReadsTemplate is templatefile(). With has the template's variables.
	ReadsTemplate
	// ReadsSet is fileset(). With has the pattern.
	ReadsSet
	// ReadsDir is an argument that names a directory, or a file, to be packed
	// whole. With has the patterns that are left out.
	ReadsDir
	// Names is an argument that often has paths in it, such as a command. With
	// has its working directory.
	Names
	// Mentions is any other argument, in which only an unmistakable path counts.
	Mentions
	// Writes is an argument that names a file which the stack itself makes.
	Writes
)

// Use is an expression that may name files.
type Use struct {
	Kind       UseKind
	Line       int32
	Path, With *Expr
	loop       *loop
}

// Generated reports whether the path is that of a file which a resource makes.
func (u Use) Generated() bool {
	e := u.Path
	if e != nil && e.op == opIndex {
		return e.args[1].literal() == "output_path"
	}
	return e != nil && e.op == opRef && (strings.HasSuffix(e.text, ".output_path") || strings.HasPrefix(e.text, "local_"))
}

// loop binds names to each key and value of a collection, within an outer loop.
type loop struct {
	// key and value are the names in a for expression. With for_each, object
	// is the name that has both as attributes.
	key, value, object string
	over               *Expr
	outer              *loop
}

func forEach(body *Expr, name string, outer *loop) *loop {
	if over := body.field("for_each"); over != nil {
		return &loop{object: name, over: over, outer: outer}
	}
	return outer
}

func forLoop(e *Expr, outer *loop) *loop {
	key, value, _ := strings.Cut(e.text, ",")
	return &loop{key: key, value: value, over: e.args[0], outer: outer}
}

// dynamics calls visit for each dynamic block, with the loop that it adds.
func dynamics(e *Expr, outer *loop, visit func(body *Expr, in *loop)) {
	blocks(e, 1, nil, func(labels []string, body *Expr) {
		name := labels[0]
		if iterator := body.field("iterator"); iterator != nil {
			name = iterator.text
		}
		visit(body, forEach(body, name, outer))
	})
}

// fileFunction returns the kind of a call that reads files.
func fileFunction(e *Expr) (UseKind, bool) {
	if e.op == opCall && len(e.args) > 0 {
		switch e.text {
		case "file", "fileexists", "filebase64", "filemd5", "filesha1", "filesha256", "filesha512", "filebase64sha256", "filebase64sha512":
			return ReadsFile, true
		case "templatefile":
			return ReadsTemplate, true
		case "fileset":
			return ReadsSet, true
		}
	}
	return 0, false
}

// scan finds the calls that read files, and references to the workspace.
func (f *File) scan(e *Expr, in *loop) {
	if e == nil {
		return
	}
	if kind, ok := fileFunction(e); ok {
		use := Use{Kind: kind, Line: e.line, Path: e.args[0], loop: in}
		if len(e.args) > 1 {
			use.With = e.args[1]
		}
		f.Uses = append(f.Uses, use)
	}
	f.Workspace = f.Workspace || e.op == opRef && isWorkspace(e.text)
	for i, arg := range e.args {
		if e.op == opFor && i == 1 {
			in = forLoop(e, in)
		}
		if e.op == opObject && i%2 == 1 && e.args[i-1].literal() == "dynamic" && isDynamic(arg) {
			dynamics(arg, in, f.scan)
		} else {
			f.scan(arg, in)
		}
	}
}

// scanType finds paths in the defaults of a type's optional attributes.
func (f *File) scanType(e *Expr) {
	if e == nil {
		return
	}
	if e.op == opCall && e.text == "optional" && len(e.args) > 1 && mayHavePath(e.args[1]) {
		f.Uses = append(f.Uses, Use{Kind: Mentions, Path: e.args[1]})
	}
	for _, arg := range e.args {
		f.scanType(arg)
	}
}

// isDynamic tells a dynamic block from a field that happens to have that name.
func isDynamic(e *Expr) (is bool) {
	blocks(e, 1, nil, func(_ []string, body *Expr) { is = is || body.field("for_each") != nil && body.field("content") != nil })
	return is
}

func isWorkspace(ref string) bool {
	return ref == "terraform.workspace" || ref == "tofu.workspace"
}

// scanArguments finds the arguments through which a provider, a provisioner or
// a remote module may read files. Nothing declares which those are, so it goes
// by their names and by the look of their values.
func (f *File) scanArguments(owner string, body *Expr, in *loop) {
	for name, value := range body.members() {
		switch {
		case value == nil, name == "for_each", name == "description", name == "depends_on":
		case name == "source" && owner == "module":
		case name == "destination", name == "excludes":
		case name == "output_path", name == "filename" && strings.HasPrefix(owner, "resource.local_"):
			f.Uses = append(f.Uses, Use{Kind: Writes, Path: value, loop: in})
		case name == "dynamic":
			dynamics(value, in, func(body *Expr, in *loop) { f.scanArguments("", body, in) })
		case packs(name):
			f.Uses = append(f.Uses, Use{Kind: ReadsDir, Line: value.line, Path: value, With: body.field("excludes"), loop: in})
		case value.op == opObject:
			f.scanArguments("", value, in)
		case value.op == opList && len(value.args) > 0 && value.args[0] != nil && value.args[0].op == opObject:
			blocks(value, 0, nil, func(_ []string, body *Expr) { f.scanArguments("", body, in) })
		case namesFiles(name):
			f.Uses = append(f.Uses, Use{Kind: Names, Path: value, With: cmp.Or(body.field("working_dir"), body.field("working_directory")), loop: in})
		case mayHavePath(value):
			f.Uses = append(f.Uses, Use{Kind: Mentions, Path: value, loop: in})
		}
	}
}

func packs(name string) bool {
	return name == "source_dir" || name == "source_directory" || name == "source_path" || name == "source_file"
}

func namesFiles(name string) bool {
	switch name[strings.LastIndexByte(name, '_')+1:] {
	case "source", "file", "files", "filename", "dir", "directory", "path", "paths", "chart", "context", "dockerfile",
		"command", "commands", "program", "script", "scripts", "playbook", "package", "create", "update", "delete":
		return true
	}
	return false
}

// mayHavePath reports whether a value could hold a path of the repository,
// other than one that a function reads.
func mayHavePath(e *Expr) bool {
	if e == nil {
		return false
	}
	if _, reads := fileFunction(e); reads {
		return false
	}
	switch e.op {
	case opText:
		return strings.Contains(e.text, "./")
	case opRef:
		root, _, _ := strings.Cut(e.text, ".")
		return root == "path" || root == "local" || root == "var" || root == "each"
	}
	return slices.ContainsFunc(e.args, mayHavePath)
}
