package plan

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/stack"
)

// Read summarizes what `show -json` prints for a saved plan, without following its references.
func Read(planJSON []byte, secrets []string) (Summary, error) { return Open(planJSON).Summary(secrets) }

// Summary leaves out a value that is marked sensitive, is a copy of one, or holds one of the secrets.
func (d *Document) Summary(secrets []string) (Summary, error) {
	doc, err := d.doc, d.err
	r := reader{Summary: Summary{Resources: []Resource{}, Outputs: []Attribute{}}}
	switch major, _, _ := strings.Cut(doc.FormatVersion, "."); {
	case major != "" && major != "0" && major != "1":
		r.unusual(fmt.Sprintf("unknown plan format %.20q: read the engine's log", doc.FormatVersion))
	case err != nil:
		return Summary{}, fmt.Errorf("read the JSON plan: %w", err)
	case major == "":
		return Summary{}, errors.New("read the JSON plan: it has no format_version")
	}
	// A new format may mark sensitive values in a new way.
	if r.hideValues = len(r.Unusual) > 0; !stack.ReleaseMarks(doc.Release) {
		r.hideValues = true
		r.Hidden = fmt.Sprintf("Every value is hidden, because Terraform before %s does not mark all secrets in its JSON plan. The job's log has the engine's own diff.", stack.FirstMarkingRelease)
	}
	r.secrets = d.secrets(secrets)

	for _, rc := range doc.Changes {
		r.resource(rc)
	}
	for _, name := range slices.Sorted(maps.Keys(doc.Outputs)) {
		r.output(name, doc.Outputs[name])
	}
	for _, rc := range doc.Drift {
		r.drift(rc)
	}
	r.sideEffects(&doc)

	slices.SortStableFunc(r.Resources, func(a, b Resource) int { return cmp.Compare(rank(a.Action), rank(b.Action)) })
	r.Changes = r.Counts != Counts{} || len(r.Unusual) > 0
	r.EmptyState = emptyState(&doc)
	return r.Summary, nil
}

type reader struct {
	Summary
	secrets    *secretSet
	hideValues bool
}

func (r *reader) unusual(what string) {
	if !slices.Contains(r.Unusual, what) {
		r.Unusual = append(r.Unusual, what)
	}
}

func (r *reader) resource(rc tfjson.ResourceChange) {
	change := changeOf(rc)
	res := Resource{
		Address:  r.secrets.maskAddress(rc.Address),
		Action:   words(change.Actions),
		Imported: change.Importing != nil,
		Reason:   reason(rc),
	}
	if rc.PreviousAddress != "" && rc.PreviousAddress != rc.Address {
		res.MovedFrom = r.secrets.maskAddress(rc.PreviousAddress)
		r.Counts.Move++
	}
	if res.Imported {
		r.Counts.Import++
	}
	switch res.Action {
	case "no-op":
		switch {
		case res.Imported:
			res.Action = "import"
		case res.MovedFrom != "":
			res.Action = "move"
		default:
			return
		}
	case "create":
		r.Counts.Add++
	case "update":
		r.Counts.Change++
	case "delete":
		if rc.Mode == tfjson.DataResourceMode {
			return
		}
		r.Counts.Destroy++
	case "delete, create", "create, delete":
		if res.Action == "create, delete" {
			res.Reason = strings.TrimPrefix(res.Reason+"; the new object is created first", "; ")
		}
		res.Action = "replace"
		r.Counts.Add++
		r.Counts.Destroy++
	case "forget":
		r.Counts.Forget++
	case "forget, create", "create, forget":
		res.Action, res.Reason = "replace", "the old object is forgotten, not destroyed"
		r.Counts.Add++
		r.Counts.Forget++
	case "read":
	default:
		// OpenTofu 1.11 lists the ephemeral resources that it opens. They leave nothing behind.
		if res.Action == "open" && rc.Mode == "ephemeral" {
			return
		}
		r.unusual(fmt.Sprintf("unknown action %.60q", res.Action))
	}
	if res.Imported && change.Importing.ID != "" {
		res.Attributes = r.diff("(import id)", tfjson.Change{After: change.Importing.ID})
	}
	if res.Action != "forget" {
		res.Attributes = append(res.Attributes, r.diffResource(rc.Type, change)...)
	}
	r.Resources = append(r.Resources, res)
}

