package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/text/mask"
)

// Document is a JSON plan or a state, to which Follow adds the marks that the engine has lost.
type Document struct {
	doc document
	err error
	// trace and public are set by Follow.
	trace  Trace
	public map[string]bool
}

// Open reads what it can of a JSON plan. Summary reports what is wrong with it.
func Open(planJSON []byte) *Document {
	d := &Document{}
	d.err = decode(planJSON, &d.doc)
	return d
}

// OpenState reads what it can of a state, as a plan that would create its outputs.
func OpenState(raw []byte) *Document {
	d := &Document{doc: document{FormatVersion: "1.0", Outputs: map[string]tfjson.Change{}}}
	var state stateContent
	_ = json.Unmarshal(text.Decode(raw), &state) // What does decode is still worth hiding.
	for name, output := range state.Outputs {
		change := tfjson.Change{Actions: tfjson.Actions{tfjson.ActionCreate}, AfterSensitive: output.Sensitive}
		_ = decode(output.Value, &change.After) // It was decoded from JSON.
		d.doc.Outputs[name] = change
	}
	root := &d.doc.PriorState.Values.Root
	for _, r := range state.Resources {
		for _, object := range r.Instances {
			paths, _ := json.Marshal(object.Sensitive) // They were decoded from JSON.
			values, marks := Stored{Values: object.Values, Marks: paths}.read()
			root.Resources = append(root.Resources, priorResource{Address: blockAddress(r.Module, r.Mode, r.Type, r.Name), Values: values, Sensitive: marks})
		}
	}
	return d
}

// part is one side of a change, or an object in the state.
type part struct {
	block string
	value any
	marks *any
	// was is the block under which the value is stored. It is empty for a planned value.
	was string
}

func (d *Document) eachPart(visit func(part)) {
	change := func(block, was string, c *tfjson.Change) {
		visit(part{block, c.Before, &c.BeforeSensitive, was})
		visit(part{block, c.After, &c.AfterSensitive, ""})
	}
	for i, rc := range slices.Concat(d.doc.Changes, d.doc.Drift) {
		if changeOf(rc); rc.Change == nil {
			continue
		}
		block, was := BlockOf(rc.Address), BlockOf(rc.Address)
		if rc.PreviousAddress != "" {
			was = BlockOf(rc.PreviousAddress)
		}
		if i < len(d.doc.Changes) {
			change(block, was, rc.Change)
		} else {
			// Both sides of drift are of the object as it was last applied.
			visit(part{block, rc.Change.Before, &rc.Change.BeforeSensitive, was})
			visit(part{block, rc.Change.After, &rc.Change.AfterSensitive, was})
		}
	}
	for name, output := range d.doc.Outputs {
		change(OutputBlock+name, OutputBlock+name, &output)
		d.doc.Outputs[name] = output
	}
	for i := range d.doc.Invocations {
		call := &d.doc.Invocations[i]
		visit(part{BlockOf(call.Address), call.ConfigValues, &call.ConfigSensitive, ""})
	}
	d.doc.PriorState.Values.Root.each(func(r *priorResource) {
		visit(part{BlockOf(r.Address), r.Values, &r.Sensitive, BlockOf(r.Address)})
	})
}

func (m stateModule) each(visit func(*priorResource)) {
	for i := range m.Resources {
		visit(&m.Resources[i])
	}
	for _, child := range m.Children {
		child.each(visit)
	}
}

// Marks returns what the engine marks in each block, which includes what a provider calls sensitive. It comes before Follow.
func (d *Document) Marks() map[string]Origin {
	blocks := map[string]Origin{}
	d.eachPart(func(p part) {
		if marked(*p.marks) {
			blocks[p.block] = blocks[p.block].Join(originOf(*p.marks))
		}
	})
	return blocks
}

// Variables returns the strings and numbers in each of the root module's variables.
func (d *Document) Variables() map[string][]string {
	all := map[string][]string{}
	for name, variable := range d.doc.Variables {
		all[name] = scalars(variable.Value)
	}
	return all
}

