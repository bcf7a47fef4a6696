package plan

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text/mask"
)

// secretSet recognises copies of sensitive values, since engines lose the
// marks of values that pass through a provider.
type secretSet struct {
	texts mask.Set
	// whole has values that count only as another's whole text, however short they are.
	whole map[string]bool
	// public has values that owe nothing to a secret, whatever they look like.
	public map[string]bool
	trace  Trace
}

// gatherSecrets is for a plan whose references cannot be followed. The given secrets are looked for however short they are.
func gatherSecrets(doc *document, given []string) *secretSet {
	s := &secretSet{whole: map[string]bool{}}
	s.texts.Add(given...)
	var found secretValues
	found.addVariables(doc)
	found.addObjects(doc)
	s.add(found)
	return s
}

func (s *secretSet) add(values []string) {
	s.texts.AddSensitive(values...)
	for _, value := range values {
		s.whole[value] = true
	}
}

// secretValues collects the strings and numbers that are marked.
type secretValues []string

func (s *secretValues) addVariables(doc *document) {
	for name, variable := range doc.Configuration.Root.Variables {
		s.add(doc.Variables[name].Value, variable.Sensitive)
	}
	s.addConfig(doc.Configuration.Root)
}

func (s *secretValues) addConfig(m configModule) {
	for _, variable := range m.Variables {
		s.add(variable.Default, variable.Sensitive)
	}
	for _, call := range m.Calls {
		for name, argument := range call.Arguments {
			s.add(argument.Constant, call.Module.Variables[name].Sensitive)
		}
		s.addConfig(call.Module)
	}
}

func (s *secretValues) addObjects(doc *document) {
	doc.PriorState.Values.Root.each(func(r *priorResource) { s.add(r.Values, r.Sensitive) })
	for _, rc := range slices.Concat(doc.Changes, doc.Drift) {
		s.addChange(changeOf(rc))
	}
	for _, change := range doc.Outputs {
		s.addChange(change)
	}
	for _, call := range doc.Invocations {
		s.add(call.ConfigValues, call.ConfigSensitive)
	}
}

func (s *secretValues) addChange(c tfjson.Change) {
	s.add(c.Before, c.BeforeSensitive)
	s.add(c.After, c.AfterSensitive)
}

// add records the strings and numbers of value that marks covers.
func (s *secretValues) add(value, marks any) {
	if marks == nil || marks == false {
		return
	}
	switch v := value.(type) {
	case map[string]any:
		for key, item := range v {
			s.add(item, markAtKey(marks, key))
		}
	case []any:
		for i, item := range v {
			s.add(item, markAtIndex(marks, i))
		}
	}
	if text, ok := scalarText(value); ok && marked(marks) && strings.TrimSpace(text) != "" {
		*s = append(*s, text)
	}
}

func (s *secretSet) inText(text string) bool {
	return !s.public[text] && (s.whole[text] || s.texts.Has(text, mask.Long))
}

// acrossJSON reports whether a JSON document holds a secret that no single key
// or value of it would show, such as a whole credentials file.
func (s *secretSet) acrossJSON(text string) bool {
	return !s.public[text] && slices.ContainsFunc(s.texts.Find(text, mask.Long), func(secret string) bool {
		return strings.ContainsAny(secret, `"{}[],`)
	})
}

func (s *secretSet) inValue(value any) bool { return anyScalar(value, s.inText) }

// anyScalar tries the strings and numbers of a JSON value, until one fits.
func anyScalar(value any, fits func(string) bool) bool {
	switch v := value.(type) {
	case map[string]any:
		for _, item := range v {
			if anyScalar(item, fits) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(v, func(item any) bool { return anyScalar(item, fits) })
	case string:
		return fits(v)
	case json.Number:
		return fits(v.String())
	}
	return false
}

var instanceKey = regexp.MustCompile(`\["(?:[^"\\]|\\.)*"\]`)

// maskAddress hides instance keys that are made from a secret, or hold a given one. The engines allow
// no marked value there, and the rest of an address is the repository's own text.
func (s *secretSet) maskAddress(address string) string {
	if s.trace != nil {
		address = s.trace.Address(address)
	}
	return MaskKeys(address, &s.texts)
}

// MaskKeys hides the instance keys in an address that hold a credential.
func MaskKeys(address string, secrets *mask.Set) string {
	return instanceKey.ReplaceAllStringFunc(address, func(index string) string {
		key, err := strconv.Unquote(index[1 : len(index)-1])
		if err != nil {
			key = index
		}
		if secrets.Has(key, mask.Credentials) {
			return "[" + Sensitive + "]"
		}
		return index
	})
}

// A plan's marks mirror the shape of their value. True covers all that is below it.

func markAtKey(marks any, key string) any {
	if m, ok := marks.(map[string]any); ok {
		return m[key]
	}
	return marks == true
}

func markAtIndex(marks any, i int) any {
	if m, ok := marks.([]any); ok && i < len(m) {
		return m[i]
	}
	return marks == true
}

// marked reports whether any part of a value is marked.
func marked(marks any) bool {
	switch m := marks.(type) {
	case map[string]any:
		for _, item := range m {
			if marked(item) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(m, marked)
	}
	return marks == true
}

// SensitiveValues lists what a JSON plan marks as sensitive, for masking the
// output of a script that reads it. Values short enough to turn up by chance are left out.
// Where the marks cannot be trusted, it lists every value.
func SensitiveValues(planJSON []byte) []string {
	var doc document
	_ = decode(planJSON, &doc) // Whatever could be read is worth hiding.
	var secrets secretValues
	secrets.addVariables(&doc)
	secrets.addObjects(&doc)
	if !stack.ReleaseMarks(doc.Release) {
		for _, variable := range doc.Variables {
			secrets.add(variable.Value, true)
		}
		for _, rc := range slices.Concat(doc.Changes, doc.Drift) {
			secrets.add([]any{changeOf(rc).Before, changeOf(rc).After}, true)
		}
		for _, change := range doc.Outputs {
			secrets.add([]any{change.Before, change.After}, true)
		}
	}
	return slices.DeleteFunc(lo.Uniq(secrets), func(text string) bool { return len(text) < mask.Shortest })
}
