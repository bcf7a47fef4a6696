package repoconfig

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/yamlfile"
)

// planFile is where Terrakube saves a plan. Scripts have the name written in.
const planFile = "terraformLibrary.tfPlan"

var terrakubeAliases = []Alias{
	{Name: "workingDirectory", Value: "$STEPFORM_DIR"},
	{Name: "terrakubeEnv", Value: "$STEPFORM_ENV"},
	{Name: "terraformVersion", Value: "$STEPFORM_ENGINE_VERSION"},
	{Name: "organizationId", Value: "$STEPFORM_REPOSITORY"},
	{Name: "workspaceId", Value: "$STEPFORM_STACK"},
	{Name: "jobId", Value: "$STEPFORM_RUN"},
	{Name: "stepId", Value: "$STEPFORM_RUN-$STEPFORM_KIND"},
}

type advice struct{ name, instead string }

const (
	noAPI        = "write to the file $STEPFORM_NOTES to add to the run's report"
	noExtensions = "commit what the script needs from the extensions repository, and find it under $STEPFORM_ROOT"
	installTool  = "install the program in the runner's image, or download it in a BASH command"
	ownNotices   = "set up Stepform's own notices in deployment.yaml, or call the service with curl in a BASH command"
)

// absentVariables are the variables that Stepform cannot give a script.
var absentVariables = []advice{
	{"terrakubeApi", noAPI}, {"terrakubeToken", noAPI},
	{"terrakubeToolsRepository", noExtensions},
	{"terraformOutput", "read the files $STEPFORM_PLAN_JSON or $STEPFORM_OUTPUTS"},
	{"accessToken", "name a token of its own under the rule's env in deployment.yaml"},
	{"source", "use $STEPFORM_REPOSITORY"}, {"vcsType", "use $STEPFORM_REPOSITORY"},
	{"branch", "use $STEPFORM_COMMIT"},
}

// groovyHelpers are the Groovy classes of Terrakube's extensions.
var groovyHelpers = []advice{
	{"Opa", "list the Rego's directory under policies in stepform.yaml"},
	{"Infracost", installTool + ", and give it $STEPFORM_PLAN_JSON"},
	{"TerraTag", "use the provider's default tags, or " + installTool},
	{"Terrascan", installTool}, {"Snyk", installTool},
	{"SlackApp", ownNotices}, {"MicrosoftTeams", ownNotices}, {"Sendgrid", ownNotices},
	{"Context", noAPI},
}

// gather puts imported commands and inputs in the step's own, and checks them.
func (c *converter) gather(at yamlfile.Place, s *terrakubeStep) error {
	commandsAt := at.In("commands")
	from, key := s.Import, "importCommands"
	if from == nil {
		from, key = s.OldImport, "importComands"
	}
	if from != nil {
		s.Inputs = terrakubeInputs{lo.Assign(from.Inputs.Env, s.Inputs.Env), lo.Assign(from.Inputs.Terraform, s.Inputs.Terraform)}
		if len(s.Commands) > 0 {
			c.note(commandsAt, "%s replaces these commands, so Terrakube never runs them: they are left out", key)
		}
		folder, _, _ := strings.Cut(from.Folder, ",")
		file := filepath.Join(strings.Trim(folder, "/ "), "commands.yaml")
		var list struct {
			Commands []terrakubeCommand `yaml:"commands"`
		}
		switch {
		case !filepath.IsLocal(file):
			return at.In(key, "folder").Errorf("the folder %q leaves its repository", folder)
		case c.checkout == "":
			c.refuse(at.In(key), "%s runs code from another repository, which no commit here pins: copy %s into commands, or clone it and run `stepform import terrakube --commands DIR`", key, file)
		default:
			file = filepath.Join(c.checkout, file)
			data, err := bounded.ReadFile(file, MaxTemplateSize)
			if err != nil {
				return at.In(key).Errorf("reading the imported commands: %w", err)
			}
			if commandsAt, err = decodeTemplate(file, data, &list); err != nil {
				return err
			}
			commandsAt = commandsAt.In("commands")
		}
		s.Commands = list.Commands
	}
	return cmp.Or(
		c.checkInputs(at.In("inputsEnv"), s.Inputs.Env, "env"),
		c.checkInputs(at.In("inputsTerraform"), s.Inputs.Terraform, "variables"),
		locate(commandsAt, s.Commands), locate(at.In("onFailure"), s.OnFailure))
}

func locate(at yamlfile.Place, commands []terrakubeCommand) error {
	for i, cmd := range commands {
		if commands[i].at = at.In(i); cmd.Runtime != "BASH" && cmd.Runtime != "GROOVY" {
			return at.In(i, "runtime").Errorf("a command needs a runtime, BASH or GROOVY")
		}
	}
	return nil
}

// checkInputs leaves the bare name of a global variable as each value.
func (c *converter) checkInputs(at yamlfile.Place, given map[string]string, key string) error {
	word := regexp.MustCompile(`^[A-Za-z_]\w*$`)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		given[name] = strings.ReplaceAll(given[name], "$", "")
		if !word.MatchString(name) || !word.MatchString(given[name]) {
			return at.In(name).Errorf("the input %q must name a global variable, as in NAME: $GLOBAL, with letters, digits and _", name)
		}
		c.note(at, "the global variable %s is not in the template: set it under the rule's %s in deployment.yaml", given[name], key)
	}
	return nil
}

