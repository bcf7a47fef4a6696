package runner

import (
	"strings"

	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
)

// InheritedVariables returns, by variable, the TF_VAR_ that a runner with Inherit takes
// from environ, and its job.Encryption.
func InheritedVariables(environ []string, hasRoles bool) map[string]string {
	r := &runner{secrets: new(masker)}
	r.Inherit, r.Environ, r.Work = true, environ, &job.Work{Role: hasRoles}
	// The job itself reports an environment that it cannot use.
	env, _ := r.inherited()
	variables := map[string]string{}
	for name, value := range env {
		if variable, ok := strings.CutPrefix(name, varPrefix); ok {
			variables[variable] = value
		} else if name == job.Encryption {
			variables[name] = value
		}
	}
	return variables
}

// outside tells discovery of the variables that the run's jobs will get.
func (c checkoutJob) outside() discover.Outside {
	shell := func(hasRoles bool) map[string]string {
		if !c.Inherit {
			return nil
		}
		values := InheritedVariables(c.Environ, hasRoles)
		for name := range values {
			// What discovery finds is stored and shown.
			if looksSecret(name) {
				values[name] = stack.Unknown
			}
		}
		return values
	}
	return discover.Outside{Rules: c.Source.Rules, Shell: shell(false), ShellWithRoles: shell(true)}
}