func (r *reader) output(name string, change tfjson.Change) {
	switch action := words(change.Actions); action {
	case "no-op":
		return
	case "create", "update", "delete":
	default:
		r.unusual(fmt.Sprintf("unknown action %.60q on an output", action))
	}
	r.Counts.Outputs++
	rows := r.diff(name, change)
	if len(rows) == 0 {
		// Only a type or a null changed, which JSON does not show.
		rows = []Attribute{{Path: name, Before: "(a value)", After: "(the same value, of another type)"}}
	}
	r.Outputs = append(r.Outputs, rows...)
}

func (r *reader) drift(rc tfjson.ResourceChange) {
	change := changeOf(rc)
	res := Resource{Address: r.secrets.maskAddress(rc.Address), Action: words(change.Actions)}
	if res.Action != "delete" {
		// Providers turn null into empty on their first refresh. Nobody changed that.
		blank := func(side string) bool { return slices.Contains([]string{"", "null", `""`, "[]", "{}"}, side) }
		res.Attributes = slices.DeleteFunc(r.diffResource(rc.Type, change), func(a Attribute) bool { return blank(a.Before) && blank(a.After) })
		if !slices.ContainsFunc(res.Attributes, func(a Attribute) bool { return !a.Unchanged }) {
			return
		}
	}
	r.Drift = append(r.Drift, res)
}

// sideEffects reports what a plan does, or leaves undone, beside its changes.
func (r *reader) sideEffects(doc *document) {
	for _, call := range doc.Invocations {
		r.unusual("the plan invokes actions")
		res := Resource{Address: r.secrets.maskAddress(call.Address), Action: "invoke"}
		if trigger := call.LifecycleActionTrigger; trigger != nil {
			res.Reason = "on " + trigger.ActionTriggerEvent + " of " + r.secrets.maskAddress(trigger.TriggeringResourceAddress)
		}
		res.Attributes = r.diff("", tfjson.Change{After: call.ConfigValues, AfterSensitive: call.ConfigSensitive, AfterUnknown: call.ConfigUnknown})
		r.Resources = append(r.Resources, res)
	}
	for _, deferred := range doc.Deferred {
		r.unusual("some changes are deferred to a later plan")
		if rc := deferred.ResourceChange; rc != nil {
			r.Resources = append(r.Resources, Resource{
				Address: r.secrets.maskAddress(rc.Address),
				Action:  "deferred " + words(changeOf(*rc).Actions),
				Reason:  strings.ReplaceAll(deferred.Reason, "_", " "),
			})
		}
	}
	if doc.Errored {
		r.unusual("planning failed, so the plan is partial")
	} else if doc.Complete != nil && !*doc.Complete {
		r.unusual("the plan is incomplete")
	}
	if doc.Applyable && len(r.Resources)+len(r.Outputs)+len(r.Unusual) == 0 {
		r.unusual("the engine has something to apply that its JSON plan does not list")
	}
}

// changeOf returns a resource's change, with the marks that the engine drops.
func changeOf(rc tfjson.ResourceChange) tfjson.Change {
	if rc.Change == nil {
		return tfjson.Change{}
	}
	if rc.Type == "terraform_data" {
		// Its output is its input, without the input's marks.
		for _, marks := range []any{rc.Change.BeforeSensitive, rc.Change.AfterSensitive} {
			if m, ok := marks.(map[string]any); ok && !marked(m["output"]) {
				m["output"] = m["input"]
			}
		}
	}
	return *rc.Change
}

func words(actions tfjson.Actions) string {
	if len(actions) == 0 {
		return "unstated"
	}
	return strings.Join(lo.Map(actions, func(action tfjson.Action, _ int) string { return string(action) }), ", ")
}

