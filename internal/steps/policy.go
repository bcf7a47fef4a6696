package steps

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Judge is what a pipeline needs to check policies. With the zero value, any policy blocks.
type Judge struct {
	Evaluate policy.Evaluator
	// Mandatory returns the operator's set, which deployment.yaml lists as dirs.
	Mandatory func(dirs []string) policy.Set
}

// checkPolicy says what the policies make of the stack's new plan. It gives nil
// when there are none. Only Review may evaluate: with reviewed false, any policy blocks.
func (p *Steps) checkPolicy(ctx context.Context, r run.Run, s run.Stack, reviewed bool) (*run.Policy, error) {
	governed := !r.Local() && p.Access.Config != nil
	mandatory := governed && len(p.Access.Config.Mandatory) > 0
	if r.Policies == "" && !mandatory {
		return nil, nil
	} else if !reviewed || p.Judge.Evaluate == nil {
		return &run.Policy{Error: "the review did not finish, so the policies were not checked: it may have run out of memory"}, nil
	}
	c, err := p.PolicyCase(ctx, r, s)
	if mandatory {
		c.Sets = append(c.Sets, p.Judge.Mandatory(p.Access.Config.Mandatory))
	}
	if err == nil && r.Policies != "" {
		var own policy.Set
		own, err = store.ReadJSON[policy.Set](ctx, p.DB.Objects, r.CurrentCheckout().Key(job.ObjectPolicies))
		own.Mandatory = false
		c.Sets = append(c.Sets, own)
	}
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, records.ErrUnreadable) {
		return &run.Policy{Error: "the plan or its policies can no longer be read: plan again"}, nil
	} else if err != nil {
		return nil, fmt.Errorf("preparing the policy check of %s: %w", s.Name(), err)
	}
	result := run.PolicyOf(policy.Judge(ctx, p.Judge.Evaluate, c, run.MaxFindings))
	if !s.Plan.Facts.Changes {
		demote(result)
	}
	if rule, ok := p.Access.RuleFor(r.Request.Repository, s.Name()); ok && governed && result.Denials > 0 {
		result.Waivers = p.Access.Config.WaiversFor(rule)
	}
	// An interrupted check is no verdict, and is made again.
	return result, ctx.Err()
}

// demote is for a plan that changes nothing, where a denial has nothing to block.
func demote(result *run.Policy) {
	result.Denials, result.Warnings = 0, result.Warnings+result.Denials
	for i, f := range result.Findings {
		if f.Level == policy.Deny {
			result.Findings[i].Level = policy.Warn
		}
	}
}

// PolicyCase returns a stack's plan as policies see it, with no sets yet. The stack must have a plan.
func (p *Steps) PolicyCase(ctx context.Context, r run.Run, s run.Stack) (c policy.Case, err error) {
	if c.Plan, err = p.DB.PlanJSON(ctx, s); err != nil {
		return c, err
	}
	if c.Secrets, err = store.ReadJSON[[]string](ctx, p.DB.Objects, s.PlanKey(job.ObjectUnmarked)); err != nil && !errors.Is(err, store.ErrNotFound) {
		return c, err
	}
	if c.Facts = policyFacts(p.Access, r, s); !r.Local() && p.Access.Config != nil {
		c.Timeout = p.Access.Config.PolicyTimeout
	}
	return c, nil
}

func policyFacts(people *access.Authorizer, r run.Run, s run.Stack) policy.Facts {
	spec := s.Source.Spec
	facts := policy.Facts{
		Run: policy.Run{
			ID: r.ID, Kind: string(r.Request.Kind), Repository: r.Request.Repository, Commit: r.Commit,
			Local: r.Local(), Actor: policyPerson(people, r.Actor),
		},
		Stack: policy.Stack{Name: spec.Name, Path: spec.Dir, Workspace: spec.Workspace, Destroy: s.Destroy},
	}
	authors := append(run.Authors(s.Changes), r.Askers()...)
	for _, change := range s.Changes {
		if change.Number != "" {
			facts.Run.Pulls = append(facts.Run.Pulls, change.Number)
		}
	}
	if pull := r.Origin.Pull; pull != nil {
		facts.Run.Pulls, authors = []string{pull.Number}, []string{pull.Author}
	} else if r.Local() || r.Request.Kind == run.Preview {
		authors = []string{r.Actor}
	}
	for _, account := range authors {
		person := policyPerson(people, account)
		if account != "" && !slices.ContainsFunc(facts.Authors, func(other policy.Person) bool { return other.Name == person.Name }) {
			facts.Authors = append(facts.Authors, person)
		}
	}
	return facts
}

func policyPerson(people *access.Authorizer, account string) policy.Person {
	person := people.Person(account)
	return policy.Person{Name: person.Email, Teams: person.Teams}
}
