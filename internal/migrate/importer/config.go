package importer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
)

// literalPattern returns the pattern that matches only name.
func literalPattern(name string) string {
	return strings.NewReplacer("[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`, "?", `\?`, "*", "[*]").Replace(name)
}

// slug makes a name of lower-case letters, digits, - and _ from any text.
func slug(text string) string {
	return strings.Trim(regexp.MustCompile(`[^a-z0-9_]+`).ReplaceAllString(strings.ToLower(text), "-"), "-_")
}

// flowName returns a name that a flow may have.
func flowName(text string) string {
	name := slug(text)
	if name == "" || name == repoconfig.PlainFlow || name[0] <= '9' {
		name = "flow-" + name
	}
	return strings.TrimRight(name[:min(len(name), 56)], "-")
}

// looksSecret reports whether a setting's name suggests that its value must stay out of Git.
func looksSecret(name string) bool {
	return regexp.MustCompile(`(?i)(^|[_-])(token|secret|password|passwd|passphrase|credentials|conn_str|(api|access|secret|private|app)_?key)$`).MatchString(name)
}

// refusal returns why stepform.yaml cannot have these settings, or nothing.
// Asking the parser keeps the importers from repeating its rules.
func refusal(config repoconfig.Config) string {
	text, err := yamlfile.Encode(config)
	if err == nil {
		_, err = repoconfig.Parse("", text)
	}
	if err == nil {
		return ""
	}
	return withoutPlace(err)
}

// entryRefusal is refusal for the settings of one entry.
func entryRefusal(entry repoconfig.Entry) string {
	entry.Path, entry.Match, entry.Flow = "", "**", ""
	return refusal(repoconfig.Config{Stacks: []repoconfig.Entry{entry}})
}

// withoutPlace returns the message of an error in a file that the user never sees.
func withoutPlace(err error) string {
	return regexp.MustCompile(`(?m)^[^:\s]*:\d+: `).ReplaceAllString(err.Error(), "")
}

// put sets a key of a map that may still be nil.
func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// Order collects which stacks apply after which, and never has a cycle.
type Order map[string][]string

// Add makes a stack apply after an upstream, and reports false if that would close a cycle.
func (o Order) Add(stack, upstream string) bool {
	if slices.Contains(o[stack], upstream) {
		return true
	}
	seen := map[string]bool{}
	var reaches func(string) bool
	reaches = func(from string) bool {
		visited := seen[from]
		seen[from] = true
		return from == stack || !visited && slices.ContainsFunc(o[from], reaches)
	}
	if reaches(upstream) {
		return false
	}
	o[stack] = append(o[stack], upstream)
	return true
}