var reasons = map[tfjson.ActionReason]string{
	tfjson.ActionReasonReplaceBecauseCannotUpdate:    "it cannot be updated in place",
	tfjson.ActionReasonReplaceBecauseTainted:         "it is tainted",
	tfjson.ActionReasonReplaceByRequest:              "replacement was requested",
	tfjson.ActionReasonReplaceByTriggers:             "replace_triggered_by fired",
	tfjson.ActionReasonDeleteBecauseNoResourceConfig: "it is no longer in the configuration",
	tfjson.ActionReasonDeleteBecauseWrongRepetition:  "its use of count or for_each changed",
	tfjson.ActionReasonDeleteBecauseCountIndex:       "its index is out of range for count",
	tfjson.ActionReasonDeleteBecauseEachKey:          "its key is no longer in for_each",
	tfjson.ActionReasonDeleteBecauseNoModule:         "its module is no longer in the configuration",
	tfjson.ActionReasonDeleteBecauseNoMoveTarget:     "it moved to an address that is not in the configuration",
	tfjson.ActionReasonReadBecauseConfigUnknown:      "its arguments are known only after apply",
	tfjson.ActionReasonReadBecauseDependencyPending:  "it depends on a pending change",
	tfjson.ActionReasonReadBecauseCheckNested:        "a check block reads it",
}

func reason(rc tfjson.ResourceChange) string {
	if rc.DeposedKey != "" {
		return "deposed object " + rc.DeposedKey + ", left by a failed replacement"
	}
	return cmp.Or(reasons[rc.ActionReason], strings.ReplaceAll(string(rc.ActionReason), "_", " "))
}

// rank orders actions by the care that they need.
func rank(action string) int {
	const unknown = "?"
	order := []string{"delete", "replace", unknown, "invoke", "forget", "update", "create", "import", "move", "read"}
	if !slices.Contains(order, action) {
		action = unknown
	}
	return slices.Index(order, action)
}

// emptyState looks past prior_state, which is the state after refresh and
// import: it has what is being imported, and lacks what was deleted by hand.
func emptyState(doc *document) bool {
	if len(doc.Drift) > 0 {
		return false
	}
	importing := false
	for _, rc := range doc.Changes {
		switch {
		case rc.Mode != tfjson.ManagedResourceMode || rc.Change == nil:
		case rc.Change.Importing != nil:
			importing = true
		case rc.Change.Before != nil:
			return false
		}
	}
	return importing || !doc.PriorState.Values.Root.hasManaged()
}

// document is the part of a JSON plan that is read. It stands in for
// tfjson.Plan, which refuses a new format outright and has no "errored".
type document struct {
	FormatVersion string                          `json:"format_version"`
	Release       string                          `json:"terraform_version"`
	Variables     map[string]tfjson.PlanVariable  `json:"variables"`
	Changes       []tfjson.ResourceChange         `json:"resource_changes"`
	Drift         []tfjson.ResourceChange         `json:"resource_drift"`
	Deferred      []tfjson.DeferredResourceChange `json:"deferred_changes"`
	Invocations   []tfjson.ActionInvocation       `json:"action_invocations"`
	Outputs       map[string]tfjson.Change        `json:"output_changes"`
	Complete      *bool                           `json:"complete"`
	Applyable     bool                            `json:"applyable"`
	Errored       bool                            `json:"errored"`
	PriorState    struct {
		Values struct {
			Root stateModule `json:"root_module"`
		} `json:"values"`
	} `json:"prior_state"`
	Configuration struct {
		Root configModule `json:"root_module"`
	} `json:"configuration"`
}

type stateModule struct {
	Resources []priorResource `json:"resources"`
	Children  []stateModule   `json:"child_modules"`
}

type priorResource struct {
	Address   string              `json:"address"`
	Mode      tfjson.ResourceMode `json:"mode"`
	Type      string              `json:"type"`
	Values    any                 `json:"values"`
	Sensitive any                 `json:"sensitive_values"`
}

type configModule struct {
	Resources []struct {
		Address   string          `json:"address"`
		Provider  string          `json:"provider_config_key"`
		Arguments json.RawMessage `json:"expressions"`
	} `json:"resources"`
	Variables map[string]tfjson.ConfigVariable `json:"variables"`
	Calls     map[string]struct {
		Module    configModule `json:"module"`
		Arguments map[string]struct {
			Constant any `json:"constant_value"`
		} `json:"expressions"`
	} `json:"module_calls"`
}

func (m stateModule) hasManaged() bool {
	for _, r := range m.Resources {
		if r.Mode == tfjson.ManagedResourceMode {
			return true
		}
	}
	return slices.ContainsFunc(m.Children, stateModule.hasManaged)
}

// decode reads exactly one JSON value, and keeps every digit of its numbers.
func decode(data []byte, into any) error {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	if err := dec.Decode(into); err != nil {
		return err
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return errors.New("text follows the JSON value")
	}
	return nil
}