// aliases lists the inputs by the names that the engine reads, or else by a script's.
func (in terrakubeInputs) aliases(prefix string) []Alias {
	var all []Alias
	for _, name := range slices.Sorted(maps.Keys(in.Env)) {
		all = append(all, Alias{Name: name, Value: "${" + in.Env[name] + "-}"})
	}
	for _, name := range slices.Sorted(maps.Keys(in.Terraform)) {
		all = append(all, Alias{Name: prefix + name, Value: "${TF_VAR_" + in.Terraform[name] + "-}"})
	}
	return all
}

// forEngine returns a script that gives the engine the inputs that are set.
func (in terrakubeInputs) forEngine() Scripts {
	text := ""
	for _, alias := range in.aliases("TF_VAR_") {
		if alias.Value != "${"+alias.Name+"-}" {
			text += fmt.Sprintf(`[ -z "%[2]s" ] || printf '%[1]s=%%s\n' "%[2]s" >>"$STEPFORM_ENV"`+"\n", alias.Name, alias.Value)
		}
	}
	if text == "" {
		return nil
	}
	return Scripts{{Name: "inputs", Run: text}}
}

// scripts returns one phase's commands in the order in which Terrakube runs them.
func (c *converter) scripts(s terrakubeStep, commands []terrakubeCommand) Scripts {
	commands = slices.Clone(commands)
	slices.SortStableFunc(commands, func(a, b terrakubeCommand) int { return cmp.Compare(a.Priority, b.Priority) })
	var all Scripts
	for i, cmd := range commands {
		switch {
		case i+1 < len(commands) && commands[i+1].Priority == cmd.Priority:
			c.note(cmd.at, "a later command also has the priority %d, so Terrakube never runs this one: it is left out", cmd.Priority)
		case cmd.Runtime == "GROOVY":
			c.refuseGroovy(cmd)
		case strings.TrimSpace(cmd.Script) != "" && c.runnable(cmd):
			prelude := c.prelude(s, cmd.Script)
			script := Script{Shell: "bash", Run: prelude + TidyScript(cmd.Script)}
			if prelude != "" {
				script.Name = ScriptLabel(cmd.Script)
			}
			if cmd.Verbose {
				script.Shell = "bash -v"
			}
			all = append(all, script)
		}
	}
	return all
}

func (c *converter) refuseGroovy(cmd terrakubeCommand) {
	known := false
	for _, helper := range groovyHelpers {
		if regexp.MustCompile(`\b(import|new)\s+` + helper.name).MatchString(cmd.Script) {
			known = true
			c.refuse(cmd.at, "GROOVY does not run here, nor its helper %s: %s", helper.name, helper.instead)
		}
	}
	if !known {
		c.refuse(cmd.at, "GROOVY does not run here: write the command in BASH")
	}
}

// runnable refuses a script that needs what only Terrakube has.
func (c *converter) runnable(cmd terrakubeCommand) bool {
	ok, used := true, ScriptVariables(cmd.Script)
	for _, variable := range absentVariables {
		if used[variable.name] {
			ok = false
			c.refuse(cmd.at, "$%s has no equivalent: %s", variable.name, variable.instead)
		}
	}
	if strings.Contains(cmd.Script, ".terrakube/toolsRepository") {
		ok = false
		c.refuse(cmd.at, ".terrakube/toolsRepository is not cloned here: %s", noExtensions)
	}
	for _, m := range regexp.MustCompile(`(?m)^\s*([\w-]+\.sh)\b`).FindAllStringSubmatch(cmd.Script, -1) {
		c.note(cmd.at, "%s is not on PATH if it came from Terrakube's extensions: %s", m[1], noExtensions)
	}
	return ok
}

// prelude sets up what a script expects of Terrakube, and no more than it may use.
func (c *converter) prelude(s terrakubeStep, script string) string {
	given := append(s.Inputs.aliases(""), terrakubeAliases...)
	text := ExportAliases(script, given)
	unknown := ScriptVariables(script)
	for _, alias := range given {
		delete(unknown, alias.Name)
	}
	maps.DeleteFunc(unknown, func(name string, _ bool) bool {
		return strings.HasPrefix(name, "STEPFORM_") || slices.Contains([]string{"PATH", "HOME", "PWD", "bashToolsDirectory"}, name)
	})
	if len(unknown) > 0 {
		// Terrakube gives scripts each Terraform variable under its own name.
		text += `for _v in ${!TF_VAR_@}; do _n=${_v#TF_VAR_}; [ -n "${!_n+set}" ] || export "$_n=${!_v}"; done` + "\n"
	}
	if c.tools = c.tools || strings.Contains(script, "bashToolsDirectory") || strings.Contains(script, ".terrakube/tools"); c.tools {
		text += `export bashToolsDirectory="$STEPFORM_DIR/.terrakube/tools"; mkdir -p "$bashToolsDirectory"; PATH="$bashToolsDirectory:$PATH"` + "\n"
	}
	if regexp.MustCompile(`\bterraform\s+(show|output)\b`).MatchString(script) {
		// A template serves both engines, and only the stack's own reads its files.
		text += `terraform() { "$STEPFORM_ENGINE" "$@"; }` + "\n"
	}
	if ScriptNeeds(script, planFile) {
		text += `[ ! -f "${STEPFORM_PLAN-}" ] || { cp "$STEPFORM_PLAN" ` + planFile + `; trap 'rm -f "$STEPFORM_DIR/` + planFile + `"' EXIT; }` + "\n"
	}
	return text
}
