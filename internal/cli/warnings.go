package cli

import (
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// writeWarnings prints the engine's warnings. rest says where to read those that are not in the list.
func writeWarnings(v *screen, warnings plan.Diagnostics, rest string) {
	for _, w := range warnings.ChecksFirst() {
		head := v.Paint(lo.Ternary(w.FailedCheck(), toneBad, toneCaution), "Warning:") + " " + safe(w.Summary)
		if where := w.Where(); where != "" {
			head += ", at " + safe(where)
		}
		if v.Linef("%s", head); strings.TrimSpace(w.Detail) != "" {
			v.Linef("%s", indented(w.Detail))
		}
	}
	if warnings.More > 0 {
		v.Linef("and %s, which %s lists", text.Plural(warnings.More, "more warning"), rest)
	}
}

// allWarnings is the command that lists a stack's warnings.
func (f *follower) allWarnings(s api.Stack) string {
	return "`" + safe(f.suggest("show", f.run.ID, s.Path)) + "`"
}
