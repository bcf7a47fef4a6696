package runner

import (
	"strings"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/mask"
)

// InheritedVariables returns, by variable, the TF_VAR_ that a runner with Inherit takes from environ.
func InheritedVariables(environ []string, hasRoles bool) map[string]string {
	r := &runner{secrets: new(mask.Set)}
	r.Inherit, r.Environ, r.Work = true, environ, &job.Work{Role: hasRoles}
	// The job itself reports an environment that it cannot use.
	env, _ := r.inherited()
	variables := map[string]string{}
	for name, value := range env {
		if variable, ok := strings.CutPrefix(name, varPrefix); ok {
			variables[variable] = value
		}
	}
	return variables
}
