package adopt

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/stepform/stepform/internal/config/yamlfile"
)

// DefaultStack is where a rule without a stack sends what it matches.
const DefaultStack = "services/{service}/{environment}"

// Rules is a checked rules file.
type Rules struct {
	Version int `yaml:"version"`
	// Stack stands in for that of each rule that has none.
	Stack string `yaml:"stack"`
	// Values limits a placeholder to the given values, each with its other spellings.
	Values map[string]map[string][]string `yaml:"values"`
	Rules  []Rule                         `yaml:"rules"`
	// Backend is a backend's type. BackendConfig may use {stack} and the placeholders of the stack's path.
	Backend       string            `yaml:"backend"`
	BackendConfig map[string]string `yaml:"backend_config"`
}

// Rule places the resources for which all of its patterns hold.
type Rule struct {
	Type  string            `yaml:"type"`
	Name  string            `yaml:"name"`
	Tags  map[string]string `yaml:"tags"`
	Stack string            `yaml:"stack"`
	// Skip leaves the resources unmanaged, whatever else matches them.
	Skip bool `yaml:"skip"`
	// Follow puts a resource that no ordinary rule matches with those that it refers to.
	Follow bool `yaml:"follow"`
	// Fallback is for what nothing else has placed.
	Fallback bool `yaml:"fallback"`

	typ, name *regexp.Regexp
	tags      map[string]*regexp.Regexp
}

// LoadRules reads and checks a rules file. A fault in it is given with its line.
func LoadRules(name string) (*Rules, error) {
	text, err := readText(name, MaxRulesSize)
	if err != nil {
		return nil, fmt.Errorf("reading the rules: %w", err)
	}
	r := new(Rules)
	f, err := yamlfile.Decode(name, text, r)
	switch {
	case err != nil:
		return nil, err
	case r.Version > 1 || r.Version < 0:
		return nil, f.In("version").Errorf("version must be 1")
	case len(r.Rules) == 0:
		return nil, f.In("rules").Errorf(`there are no rules: add one, such as tags: {Service: "{service}", Environment: "{environment}"}`)
	case r.Backend == "" && len(r.BackendConfig) > 0:
		return nil, f.In("backend_config").Errorf("backend_config needs backend, such as backend: s3")
	}
	for _, key := range slices.Sorted(maps.Keys(r.BackendConfig)) {
		if !hclsyntax.ValidIdentifier(key) {
			return nil, f.In("backend_config", key).Errorf("%q is not the name of a backend's setting", key)
		}
	}
	for i := range r.Rules {
		if err := r.compile(&r.Rules[i]); err != nil {
			return nil, f.In("rules", i).Errorf("%v", err)
		}
	}
	return r, nil
}

