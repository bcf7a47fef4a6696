package repoconfig

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/text"
)

// PlainFlow is the name by which an entry goes back to plan, the operator's gates, apply.
const PlainFlow = "plain"

// Flow is an ordered list of steps.
type Flow []Step

// Step has exactly one field set. A step without settings may be written as its bare name.
type Step struct {
	// Plan makes a saved plan.
	Plan *Plan `yaml:"plan,omitempty"`
	// DestroyPlan makes a saved plan that destroys everything in the stack.
	DestroyPlan *Plan `yaml:"destroy_plan,omitempty"`
	// Script runs in the nearest job.
	Script *ScriptStep `yaml:"script,omitempty"`
	// Approval is a gate after the operator's.
	Approval *Approval `yaml:"approval,omitempty"`
	// Apply applies the saved plan.
	Apply *Hooks `yaml:"apply,omitempty"`
	// Terrakube is a template file, from the repository's root, whose steps stand in this one's place.
	Terrakube string `yaml:"terrakube,omitempty"`
}

// Plan has the settings of a plan step.
type Plan struct {
	// Targets keeps the plan to these addresses.
	Targets []string `yaml:"targets,omitempty"`
	Hooks   `yaml:",inline"`
}

// Hooks are the scripts around a plan or an apply.
type Hooks struct {
	// BeforeInit runs before the engine's init.
	BeforeInit Scripts `yaml:"before_init,omitempty"`
	// Before runs after init.
	Before Scripts `yaml:"before,omitempty"`
	// After runs when the step has succeeded.
	After Scripts `yaml:"after,omitempty"`
	// OnFailure runs when anything in the step's job has failed.
	OnFailure Scripts `yaml:"on_failure,omitempty"`
}

// Scripts is a list, or the text of a single script.
type Scripts []Script

// Script is a Command, or only the text to run.
type Script Command

// Command is a script with its settings.
type Command struct {
	// Name labels the script in logs and reports.
	Name string `yaml:"name,omitempty"`
	// Run is the script's text. It runs in the stack's directory.
	Run string `yaml:"run" jsonschema:"required"`
	// Shell is the program and options that are given the script's file. The default is sh -e.
	Shell string `yaml:"shell,omitempty"`
	// Env has literal environment variables for this script.
	Env map[string]string `yaml:"env,omitempty"`
	// Timeout defaults to 10m, and is at most 8h.
	Timeout time.Duration `yaml:"timeout,omitempty"`
	// ContinueOnError makes a failure a note in the report.
	ContinueOnError bool `yaml:"continue_on_error,omitempty"`
}

// ScriptStep is a script that is a step of its own.
type ScriptStep struct {
	Command `yaml:",inline"`
	// OnFailure runs when this script has failed.
	OnFailure Scripts `yaml:"on_failure,omitempty"`
}

// Approval is a gate that the repository adds.
type Approval struct {
	// Name labels the gate.
	Name string `yaml:"name,omitempty"`
	// Team has the teams whose members may approve. The default is any approver.
	Team Names `yaml:"team,omitempty,flow"`
	// Count is how many people must approve. The default is 1.
	Count int `yaml:"count,omitempty"`
	// Timeout defaults to the operator's.
	Timeout time.Duration `yaml:"timeout,omitempty"`
}

// Names is a list, or a single name.
type Names []string

// Condition has exactly one of Signal, Probe and ECSService.
type Condition struct {
	// Signal is a name that an outside pipeline raises with stepform signal.
	Signal string `yaml:"signal,omitempty"`
	// Probe is a script that must succeed.
	Probe *Script `yaml:"probe,omitempty"`
	// ECSService is a service that must be active.
	ECSService *ECSService `yaml:"ecs_service,omitempty"`
	// Timeout counts from when the stack's upstreams have settled. The default is 1h.
	Timeout time.Duration `yaml:"timeout,omitempty"`
	// Interval is the first pause between two tries. The default is 30s.
	Interval time.Duration `yaml:"interval,omitempty"`
}

// ECSService names a service. In each field, $NAME is the value of one of the stack's inputs.
type ECSService struct {
	// Cluster is a name or an ARN, in which $NAME is an input's value.
	Cluster string `yaml:"cluster" jsonschema:"required"`
	// Service is a name or an ARN, in which $NAME is an input's value.
	Service string `yaml:"service" jsonschema:"required"`
	// Region defaults to that of an ARN, or else the job's.
	Region string `yaml:"region,omitempty"`
}

