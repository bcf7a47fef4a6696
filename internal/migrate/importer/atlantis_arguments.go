package importer

import (
	"cmp"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/migrate"
)

// What $DIR and $PLANFILE expand to in arguments.
const (
	projectDir = "."
	planFile   = "PLANFILE"
)

var (
	valued = []string{"-var", "-var-file", "-backend-config", "-target", "-replace", "-out", "-parallelism", "-lock-timeout", "-plugin-dir"}
	// needless says what Stepform does anyway.
	needless = []string{
		"-input=false", "-no-color", "-reconfigure", "-upgrade=false", "-lock=true", "-lock", "-auto-approve", "-refresh", "-refresh=true",
		"-get=true", "-backend=true", "-compact-warnings", "-detailed-exitcode", planFile,
	}
)

// arguments carries those of the engine's init, plan or apply.
func (f *workflowReader) arguments(at yamlfile.Place, verb string, args []string) {
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if strings.HasPrefix(arg, "--") {
			arg = arg[1:]
		}
		flag, value, joined := strings.Cut(arg, "=")
		if !joined && slices.Contains(valued, flag) && i+1 < len(args) {
			i++
			value = args[i]
		}
		name, text, assigns := strings.Cut(value, "=")
		computed := strings.Contains(flag+value, unknownWord)
		if role := regexp.MustCompile(`arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+`).FindString(value); role != "" {
			f.c.note(at, "%s is the same for plans and applies, and previews must not be able to write: use the rule's plan_role and apply_role in its place", role)
		}
		switch {
		case slices.Contains(needless, arg), flag == "-out", verb == "plan" && arg == "-lock=false":
		case verb == "apply" && (flag == "-var" || flag == "-var-file" || arg[0] != '-'):
			// The saved plan has them.
		case flag == "-var" && assigns && !strings.Contains(name, unknownWord):
			f.variable(at, name, unquote(text), computed)
		case computed:
			f.exclude(at, "an argument of %s is known only when the workflow runs, and may choose the state or the variables: write its value into the stack's entry", verb)
		case flag == "-backend-config" && assigns && looksSecret(name):
			f.c.note(at, "the backend's %s stays out of stepform.yaml: give it to the backend through the rule's roles or env", name)
		case flag == "-backend-config" && assigns:
			put(&f.entry.BackendConfig, name, unquote(text))
		case flag == "-backend-config":
			f.addFile(at, &f.entry.BackendFiles, value)
		case flag == "-var-file":
			f.addFile(at, &f.entry.VarFiles, value)
		case flag == "-target" && verb == "plan":
			f.plan.Targets = append(f.plan.Targets, value)
		case flag == "-destroy" && verb == "plan":
			f.destroy = value != "false"
		case flag == "-refresh-only", flag == "-state", flag == "-exclude", flag == "-backend", arg[0] != '-':
			f.exclude(at, "%s %s has no equivalent, and the plan would differ without it", verb, flag)
		case flag == "-upgrade":
			f.c.note(at, "init -upgrade: Stepform installs the versions of the lock file, so upgrade in a commit")
		default:
			f.c.note(at, "%s %s: the runner chooses the engine's options", verb, flag)
		}
	}
}

// unquote takes off the quotes that a shell would have.
func unquote(text string) string {
	if m := regexp.MustCompile(`^(?:"([^"]*)"|'([^']*)')$`).FindStringSubmatch(text); m != nil {
		return m[1] + m[2]
	}
	return text
}

func (f *workflowReader) variable(at yamlfile.Place, name, value string, computed bool) {
	if computed || f.private(name) {
		f.c.note(at, "the value of the variable %s comes from the server: set it under the rule's variables in deployment.yaml", name)
		return
	}
	put(&f.entry.Variables, name, value)
	put(&f.forced, name, slices.Clone(f.entry.VarFiles))
}

// outrankFiles moves to a last var file each -var that won over a file, which an entry's variables would not.
func (f *workflowReader) outrankFiles() {
	text := ""
	for _, name := range slices.Sorted(maps.Keys(f.forced)) {
		file := overriding(f.c.Tree, f.t.Dir, f.entry.VarFiles, name)
		if file == "" || slices.Contains(f.entry.VarFiles, file) && !slices.Contains(f.forced[name], file) {
			continue
		}
		value := f.entry.Variables[name]
		line, _, err := assignment(name, value, strings.HasPrefix(value, "[") || strings.HasPrefix(value, "{"))
		if err != nil {
			f.exclude(f.at, "-var %s cannot go in a var file, as %v", name, err)
		}
		text += line
		delete(f.entry.Variables, name)
	}
	if text == "" {
		return
	}
	// Many repositories ignore *.tfvars.
	name := "atlantis." + cmp.Or(slug(f.t.Name), f.t.Workspace) + ".tfvars.hcl"
	f.entry.VarFiles = append(f.entry.VarFiles, name)
	f.c.Files = append(f.c.Files, migrate.File{Path: path.Join(f.t.Dir, name), Content: []byte("# The workflow's -var arguments, which win over the other var files.\n" + text)})
}

// private reports whether a value may be a secret that the repository has never held.
func (f *workflowReader) private(name string) bool { return f.fromServer && looksSecret(name) }

func (f *workflowReader) addFile(at yamlfile.Place, list *[]string, name string) {
	rooted := path.Join(f.t.Dir, name)
	_, err := fs.Stat(f.c.Tree, rooted)
	switch {
	case name == "" || path.IsAbs(name) || !fs.ValidPath(rooted):
		f.exclude(at, "the file %q is outside the repository: commit it, or put its values in the stack's entry or rule", name)
	case err != nil && f.c.hasConfig(f.t.Dir):
		f.exclude(at, "the file %s is not in the repository: commit it, or put its values in the stack's entry or rule", name)
	default:
		// The last mention of a file counts.
		name = path.Clean(name)
		*list = append(slices.DeleteFunc(*list, func(earlier string) bool { return earlier == name }), name)
	}
}
