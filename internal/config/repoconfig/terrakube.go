package repoconfig

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/text"
)

// TerrakubeFlow loads a template, plain or in base64. Its error has a line for each thing that is refused.
func TerrakubeFlow(name string, data []byte) (Flow, error) {
	c, err := ConvertTerrakube(name, data, "")
	if err != nil {
		return nil, err
	}
	if len(c.Refused) > 0 {
		return nil, errors.New(c.Refused.String())
	}
	return c.Flow, nil
}

// Conversion is a template as a flow.
type Conversion struct {
	// Flow lacks what was refused, and is nil when no plan is left.
	Flow Flow
	// Refused has what Terrakube would run and the flow cannot. Notes has the lesser differences.
	Refused, Notes Notes
}

type converter struct {
	Conversion
	// checkout is a directory that stands for the repository of importCommands.
	checkout string
	// planned is true between a plan and its apply.
	planned bool
	// tools is true once a script has used Terrakube's directory for programs.
	tools bool
}

// ConvertTerrakube reads a template. It follows what Terrakube runs rather than what the template
// seems to say, and refuses by name whatever has no equivalent. A step's importCommands
// are read from the directory checkout, and refused when that is empty.
func ConvertTerrakube(name string, data []byte, checkout string) (Conversion, error) {
	var t struct{ Flow []terrakubeStep }
	top, err := decodeTemplate(name, data, &t)
	if err != nil {
		return Conversion{}, err
	}
	if top = top.In("flow"); len(t.Flow) == 0 {
		return Conversion{}, top.Errorf(`a template needs "flow", a list of steps`)
	}
	order := lo.Range(len(t.Flow))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(t.Flow[a].Step, t.Flow[b].Step) })
	c := converter{checkout: checkout}
	for n, i := range order {
		// Terrakube would never run the second, and it may be an approval.
		if n > 0 && t.Flow[order[n-1]].Step == t.Flow[i].Step {
			c.refuse(top.In(i, "step"), "two steps have the number %d, and Terrakube only finds the first: give each its own number", t.Flow[i].Step)
		} else if err := c.step(top.In(i), t.Flow[i]); err != nil {
			return Conversion{}, err
		}
	}
	if !slices.ContainsFunc(c.Flow, func(s Step) bool { return s.Plan != nil || s.DestroyPlan != nil }) {
		if c.Flow = nil; len(c.Refused) == 0 {
			c.refuse(top, "the template has no plan, and a flow runs its scripts in a plan's or an apply's job: add a terraformPlan step")
		}
	} else if _, err := c.Flow.Compile("template"); err != nil {
		c.Flow = nil
		c.refuse(top, "%v", err)
	}
	return c.Conversion, nil
}

func (c *converter) refuse(at yamlfile.Place, format string, args ...any) {
	c.Refused.Addf(at.String(), format, args...)
}

func (c *converter) note(at yamlfile.Place, format string, args ...any) {
	c.Notes.Addf(at.String(), format, args...)
}

func (c *converter) step(at yamlfile.Place, s terrakubeStep) error {
	if len(s.OnReject) > 0 {
		c.refuse(at.In("onReject"), "onReject has no equivalent, since no job runs after a rejection: Stepform's own notices and audit trail report it")
	}
	if err := c.gather(at, &s); err != nil {
		return err
	}
	switch at = at.In("type"); s.Type {
	case "terraformPlan", "terraformPlanDestroy":
		if c.planned {
			c.refuse(at, "%s follows a plan that nothing applies: put a terraformApply between them, or make two templates", s.Type)
			break
		}
		plan := &Plan{Hooks: c.hooks(s)}
		next := Step{Plan: plan}
		if s.Type == "terraformPlanDestroy" {
			next = Step{DestroyPlan: plan}
		}
		c.Flow, c.planned = append(c.Flow, next), true
	case "terraformApply":
		if !c.planned {
			c.refuse(at, "terraformApply has no plan before it, and Stepform applies only saved plans: put a terraformPlan first")
			break
		}
		hooks := c.hooks(s)
		c.Flow, c.planned = append(c.Flow, Step{Apply: &hooks}), false
	case "approval":
		c.approval(at, s)
	case "customScripts":
		c.scriptSteps(s)
	case "terraformDestroy":
		c.refuse(at, "terraformDestroy destroys without a saved plan: use terraformPlanDestroy and then terraformApply")
	case "scheduleTemplates":
		c.refuse(at, "scheduleTemplates has no equivalent in a flow: give the stack's rule in deployment.yaml a drift schedule")
	case "disableWorkspace":
		c.refuse(at, "disableWorkspace has no equivalent: delete the stack's directory to destroy it, or exclude it in stepform.yaml to leave it alone")
	default:
		types := []string{"terraformPlan", "terraformPlanDestroy", "terraformApply", "terraformDestroy", "customScripts", "approval", "scheduleTemplates", "disableWorkspace"}
		return at.Errorf("unknown step type %q: %s", s.Type, text.DidYouMean(s.Type, types, "a step needs one of "+strings.Join(types, ", ")))
	}
	if s.Team != "" && s.Type != "approval" {
		c.note(at, "team counts only on an approval step, in Terrakube too")
	}
	return nil
}