// Input is an upstream's output.
type Input struct {
	// Stack is one stack's name, from the root or, starting with ../, from the stack.
	Stack string `yaml:"stack" jsonschema:"required"`
	// Output defaults to the variable's name.
	Output string `yaml:"output,omitempty"`
}

// bareSteps are the steps that need no settings.
var bareSteps = []string{"plan", "destroy_plan", "approval", "apply"}

// UnmarshalYAML also reads "plan", and "plan:" with nothing after it.
func (s *Step) UnmarshalYAML(n *yaml.Node) error {
	type plain Step
	var keys map[string]yaml.Node
	switch {
	case n.Kind != yaml.ScalarNode:
		if err := n.Decode((*plain)(s)); err != nil {
			return err
		}
		if err := n.Decode(&keys); err != nil {
			return err
		}
	case slices.Contains(bareSteps, n.Value):
		keys = map[string]yaml.Node{n.Value: {}}
	default:
		return errors.New("unknown step: " + text.DidYouMean(n.Value, bareSteps, `use plan, destroy_plan, approval, apply or "script: TEXT"`))
	}
	for key := range keys {
		switch key {
		case "plan":
			s.Plan = cmp.Or(s.Plan, new(Plan))
		case "destroy_plan":
			s.DestroyPlan = cmp.Or(s.DestroyPlan, new(Plan))
		case "script":
			s.Script = cmp.Or(s.Script, new(ScriptStep))
		case "approval":
			s.Approval = cmp.Or(s.Approval, new(Approval))
		case "apply":
			s.Apply = cmp.Or(s.Apply, new(Hooks))
		}
	}
	return nil
}

// MarshalYAML writes a step without settings as its name.
func (s Step) MarshalYAML() (any, error) {
	type plain Step
	n, err := tidy(plain(s))
	if err == nil && len(n.Content) == 2 && n.Content[1].Kind == yaml.MappingNode && len(n.Content[1].Content) == 0 {
		return n.Content[0].Value, nil
	}
	return n, err
}

// UnmarshalYAML also reads the text alone.
func (s *Script) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		return n.Decode(&s.Run)
	}
	return n.Decode((*Command)(s))
}

// MarshalYAML writes a script without settings as its text.
func (s Script) MarshalYAML() (any, error) {
	if reflect.DeepEqual(s, Script{Run: s.Run}) {
		return s.Run, nil
	}
	return Command(s), nil
}

// UnmarshalYAML also reads the text alone.
func (s *ScriptStep) UnmarshalYAML(n *yaml.Node) error {
	type plain ScriptStep
	if n.Kind == yaml.ScalarNode {
		return n.Decode(&s.Run)
	}
	return n.Decode((*plain)(s))
}

// MarshalYAML writes a script without settings as its text.
func (s ScriptStep) MarshalYAML() (any, error) {
	type plain ScriptStep
	if len(s.OnFailure) == 0 {
		return Script(s.Command).MarshalYAML()
	}
	return plain(s), nil
}

// UnmarshalYAML also reads one script's text.
func (s *Scripts) UnmarshalYAML(n *yaml.Node) error { return oneOrMany(n, (*[]Script)(s)) }

// UnmarshalYAML also reads one name.
func (s *Names) UnmarshalYAML(n *yaml.Node) error { return oneOrMany(n, (*[]string)(s)) }

// MarshalYAML writes one name without a list.
func (s Names) MarshalYAML() (any, error) {
	if len(s) == 1 {
		return s[0], nil
	}
	return []string(s), nil
}

func oneOrMany[T any](n *yaml.Node, list *[]T) error {
	if n.Kind != yaml.ScalarNode {
		return n.Decode(list)
	}
	*list = make([]T, 1)
	return n.Decode(&(*list)[0])
}

// MarshalYAML writes durations as people do.
func (c Condition) MarshalYAML() (any, error) {
	type plain Condition
	return tidy(plain(c))
}

// tidy encodes a value with 1h in place of 1h0m0s.
func tidy(value any) (*yaml.Node, error) {
	n := new(yaml.Node)
	err := n.Encode(value)
	shorten(n)
	return n, err
}

func shorten(n *yaml.Node) {
	for i, child := range n.Content {
		key := ""
		if n.Kind == yaml.MappingNode && i%2 == 1 {
			key = n.Content[i-1].Value
		}
		if d, err := time.ParseDuration(child.Value); err == nil && (key == "timeout" || key == "interval") {
			child.Value = short(d)
		} else if key != "env" {
			shorten(child)
		}
	}
}

func short(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}
