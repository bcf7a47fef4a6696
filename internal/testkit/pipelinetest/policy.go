package pipelinetest

import (
	"bytes"
	"context"

	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/steps"
)

// Enforce gives the deployment one mandatory policy, with that text. It has the
// findings for every plan whose JSON holds the trigger. Call it before the first run.
func (r *Rig) Enforce(trigger, text string, findings ...policy.Finding) {
	r.Access.Config.Mandatory = []string{"policy"}
	r.Steps.Judge = steps.Judge{
		Mandatory: func([]string) policy.Set {
			return policy.Set{Mandatory: true, Files: []policy.File{{Name: "p.rego", Text: text}}}
		},
		Evaluate: func(_ context.Context, c policy.Case) ([]policy.Finding, error) {
			if !bytes.Contains(c.Plan, []byte(trigger)) {
				return nil, nil
			}
			return findings, nil
		},
	}
}