// Scalars returns the strings and numbers in a JSON value.
func Scalars(raw json.RawMessage) []string {
	var value any
	_ = decode(raw, &value) // What is no JSON has none.
	return scalars(value)
}

func scalars(value any) (all []string) {
	anyScalar(value, func(text string) bool {
		all = append(all, text)
		return false
	})
	return all
}

// RemoteState is a terraform_remote_state that has outputs, or will be read by the apply.
type RemoteState struct {
	Block string
	// Backend is empty if the plan has not read it.
	Backend, Workspace string
	Config             json.RawMessage
}

// RemoteStates lists each instance.
func (d *Document) RemoteStates() (all []RemoteState) {
	const kind = "terraform_remote_state"
	d.doc.PriorState.Values.Root.each(func(r *priorResource) {
		if values := asMap(r.Values); r.Type == kind && len(asMap(values["outputs"])) > 0 {
			state := RemoteState{Block: BlockOf(r.Address)}
			state.Backend, _ = values["backend"].(string)
			state.Workspace, _ = values["workspace"].(string)
			state.Config, _ = json.Marshal(values["config"]) // It was decoded from JSON.
			all = append(all, state)
		}
	})
	for _, rc := range d.doc.Changes {
		if rc.Type == kind && changeOf(rc).Actions.Read() {
			all = append(all, RemoteState{Block: BlockOf(rc.Address)})
		}
	}
	return all
}

// Trace follows the references in a configuration.
type Trace interface {
	// Planned is the origin of what the configuration gives a block, and Stored that of what the state has for it.
	Planned(block string) Origin
	Stored(block string) Origin
	// Address hides the keys that are made from a secret.
	Address(address string) string
}

// Followed is what Follow has found.
type Followed struct {
	// Unmarked has the secrets to which it gave marks, and Public the values that owe nothing to one.
	Unmarked, Public []string
	// Known has the blocks whose Opaque secrets are all in the plan, so that a search finds them.
	Known map[string]bool
}

// Follow marks the values that are made from a secret and have no mark. A value that
// a provider made from secrets is marked if it holds one of those in the plan, or of given.
func (d *Document) Follow(trace Trace, given []string) (f Followed) {
	d.trace, d.public = trace, map[string]bool{}
	trusted, unmarked := stack.ReleaseMarks(d.doc.Release), map[string]bool{}
	pass := func(hide func(p part, value any, o Origin) bool) {
		d.eachPart(func(p part) {
			o := trace.Planned(p.block)
			if p.was != "" {
				o = o.Join(trace.Stored(p.was))
			}
			*p.marks = remark(p.value, *p.marks, o, func(value any, o Origin) bool {
				hidden := hide(p, value, o)
				if hidden {
					anyScalar(value, func(text string) bool { unmarked[text] = true; return false })
				}
				return hidden
			})
		})
	}
	pass(func(p part, value any, o Origin) bool {
		if text, ok := scalarText(value); ok && o.Source == Public && p.was == "" && trusted {
			d.public[text] = true
		}
		return o.Source == Unmarked
	})
	f.Public = slices.Collect(maps.Keys(d.public))
	var near *mask.Set
	pass(func(_ part, value any, o Origin) bool {
		text, ok := scalarText(value)
		if ok = ok && o.Source >= Near; ok && near == nil {
			near = new(mask.Set)
			near.AddSensitive(slices.Concat(d.Sensitive(), given)...)
			near.Allow(f.Public...)
		}
		return ok && (o.Source == Near || !d.public[text]) && near.Has(text, mask.All)
	})
	for _, rc := range d.doc.Changes {
		shown := trace.Address(rc.Address)
		for _, index := range instanceKey.FindAllString(rc.Address, -1) {
			if key, err := strconv.Unquote(index[1 : len(index)-1]); err == nil && !strings.Contains(shown, index) {
				unmarked[key] = true
			}
		}
	}
	f.Unmarked, f.Known = slices.Sorted(maps.Keys(unmarked)), map[string]bool{}
	for _, rc := range d.doc.Changes {
		block := BlockOf(rc.Address)
		known, seen := f.Known[block]
		f.Known[block] = (known || !seen) && !d.doc.Errored
		for name, o := range trace.Planned(block).Keys {
			after := asMap(changeOf(rc).After)
			if o.Flat().Opaque && (marked(markAtKey(changeOf(rc).AfterUnknown, name)) || after != nil && lacksOpaque(after[name], o)) {
				f.Known[block] = false
			}
		}
	}
	return f
}

