package repoconfig

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/text"
)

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
			ensure(&s.Plan)
		case "destroy_plan":
			ensure(&s.DestroyPlan)
		case "script":
			ensure(&s.Script)
		case "approval":
			ensure(&s.Approval)
		case "apply":
			ensure(&s.Apply)
		}
	}
	return nil
}

func ensure[T any](p **T) {
	if *p == nil {
		*p = new(T)
	}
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
