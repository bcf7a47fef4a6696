package runner

import (
	"path"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/plan"
)

// diagnostics reads those of one severity from what the engine said, and hides their secrets.
func (j *claimedJob) diagnostics(said, severity string) plan.Diagnostics {
	list := engine.ReadDiagnostics(j.secrets.String(printable(said)), severity)
	for i, d := range list {
		if d.File != "" {
			list[i].File = path.Join(j.Work.Stack.Dir, d.File)
		}
	}
	return plan.Diagnostics{List: list}
}