// lacksOpaque reports whether a value is null where it is given an Opaque secret, as a write-only argument is at any depth.
func lacksOpaque(value any, o Origin) bool {
	switch v := value.(type) {
	case map[string]any:
		return lo.SomeBy(lo.Keys(v), func(key string) bool { return lacksOpaque(v[key], o.At(key)) })
	case []any:
		return lo.SomeBy(v, func(item any) bool { return lacksOpaque(item, o.Item()) })
	}
	return value == nil && o.Flat().Opaque
}

func scalarText(value any) (text string, ok bool) {
	switch value.(type) {
	case string, json.Number:
		return fmt.Sprint(value), true
	}
	return "", false
}

// remark returns marks with those parts of value added, among the unmarked ones, that hide picks.
func remark(value, marks any, o Origin, hide func(value any, o Origin) bool) any {
	if value == nil || marks == true {
		return marks
	}
	switch v := value.(type) {
	case map[string]any:
		if hide(value, o) {
			return true
		}
		byKey := map[string]any{}
		maps.Copy(byKey, asMap(marks))
		for key, item := range v {
			if mark := remark(item, byKey[key], o.At(key), hide); mark != nil {
				byKey[key] = mark
			}
		}
		return byKey
	case []any:
		if hide(value, o) {
			return true
		}
		old, _ := marks.([]any)
		byIndex, each := append(slices.Clone(old), make([]any, max(0, len(v)-len(old)))...), o.Item()
		for i, item := range v {
			byIndex[i] = remark(item, byIndex[i], each, hide)
		}
		return byIndex
	}
	if hide(value, o.Flat()) {
		return true
	}
	return marks
}

// Sensitive lists the strings and numbers that are marked, however short they are.
func (d *Document) Sensitive() []string {
	var found secretValues
	found.addVariables(&d.doc)
	found.addObjects(&d.doc)
	return found
}

// secrets returns what a summary must look for in values that have no mark.
func (d *Document) secrets(given []string) *secretSet {
	if d.trace == nil {
		return gatherSecrets(&d.doc, given)
	}
	// References tell where variables and short values go.
	s := &secretSet{public: d.public, trace: d.trace}
	var found secretValues
	found.addObjects(&d.doc)
	s.texts.AddSensitive(lo.Without(found, d.plainFields()...)...)
	s.texts.Add(given...)
	s.texts.Allow(slices.Collect(maps.Keys(d.public))...)
	return s
}

var (
	plainWords = regexp.MustCompile(`^[a-z]+([-._][a-z]+)*$`)
	// plainField names the fields that go with a credential, and are none.
	plainField = regexp.MustCompile(`(?i)^(db_?)?(env|environment|stage|region|host|hostname|address|endpoint|user|username|name|database|engine|type)$`)
)

// plainFields lists words such as "production" that are sensitive only under such a name.
// Where no reference takes them, they have turned up by chance.
func (d *Document) plainFields() []string {
	plain := map[string]bool{}
	var walk func(value, marks any, field string)
	walk = func(value, marks any, field string) {
		if marks == nil || marks == false {
			return
		}
		switch v := value.(type) {
		case map[string]any:
			for key, item := range v {
				walk(item, markAtKey(marks, key), key)
			}
		case []any:
			for i, item := range v {
				walk(item, markAtIndex(marks, i), "")
			}
		case string:
			if was, seen := plain[v]; marks == true {
				plain[v] = (was || !seen) && plainField.MatchString(field) && plainWords.MatchString(v)
			}
		}
	}
	d.eachPart(func(p part) { walk(p.value, *p.marks, "") })
	return lo.Keys(lo.PickByValues(plain, []bool{true}))
}
