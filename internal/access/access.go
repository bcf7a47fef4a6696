// Package access says who may do what, by deployment.yaml alone. It does no I/O.
package access

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
)

// LocalMark is in the name of every local repository, and of no other.
const LocalMark = "~"

// NoRule is why a stack without a rule is held.
const NoRule = "no rule in deployment.yaml matches this stack: ask the operator to add one"

// localRule is the rule of every stack in a local run.
var localRule = deployment.Rule{Approval: deployment.Approval{Count: 1, Timeout: deployment.DefaultApprovalTimeout}}

// Authorizer answers for one deployment.
type Authorizer struct {
	// Config is nil where there is no deployment, and only local runs exist.
	Config *deployment.Config
	// Embedded is true where jobs are children of the control plane, on its machine.
	Embedded bool
}

// Role returns what the actor may do with a stack. An empty repository or
// stack stands for whichever gives the highest role.
func (a *Authorizer) Role(actor Actor, repository, stackName string) deployment.Role {
	switch {
	case !actor.Local && strings.Contains(repository, LocalMark):
		return deployment.NoRole
	case actor.Admin:
		return deployment.Admin
	case a.Config == nil:
		return deployment.NoRole
	}
	return a.Config.RoleOf(actor.Name, actor.Teams, repository, stackName)
}

// Sees reports whether the actor may read a stack's plans and logs or, without a name, those of any.
func (a *Authorizer) Sees(actor Actor, repository, stackName string) bool {
	return a.Role(actor, repository, stackName).Includes(deployment.Viewer)
}

// Require refuses an actor who lacks the role.
func (a *Authorizer) Require(actor Actor, role deployment.Role, repository, stackName string) error {
	if a.Role(actor, repository, stackName).Includes(role) {
		return nil
	}
	return Refuse(Forbidden, "%s does not have the %s role for %s", actor.Name, role, cmp.Or(stackName, repository))
}

// MayPlan reports whether whoever started a run may plan a stack. A pull request's
// preview leaves none out, or whoever retried it could make its check pass.
func (a *Authorizer) MayPlan(r run.Run, stackName string) bool {
	return r.Teams == nil || r.Origin.Pull != nil || a.Role(Actor{Name: r.Actor, Teams: r.Teams}, r.Request.Repository, stackName).Includes(deployment.Planner)
}

// Deploys reports whether the repository is in deployment.yaml.
func (a *Authorizer) Deploys(repository string) bool {
	if a.Config == nil {
		return false
	}
	_, ok := a.Config.Repository(repository)
	return ok
}

// RequireStacks refuses a repository that is there only for its modules.
func (a *Authorizer) RequireStacks(name string) error {
	if a.Config != nil {
		if repository, _ := a.Config.Repository(name); repository.RegistryOnly {
			return Refuse(Invalid, "%s has modules and no stacks: it has registry_only in deployment.yaml", name)
		}
	}
	return nil
}

// Repositories names those of deployment.yaml that the actor sees.
func (a *Authorizer) Repositories(actor Actor) (names []string) {
	if a.Config == nil {
		return nil
	}
	for _, repository := range a.Config.Repositories {
		if a.Sees(actor, repository.Name, "") {
			names = append(names, repository.Name)
		}
	}
	return names
}

// RuleFor returns the operator's rule for a stack. A local repository needs none.
func (a *Authorizer) RuleFor(repository, stackName string) (deployment.Rule, bool) {
	switch {
	case strings.Contains(repository, LocalMark):
		return localRule, true
	case a.Config == nil:
		return deployment.Rule{}, false
	}
	return a.Config.RuleFor(repository, stackName)
}

// Previews reports whether the deployment plans a repository's unmerged code.
func (a *Authorizer) Previews(repository deployment.Repository) bool {
	if repository.Previews != nil {
		return *repository.Previews
	}
	return !a.Embedded
}

// RequirePreviews refuses unmerged code of a repository in deployment.yaml that has no previews.
func (a *Authorizer) RequirePreviews(name string) error {
	if !a.Deploys(name) {
		return nil
	}
	if repository, _ := a.Config.Repository(name); !a.Previews(repository) {
		return Refuse(Forbidden, "this deployment does not plan unmerged code of %s: its operator can set previews: true", name)
	}
	return nil
}

// Reason says what kind of refusal an operation met.
type Reason int

// The reasons for a refusal.
const (
	Invalid Reason = iota
	Forbidden
	NotFound
	Conflict
)

// Refusal is an error that the caller can put right, and may be shown.
type Refusal struct {
	Reason  Reason
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a Refusal.
func Refuse(reason Reason, format string, args ...any) error {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// IsRefusal reports whether err is a Refusal.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}