func (c *converter) approval(at yamlfile.Place, s terrakubeStep) {
	if !c.planned {
		c.refuse(at, "this approval has no plan to approve: move it between a plan and its apply")
		return
	}
	gate := &Approval{Name: Label(s.Name)}
	// TERRAFORM_CLI is no group: it stands for whoever runs the command.
	if team := strings.TrimSpace(s.Team); team != "" && team != "TERRAFORM_CLI" {
		gate.Team = Names{team}
		c.note(at, "the members of %s are not in the template: put them in a team of that name in deployment.yaml", team)
	}
	c.Flow = append(c.Flow, Step{Approval: gate})
	c.scriptSteps(s)
}

func (c *converter) scriptSteps(s terrakubeStep) {
	onFailure := c.scripts(s, s.OnFailure)
	for _, script := range c.scripts(s, s.Commands) {
		c.Flow = append(c.Flow, Step{Script: &ScriptStep{Command: Command(script), OnFailure: onFailure}})
	}
}

func (c *converter) hooks(s terrakubeStep) Hooks {
	var beforeInit, before, after []terrakubeCommand
	for _, cmd := range s.Commands {
		switch {
		case cmd.BeforeInit:
			beforeInit = append(beforeInit, cmd)
		case cmd.Before:
			before = append(before, cmd)
		case !cmd.After:
			c.note(cmd.at, "this command has none of beforeInit, before and after, so Terrakube never runs it: it is left out")
		}
		if cmd.After {
			after = append(after, cmd)
		}
	}
	hooks := Hooks{
		BeforeInit: append(s.Inputs.forEngine(), c.scripts(s, beforeInit)...),
		Before:     c.scripts(s, before), After: c.scripts(s, after), OnFailure: c.scripts(s, s.OnFailure),
	}
	if s.IgnoreError {
		hooks.OnFailure = append(hooks.OnFailure, hooks.After...)
	}
	return hooks
}

// MaxTemplateSize bounds, in bytes, a template, a commands.yaml or a list of templates.
const MaxTemplateSize = 1 << 20

type terrakubeStep struct {
	Type        string             `yaml:"type"`
	Step        int                `yaml:"step"`
	Name        string             `yaml:"name"`
	Team        string             `yaml:"team"`
	IgnoreError bool               `yaml:"ignoreError"`
	Commands    []terrakubeCommand `yaml:"commands"`
	OnFailure   []terrakubeCommand `yaml:"onFailure"`
	OnReject    []terrakubeCommand `yaml:"onReject"`
	Inputs      terrakubeInputs    `yaml:",inline"`
	Import      *terrakubeImport   `yaml:"importCommands"`
	// OldImport is the spelling before Terrakube 2.29.
	OldImport *terrakubeImport                  `yaml:"importComands"`
	Templates []struct{ Name, Schedule string } `yaml:"templates"`
	Error     string                            `yaml:"error"`
}

// terrakubeInputs maps a name to that of a global variable.
type terrakubeInputs struct {
	Env       map[string]string `yaml:"inputsEnv"`
	Terraform map[string]string `yaml:"inputsTerraform"`
}

type terrakubeImport struct {
	Repository string          `yaml:"repository"`
	Branch     string          `yaml:"branch"`
	Folder     string          `yaml:"folder"`
	VCS        string          `yaml:"vcsId"`
	Inputs     terrakubeInputs `yaml:",inline"`
}

type terrakubeCommand struct {
	Runtime    string `yaml:"runtime"`
	Script     string `yaml:"script"`
	Priority   int    `yaml:"priority"`
	BeforeInit bool   `yaml:"beforeInit"`
	Before     bool   `yaml:"before"`
	After      bool   `yaml:"after"`
	Verbose    bool   `yaml:"verbose"`

	at yamlfile.Place
}

// decodeTemplate reads YAML, or YAML in base64, whose lines are then those of the decoded text.
func decodeTemplate(name string, data []byte, into any) (yamlfile.Place, error) {
	if len(data) > MaxTemplateSize {
		return yamlfile.Place{}, fmt.Errorf("%s: %w", name, bounded.TooLarge(MaxTemplateSize))
	}
	// YAML with a key has a colon, and base64 has none.
	if plain := text.Decode(data); len(bytes.TrimSpace(plain)) > 0 && !bytes.ContainsAny(plain, ":#") {
		packed := strings.Trim(strings.Join(strings.Fields(string(plain)), ""), `"=`)
		var err error
		if data, err = base64.RawStdEncoding.DecodeString(packed); err != nil || !bytes.Contains(data, []byte(":")) {
			return yamlfile.Place{}, fmt.Errorf("%s:1: this is neither a template's YAML nor its base64", name)
		}
	}
	return yamlfile.Decode(name, data, into)
}
