package embedded

import (
	"context"
	"fmt"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/policy/opa"
)

// usablePolicies keeps a server from starting only to block every plan.
func usablePolicies(config *deployment.Config) error {
	if len(config.Mandatory) == 0 {
		return nil
	}
	if _, err := opa.Validate(discover.PoliciesIn("", config.Mandatory)); err != nil {
		return fmt.Errorf("reading the mandatory policies: %w", err)
	}
	return nil
}

// PolicyCase returns a stack's stored plan as policies see it.
func (h *Host) PolicyCase(ctx context.Context, runID, stackName string) (policy.Case, error) {
	r, stacks, err := h.wired().control.Open(ctx, access.Actor{Admin: true, Local: true}, runID, []string{stackName})
	if err != nil {
		return policy.Case{}, err
	} else if stacks[0].Plan == nil {
		return policy.Case{}, fmt.Errorf("%s has no plan in run %s", stackName, runID)
	}
	c, err := h.wired().control.Steps.PolicyCase(ctx, r, stacks[0])
	if err != nil {
		return c, fmt.Errorf("reading the plan of %s: %w", stackName, err)
	}
	return c, nil
}
