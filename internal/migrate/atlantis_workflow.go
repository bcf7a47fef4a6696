package migrate

import (
	"cmp"
	"io/fs"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/flow"
)

var aliases = []repoconfig.Alias{
	{Name: "DIR", Value: "$STEPFORM_DIR"},
	{Name: "PLANFILE", Value: "${STEPFORM_PLAN-}"},
	{Name: "SHOWFILE", Value: "${STEPFORM_PLAN_JSON-}"},
	{Name: "HEAD_COMMIT", Value: "$STEPFORM_COMMIT"},
	{Name: "ATLANTIS_TERRAFORM_VERSION", Value: "$STEPFORM_ENGINE_VERSION"},
}

// absent are the variables that describe a pull request, which a deploy need not have.
var absent = []string{
	"PULL_NUM", "PULL_URL", "PULL_AUTHOR", "USER_NAME", "HEAD_BRANCH_NAME", "HEAD_REPO_NAME", "HEAD_REPO_OWNER",
	"BASE_REPO_NAME", "BASE_REPO_OWNER", "COMMENT_ARGS", "POLICYCHECKFILE", "ATLANTIS_PR_APPROVED", "ATLANTIS_PR_MERGEABLE",
}

// pairsToLines turns multienv's A=1,B="x,y" into a line for each pair.
const pairsToLines = `printf '%s\n' "$pairs" | sed -E 's/([^=,]+)=("((\\.|[^"\\])*)"|'"'([^']*)'"'|([^,"'"'"'][^,]*)?),?/\1=\3\5\6\
/g; s/\\"/"/g; s/\n$//' >>"$STEPFORM_ENV"
`

// workflowReader goes through one project's workflow.
type workflowReader struct {
	c *atlantisImport
	t *target
	chosen
	entry *repoconfig.Entry
	// fixed has Atlantis's variables that are the same on each run, and known adds the workflow's own.
	fixed, known map[string]string

	plan    repoconfig.Plan
	destroy bool
	// forced has the variables that were given with -var, and the var files that came before each.
	forced map[string][]string
	// main is the stage's own command, and done is true once it has been seen.
	main string
	done bool
	// hooks is where the stage's scripts go, and pending has those whose place is not yet known.
	hooks   *repoconfig.Hooks
	pending repoconfig.Scripts
}

func (f *workflowReader) exclude(at yamlfile.Place, format string, args ...any) {
	f.c.exclude(f.t, at, format, args...)
}

// readWorkflow gives a target the settings and the flow of a workflow.
func (c *atlantisImport) readWorkflow(t *target, w chosen) {
	f := &workflowReader{c: c, t: t, chosen: w, entry: &t.entry}
	f.fixed = map[string]string{"WORKSPACE": t.Workspace, "PROJECT_NAME": t.Name, "REPO_REL_DIR": t.Dir, "BASE_BRANCH_NAME": c.Branch}
	if parts := strings.Split(c.RepoID, "/"); len(parts) > 2 {
		f.fixed["BASE_REPO_OWNER"], f.fixed["BASE_REPO_NAME"] = strings.Join(parts[1:len(parts)-1], "/"), parts[len(parts)-1]
	}
	if !f.stage("plan", w.Plan, &f.plan.Hooks, step{kind: "init"}, step{kind: "plan"}) && !t.excluded {
		f.exclude(w.at.In("plan"), "the workflow %s runs no plan of Terraform's or OpenTofu's that can be recognised", w.name)
	}
	steps := repoconfig.Flow{{Plan: &f.plan}}
	if f.destroy {
		steps[0] = repoconfig.Step{DestroyPlan: &f.plan}
	}
	if apply := new(repoconfig.Hooks); f.stage("apply", w.Apply, apply, step{kind: "apply"}) {
		steps = append(steps, repoconfig.Step{Apply: apply})
	} else if !t.excluded {
		f.c.note(w.at.In("apply"), "the workflow %s runs no apply, so its flow ends with the plan, and the steps of its apply stage are left out", w.name)
	}
	f.outrankFiles()
	c.noteIf(w.PolicyCheck.Steps != nil, w.at.In("policy_check"), "the stage policy_check: "+ownPolicies)
	c.noteIf(w.Import.Steps != nil, w.at.In("import"), "the stage import: write an import block, which an ordinary plan carries out")
	c.noteIf(w.StateRm.Steps != nil, w.at.In("state_rm"), "the stage state_rm: write a removed block, which an ordinary plan carries out")

	if _, err := steps.Compile(flowName(w.name)); err != nil {
		f.exclude(w.at, "%v", err)
	} else if !t.excluded && !reflect.DeepEqual(steps, repoconfig.Flow{{Plan: new(repoconfig.Plan)}, {Apply: new(repoconfig.Hooks)}}) {
		t.entry.Flow = c.addFlow(w.name, steps)
	}
}

