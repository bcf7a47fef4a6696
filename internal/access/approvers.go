package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
)

// Entitled says why the actor may not decide at a stage of the stack's gate.
func (a *Authorizer) Entitled(actor Actor, s run.Stack, stage approval.Stage, approve bool) error {
	if actor.Name == Operator && !actor.Local {
		return Refuse(Forbidden, "the operator's link names nobody, so it cannot decide: sign in as yourself, with `stepform console EMAIL`")
	}
	if _, known := ActorFor(a.Config, actor.Name); actor.Local && !strings.Contains(s.Repository, LocalMark) && !known {
		return Refuse(Forbidden, "%s is not among the people of deployment.yaml, so cannot decide on %s", actor.Name, s.Name())
	}
	if err := stage.Admits(actor.Name, actor.Teams, approve); err != nil {
		return Refuse(Forbidden, "%s: %s", s.Name(), err)
	}
	return a.Require(actor, deployment.Approver, s.Repository, s.Name())
}

// Person returns whoever is behind an account: by their email if the deployment knows them, and else by the account.
func (a *Authorizer) Person(account string) deployment.Person {
	if a.Config != nil {
		if person, ok := a.Config.PersonByAccount(account); ok {
			return person
		}
	}
	return deployment.Person{Email: account}
}

// Authors names those who wrote the stack's changes.
func (a *Authorizer) Authors(s run.Stack) []string {
	names := run.Authors(s.Changes)
	for i, account := range names {
		names[i] = a.Person(account).Email
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ApprovalRule is what the operator asks of the stack's plan.
func (a *Authorizer) ApprovalRule(rule deployment.Rule, r run.Run, s run.Stack) approval.Rule {
	asked := approval.Rule{None: rule.Approval.None, UnlessReviewed: rule.Approval.UnlessReviewed, AskOnDestroy: rule.AskOnDestroy}
	for _, gate := range rule.Approval.Gates() {
		stage := approval.Stage{Teams: gate.Deciders(), Needed: max(gate.Count, 1), Timeout: gate.Timeout, Reminder: gate.Reminder}
		stage.Several = len(rule.Approval.Then) > 0
		if !gate.AllowSelf && !r.Local() {
			stage.Authors = lo.Uniq(slices.Concat(a.Authors(s), r.Askers(), a.Barred(s.Writers)))
		}
		asked.Stages = append(asked.Stages, stage)
	}
	return asked
}

// Eligible lists the deployment's people who may approve the stack's plan now.
func (a *Authorizer) Eligible(s run.Stack) []deployment.Person {
	if s.Gate == nil {
		return nil
	}
	return a.eligible(s, s.Gate.Stage)
}

func (a *Authorizer) eligible(s run.Stack, stage approval.Stage) (people []deployment.Person) {
	for _, p := range a.Config.People {
		entitled := a.Config.IsAdmin(p.Email) || a.Config.RoleOf(p.Email, p.Teams, s.Repository, s.Name()).Includes(deployment.Approver)
		if entitled && stage.Admits(p.Email, p.Teams, true) == nil && !s.Gate.Counted(p.Email, stage) {
			people = append(people, p)
		}
	}
	return people
}

// Unapprovable says why a deployment's plan could only wait until it expired.
func (a *Authorizer) Unapprovable(s run.Stack) string {
	if !a.Deploys(s.Repository) || a.Config.HasGroups() || s.Status != run.AwaitingApproval {
		return ""
	}
	byRole := slices.ContainsFunc(a.Config.Admins, func(admin string) bool { return strings.HasPrefix(admin, "arn:") })
	for _, stage := range append([]approval.Stage{s.Gate.Stage}, s.Gate.Later...) {
		have := len(a.eligible(s, stage))
		if have >= stage.Needed || byRole && len(stage.Teams) == 0 && stage.Needed == 1 && !stage.Several {
			continue
		}
		why := fmt.Sprintf("nobody can approve this plan: its rule needs %d, and has %d eligible", stage.Needed, have)
		if stage.Waiver {
			return s.Policy.Reason() + "\nnobody in " + strings.Join(stage.Teams, " or ") + " may waive this"
		} else if stage.Added || stage.Name != "" {
			why = fmt.Sprintf("nobody can approve this plan: with the flow %s it needs %d%s, and has %d eligible", s.Flow, stage.Needed, stage.OfTeams(), have)
		}
		if authors := lo.Filter(stage.Authors, func(name string, _ int) bool { _, listed := a.Config.Person(name); return listed }); len(authors) > 0 {
			return why + ", since " + strings.Join(authors, " and ") + " wrote the change: add people to deployment.yaml, or set allow_self"
		}
		return why + ": add people to deployment.yaml"
	}
	return ""
}
