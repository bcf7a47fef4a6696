package plan

import (
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/stack"
)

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