// stage reports whether the stage runs its main command.
func (f *workflowReader) stage(main string, s stage, hooks *repoconfig.Hooks, standard ...step) bool {
	if s.Steps == nil {
		s.Steps = standard
	}
	f.main, f.done, f.hooks, f.pending = main, false, hooks, nil
	f.known = map[string]string{"DIR": projectDir, "PLANFILE": planFile, "COMMENT_ARGS": ""}
	maps.Copy(f.known, f.fixed)
	for i, s := range s.Steps {
		at := f.at.In(main, "steps", i)
		f.c.noteIf(slices.Contains(outputs(s), "hide") || slices.Contains(outputs(s), ""), at,
			"output is not hidden or filtered: a script's output goes to the job's log and never to a comment, so redirect it if it holds secrets")
		switch s.kind {
		case "run":
			f.run(at, s)
		case "env":
			f.env(at, s)
		case "multienv":
			f.script(at, s, "multienv", "pairs=$(\n"+strings.TrimSpace(s.Command)+"\n) || exit\n"+pairsToLines)
		case "show":
			// Every script after a plan has its JSON.
		case "policy_check", "import", "state_rm":
			f.c.note(at, "the step %s has no place in a flow's %s", s.kind, main)
		default:
			f.engine(at, s.kind, extraArgs(s.ExtraArgs, f.known))
			// The built-in plan adds this file unasked.
			silent := "env/" + f.t.Workspace + ".tfvars"
			if _, err := fs.Stat(f.c.Tree, path.Join(f.t.Dir, silent)); err == nil && s.kind == "plan" {
				f.addFile(at, &f.entry.VarFiles, silent)
			}
		}
	}
	hooks.After = f.pending
	return f.done
}

// outputs lists how a step's output is treated. A filter has no name.
func outputs(s step) []string {
	if s.Output.Value != "" {
		return []string{s.Output.Value}
	}
	return lo.Map(s.Output.Content, func(item *yaml.Node, _ int) string { return item.Value })
}

func (f *workflowReader) engine(at yamlfile.Place, verb string, args []string) {
	switch {
	case verb == "clean":
		// Each job starts without .terraform.
	case verb == "workspace":
		if name := args[len(args)-1]; name != f.t.Workspace {
			f.exclude(at, "the workflow selects another workspace than the project's: list that one under workspaces in the stack's entry")
		}
	case verb == "init" && !f.done:
		f.hooks.BeforeInit, f.pending = append(f.hooks.BeforeInit, f.pending...), nil
		if f.main == "plan" {
			f.arguments(at, verb, args)
		}
	case verb == f.main && !f.done:
		f.hooks.Before, f.pending, f.done = f.pending, nil, true
		f.arguments(at, verb, args)
	default:
		f.exclude(at, "the %s stage runs %s out of turn, and a flow applies just the plan that was approved: write the steps as a flow", f.main, verb)
	}
}

