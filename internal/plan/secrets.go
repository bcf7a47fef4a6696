package plan

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/stepform/stepform/internal/stack"
)

// minEmbedded is the length from which a sensitive value is also looked for
// inside other values. Shorter ones, such as "true" or "prod", turn up by chance.
const minEmbedded = 6

// secretSet recognises copies of sensitive values, since engines lose the
// marks of values that pass through a provider.
type secretSet struct {
	whole map[string]bool
	// lengths indexes whole by prefix, so that a search costs the same for any number of secrets.
	lengths map[string][]int
	// given are the caller's secrets, which are looked for however short they are.
	given []string
}

func gatherSecrets(doc *document, given []string) *secretSet {
	s := &secretSet{whole: map[string]bool{}, lengths: map[string][]int{}}
	for _, secret := range given {
		if trimmed := strings.TrimSpace(secret); trimmed != "" {
			s.given = append(s.given, trimmed)
			s.addText(secret)
		}
	}
	for name, variable := range doc.Configuration.Root.Variables {
		if variable.Sensitive {
			s.add(doc.Variables[name].Value, true)
		}
	}
	s.addConfig(doc.Configuration.Root)
	s.addState(doc.PriorState.Values.Root)
	for _, rc := range slices.Concat(doc.Changes, doc.Drift) {
		s.addChange(changeOf(rc))
	}
	for _, change := range doc.Outputs {
		s.addChange(change)
	}
	for _, call := range doc.Invocations {
		s.add(call.ConfigValues, call.ConfigSensitive)
	}
	return s
}

func (s *secretSet) addConfig(m configModule) {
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

func (s *secretSet) addState(m stateModule) {
	for _, r := range m.Resources {
		s.add(r.Values, r.Sensitive)
	}
	for _, child := range m.Children {
		s.addState(child)
	}
}

func (s *secretSet) addChange(c tfjson.Change) {
	s.add(c.Before, c.BeforeSensitive)
	s.add(c.After, c.AfterSensitive)
}

// add records the strings and numbers of value that marks covers.
func (s *secretSet) add(value, marks any) {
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
	case string, json.Number:
		if marked(marks) {
			s.addText(fmt.Sprint(v))
		}
	}
}

// addText records a secret in the forms that a configuration commonly gives it.
func (s *secretSet) addText(text string) {
	if strings.TrimSpace(text) == "" || s.whole[text] {
		return
	}
	quoted, _ := json.Marshal(text)
	for _, form := range []string{
		text, strings.TrimSpace(text), string(quoted[1 : len(quoted)-1]), base64.StdEncoding.EncodeToString([]byte(text)),
	} {
		s.whole[form] = true
		if len(form) < minEmbedded {
			continue
		}
		if prefix := form[:minEmbedded]; !slices.Contains(s.lengths[prefix], len(form)) {
			s.lengths[prefix] = append(s.lengths[prefix], len(form))
		}
	}
}

// find reports whether text holds a secret for which accept is true.
func (s *secretSet) find(text string, accept func(secret string) bool) bool {
	if len(s.whole) == 0 {
		return false
	}
	if s.whole[text] && accept(text) {
		return true
	}
	for _, secret := range s.given {
		if strings.Contains(text, secret) && accept(secret) {
			return true
		}
	}
	for i := 0; i+minEmbedded <= len(text); i++ {
		for _, n := range s.lengths[text[i:i+minEmbedded]] {
			if i+n <= len(text) && s.whole[text[i:i+n]] && accept(text[i:i+n]) {
				return true
			}
		}
	}
	return false
}

func (s *secretSet) inText(text string) bool {
	return s.find(text, func(string) bool { return true })
}

// acrossJSON reports whether a JSON document holds a secret that no single key
// or value of it would show, such as a whole credentials file.
func (s *secretSet) acrossJSON(text string) bool {
	return s.find(text, func(secret string) bool { return strings.ContainsAny(secret, `"{}[],`) })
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

// maskAddress hides instance keys that hold a given secret. The engines allow
// no marked value there, and the rest of an address is the repository's own text.
func (s *secretSet) maskAddress(address string) string {
	if len(s.given) == 0 {
		return address
	}
	return instanceKey.ReplaceAllStringFunc(address, func(index string) string {
		key, err := strconv.Unquote(index[1 : len(index)-1])
		if err != nil {
			key = index
		}
		if slices.ContainsFunc(s.given, func(secret string) bool { return strings.Contains(key, secret) }) {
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
	secrets := gatherSecrets(&doc, nil)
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
	return slices.DeleteFunc(slices.Sorted(maps.Keys(secrets.whole)), func(text string) bool { return len(text) < minEmbedded })
}