func (r *Rules) compile(rule *Rule) (err error) {
	captured := map[string]bool{}
	compile := func(text string) *regexp.Regexp {
		pattern, failure := r.pattern(text)
		if err = cmp.Or(err, failure); failure == nil {
			for _, name := range pattern.SubexpNames() {
				captured[name] = true
			}
		}
		return pattern
	}
	rule.typ, rule.name, rule.tags = compile(cmp.Or(rule.Type, "*")), compile(cmp.Or(rule.Name, "*")), map[string]*regexp.Regexp{}
	for key, text := range rule.Tags {
		rule.tags[key] = compile(text)
	}
	switch {
	case err != nil:
		return err
	case rule.Skip && (rule.Follow || rule.Fallback) || rule.Follow && rule.Fallback:
		return fmt.Errorf("a rule takes only one of skip, follow and fallback")
	case (rule.Skip || rule.Follow) && rule.Stack != "":
		return fmt.Errorf("a rule with skip or follow takes no stack")
	case rule.Type == "" && rule.Name == "" && len(rule.Tags) == 0 && !rule.Follow && !rule.Fallback:
		return fmt.Errorf("this rule would match everything: give it type, name or tags, or fallback: true")
	case rule.Skip || rule.Follow:
		return nil
	}
	rule.Stack = path.Clean(strings.ReplaceAll(strings.TrimSpace(cmp.Or(rule.Stack, r.Stack, DefaultStack)), `\`, "/"))
	example, missing := fill(rule.Stack, func(name string) string { return map[bool]string{true: "x"}[captured[name]] })
	if missing != "" {
		return fmt.Errorf("the stack %s needs %s, which none of the rule's patterns has: add it to one, or give the rule a stack", rule.Stack, missing)
	}
	if !filepath.IsLocal(example) || !stackPath.MatchString(example) {
		return fmt.Errorf("the stack %q is not a directory inside the repository, in letters, digits and ._-/", rule.Stack)
	}
	return nil
}

var (
	stackPath    = regexp.MustCompile(`^[\pL\pN_][\pL\pN_./-]*$`)
	patternPiece = regexp.MustCompile(`\{\w+\}|(?s:.)`)
	notInStack   = regexp.MustCompile(`[^\pL\pN_]+`)
)

// pattern compiles text with *, ?, {placeholder} and | between alternatives. Case does not matter.
func (r *Rules) pattern(text string) (*regexp.Regexp, error) {
	expression := patternPiece.ReplaceAllStringFunc(strings.TrimSpace(text), func(piece string) string {
		if special, ok := map[string]string{"*": ".*", "?": ".", "|": "|"}[piece]; ok {
			return special
		}
		if !placeholder.MatchString(piece) {
			return regexp.QuoteMeta(piece)
		}
		name := piece[1 : len(piece)-1]
		var spellings []string
		for value, others := range r.Values[name] {
			for _, spelling := range append([]string{value}, others...) {
				spellings = append(spellings, regexp.QuoteMeta(spelling))
			}
		}
		// The longest first, so that prod-eu is not taken for prod.
		slices.SortFunc(spellings, func(a, b string) int { return byNumber(b, a) })
		return "(?P<" + name + ">" + cmp.Or(strings.Join(spellings, "|"), ".+?") + ")"
	})
	pattern, err := regexp.Compile("(?is)^(?:" + expression + ")$")
	if err != nil {
		return nil, fmt.Errorf("%q is not a pattern: %w", text, err)
	}
	return pattern, nil
}

// subject is what rules see of an instance.
type subject struct {
	typ   string
	names []string
	tags  map[string]string
}

// tag prefers the key as written, and otherwise ignores case, as people did in the console.
func (s subject) tag(key string) (string, bool) {
	if value, ok := s.tags[key]; ok {
		return value, true
	}
	for _, other := range slices.Sorted(maps.Keys(s.tags)) {
		if strings.EqualFold(other, key) {
			return s.tags[other], true
		}
	}
	return "", false
}

// match returns the placeholders' values, or nil if the rule does not hold.
func (r *Rules) match(rule *Rule, s subject) map[string]string {
	values := map[string]string{}
	if !r.capture(rule.typ, s.typ, values) {
		return nil
	}
	for key, pattern := range rule.tags {
		if value, ok := s.tag(key); !ok || !r.capture(pattern, strings.TrimSpace(value), values) {
			return nil
		}
	}
	if !slices.ContainsFunc(s.names, func(name string) bool { return r.capture(rule.name, name, values) }) {
		return nil
	}
	if _, missing := fill(rule.Stack, func(name string) string { return values[name] }); missing != "" {
		return nil
	}
	return values
}

// capture adds what a pattern takes from text, in a form that is safe in a path, unless that contradicts values.
func (r *Rules) capture(pattern *regexp.Regexp, text string, values map[string]string) bool {
	groups := pattern.FindStringSubmatch(text)
	if groups == nil {
		return false
	}
	taken := map[string]string{}
	for i, name := range pattern.SubexpNames() {
		if name == "" || groups[i] == "" {
			continue
		}
		value := r.usual(name, groups[i])
		value = strings.Trim(notInStack.ReplaceAllString(strings.ToLower(value), "-"), "-")
		if earlier := cmp.Or(values[name], taken[name]); value == "" || len(value) > 100 || earlier != "" && earlier != value {
			return false
		}
		taken[name] = value
	}
	maps.Copy(values, taken)
	return true
}

// usual turns another spelling of a value into the value.
func (r *Rules) usual(name, spelling string) string {
	for _, value := range slices.Sorted(maps.Keys(r.Values[name])) {
		if slices.ContainsFunc(r.Values[name][value], func(other string) bool { return strings.EqualFold(other, spelling) }) {
			return value
		}
	}
	return spelling
}