func (f *workflowReader) run(at yamlfile.Place, s step) {
	text := s.Command
	if f.c.file.Version == 2 && !f.fromServer {
		f.c.noteIf(strings.ContainsAny(text, `"'\`), at, "version 2 took one level of quotes off a run step, and the flow's script keeps them")
	}
	// Atlantis installs each version under such a name.
	text = regexp.MustCompile(`\b(terraform|tofu)\$(\{ATLANTIS_TERRAFORM_VERSION\}|ATLANTIS_TERRAFORM_VERSION\b)`).ReplaceAllString(text, "$1")
	if regexp.MustCompile(`^(terraform|tofu) show (-no-color )?-json "?\$\{?PLANFILE\}?"? *> *"?\$\{?SHOWFILE\}?"?\s*$`).MatchString(text) {
		return
	}
	pieces, ok := splitScript(text, f.known)
	if !ok {
		f.exclude(at, "this script runs Terragrunt, or runs the engine in a way that only a shell can follow, and Stepform runs init, plan and apply itself: write the steps as a flow")
		return
	}
	var lines []string
	for i, p := range pieces {
		if p.verb != "" {
			f.c.noteIf(p.piped, at, "the engine's output goes to the job's log, and not to this step's file or filter: a later script can read $STEPFORM_PLAN_JSON")
			f.engine(at, p.verb, p.args)
		} else if lines = append(lines, p.text); i+1 == len(pieces) || pieces[i+1].verb != "" {
			if len(pieces) > 1 {
				// Pieces may have been joined by &&.
				s.ShellArgs = append(words{"-e"}, slices.DeleteFunc(slices.Clone(s.ShellArgs), func(arg string) bool { return arg == "-e" })...)
			}
			f.script(at, s, "", strings.Join(lines, "\n"))
			lines = nil
		}
	}
}

func (f *workflowReader) script(at yamlfile.Place, s step, name, text string) {
	if strings.TrimSpace(text) == "" {
		return
	}
	used := repoconfig.ScriptVariables(text)
	for _, variable := range absent {
		if _, given := f.fixed[variable]; used[variable] && !given {
			f.c.note(at, "$%s is empty in a flow's scripts: to add to the pull request's comment, write to the file $STEPFORM_NOTES", variable)
		}
	}
	for variable, value := range f.fixed {
		if repoconfig.ScriptNeeds(text, variable) {
			put(&f.entry.Env, variable, value)
		}
	}
	exports := repoconfig.ExportAliases(text, aliases)
	if exports != "" && name == "" {
		name = repoconfig.ScriptLabel(text)
	}
	f.pending = append(f.pending, repoconfig.Script{Name: name, Shell: shellOf(s), Run: exports + repoconfig.TidyScript(text)})
}

func (f *workflowReader) env(at yamlfile.Place, s step) {
	value, literal := s.Value, s.Command == ""
	if delete(f.known, s.Name); literal {
		f.known[s.Name] = value
	}
	variable, isVariable := strings.CutPrefix(s.Name, "TF_VAR_")
	verb, isArgs := strings.CutPrefix(s.Name, "TF_CLI_ARGS_")
	switch reserved := repoconfig.CheckEnv(s.Name); {
	case s.Name == "TF_IN_AUTOMATION", s.Name == "TF_INPUT", s.Name == "TF_WORKSPACE" && value == f.t.Workspace:
	case isArgs && literal && (verb == "init" || verb == "plan" || verb == "apply"):
		f.arguments(at, verb, extraArgs([]string{value}, nil))
	case isArgs && !literal, s.Name == "TF_WORKSPACE":
		f.exclude(at, "%s may choose the state or the variables, and only the runner sets it: write what it holds into the stack's entry", s.Name)
	case !flow.IsEnvName(s.Name) || reserved != nil && !isVariable && s.Name != "PATH":
		f.c.note(at, "%v", reserved)
	case literal && f.private(s.Name):
		f.c.note(at, "the value of %s stays out of the repository: name it as a secret in the rule in deployment.yaml", s.Name)
	case literal && isVariable && f.constant(s):
		put(&f.entry.Variables, variable, value)
	case literal && reserved == nil && f.constant(s):
		put(&f.entry.Env, s.Name, value)
	case literal:
		f.pending = append(f.pending, repoconfig.Script{
			Name: "env " + s.Name, Env: map[string]string{"VALUE": value}, Run: `printf '` + s.Name + `=%s\n' "$VALUE" >>"$STEPFORM_ENV"`,
		})
	default:
		f.script(at, s, "env "+s.Name, "value=$(\n"+strings.TrimSpace(s.Command)+"\n) || exit\nprintf '"+s.Name+`=%s\n' "$value" >>"$STEPFORM_ENV"`+"\n")
	}
}

// constant reports whether the plan stage sets a variable, and no step gives it another value.
// One that only the apply has must stay away from previews.
func (f *workflowReader) constant(s step) bool {
	sets := func(other step) bool { return other.kind == "env" && other.Name == s.Name }
	return slices.ContainsFunc(f.Plan.Steps, sets) && !slices.ContainsFunc(slices.Concat(f.Plan.Steps, f.Apply.Steps), func(other step) bool {
		return sets(other) && (other.Command != "" || other.Value != s.Value)
	})
}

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
	f.c.Files = append(f.c.Files, File{Path: path.Join(f.t.Dir, name), Content: []byte("# The workflow's -var arguments, which win over the other var files.\n" + text)})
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
