package api

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
)

func routes() []route {
	const get, post = http.MethodGet, http.MethodPost
	return []route{
		newRoute(get, "/whoami", "Say who the caller is", nil, (*call).whoami),
		newRoute(get, "/doctor", "Check the deployment", nil, (*call).doctor),
		newRoute(get, "/repositories", "List the deployment's repositories", nil, (*call).repositories),
		newRoute(get, "/stacks", "List a repository's stacks, applied or not", []string{"repository", "only"}, listStacks),
		newRoute(get, "/audit", "Search the audit trail, newest first (admins)", []string{"q", "commit", "since", "until", "before", "limit"}, (*call).audit),

		newRoute(post, "/runs", "Start a run", nil, (*call).start),
		newRoute(get, "/runs", "List runs, newest first", []string{"repository", "open", "kind", "status", "before", "limit"}, (*call).runs),
		newRoute(get, "/runs/{run}", "Show a run", nil, (*call).show),
		newRoute(post, "/runs/{run}/approve", "Approve the given plans, or all that wait", nil, (*call).approve),
		newRoute(post, "/runs/{run}/reject", "Reject the given plans, or all that wait", nil, (*call).reject),
		newRoute(post, "/runs/{run}/waive", "Waive the policy denials of the given plans, or of all that are denied", nil, (*call).waive),
		newRoute(post, "/runs/{run}/cancel", "Stop a run, or some of its stacks", nil, (*call).cancel),
		newRoute(post, "/runs/{run}/retry", "Plan a run's unapplied stacks afresh, in a new run", nil, (*call).retry),
		newRoute(post, "/runs/{run}/resume", "Carry on a run that a fault has left", nil, (*call).resume),
		newRoute(get, "/runs/{run}/plan", "Read a stack's plan, with sensitive values masked", []string{"stack", "digest"}, wholePlan),
		newRoute(get, "/runs/{run}/diff", "Read or search a stack's plan a page at a time, with long texts compared by line", []string{"stack", "digest", "q", "action", "page"}, planPage),
		newRoute(get, "/runs/{run}/log", "Read a page of a stack's log, or of the checkout's", []string{"stack", "cursor"}, (*call).log),
		newRoute(get, "/runs/{run}/errored-state", "Read the state that an apply could not write (admins)", []string{"stack"}, (*call).erroredState),

		newRoute(get, "/signals", "List a repository's raised signals", []string{"repository"}, (*call).signals),
		newRoute(post, "/signals", "Raise a signal that stacks wait for, or lower it", nil, (*call).signal),

		newRoute(get, "/freezes", "List the freezes", nil, listFreezes),
		newRoute(post, "/freeze", "Hold the matching applies that have not begun", nil, freeze),
		newRoute(get, "/freezes/lift", "List the approved plans that lifting a freeze would release", []string{"repository", "pattern", "by"}, showLift),
		newRoute(post, "/unfreeze", "Lift the freeze with that pattern", nil, unfreeze),

		newRoute(get, "/state", "Read a kept state (admins)", []string{"repository", "stack", "version"}, (*call).pull),
		newRoute(get, "/state/history", "List a kept state's versions and its lock (admins)", []string{"repository", "stack"}, (*call).history),
		newRoute(post, "/state/list", "List the instances in a kept state (admins)", nil, listState),
		newRoute(post, "/state/show", "Show an instance in a kept state, with sensitive values masked (admins)", nil, showState),
		newRoute(post, "/state/mv", "Give something in a kept state another address (admins)", nil, readdressState),
		newRoute(post, "/state/rm", "Forget instances of a kept state, and leave them as they are (admins)", nil, removeFromState),
		newRoute(post, "/state/purge", "Delete the content of a kept state's earlier versions (admins)", nil, purgeState),
		newRoute(post, "/state/upload", "Get a link to PUT a state file at (admins)", nil, (*call).upload),
		newRoute(post, "/state/push", "Make an upload the current state (admins)", nil, (*call).push),
		newRoute(post, "/state/unlock", "Remove the lock of an apply that has ended (admins)", nil, (*call).unlock),
		newRoute(post, "/state/move", "Give one stack's state to another (admins of both)", nil, (*call).moveState),
		newRoute(post, "/state/dismiss", "Say that the other state which blocked a stack is not its own (admins)", nil, (*call).dismissState),

		newRoute(get, "/tokens", "List the caller's API tokens, or everyone's (admins)", []string{"all"}, (*call).tokens),
		newRoute(post, "/tokens", "Make an API token of the caller's own", nil, withKeyring(Keyring.NewToken)),
		newRoute(post, "/tokens/revoke", "End one of the caller's tokens, or anyone's (admins)", nil, withKeyring(Keyring.RevokeToken)),
		newRoute(post, "/console-link", "Get a link that signs a browser in as the caller, once", nil, withKeyring(consoleLink)),
		newRoute(post, "/sign-out", "End all of the caller's sessions, tokens and mailed links, or anyone's (admins)", nil, withKeyring(Keyring.SignOut)),
		newRoute(get, "/suspensions", "List the people who are suspended (admins)", nil, listSuspensions),
		newRoute(post, "/suspend", "End all that a person holds, and keep them out (admins)", nil, changeSuspension(control.Suspensions.Suspend)),
		newRoute(post, "/reinstate", "Let a suspended person sign in again (admins)", nil, changeSuspension(control.Suspensions.Reinstate)),

		newRoute(get, "/drift", "List each stack's drift and its last check", []string{"repository"}, (*call).drift),
		newRoute(post, "/drift", "Start a drift check", nil, (*call).checkDrift),

		newRoute(get, "/modules", "List the modules that the caller may read", nil, (*call).modules),
		newRoute(get, "/modules/show", "Show a module's versions, and describe one", []string{"module", "module_version"}, (*call).module),
		newRoute(post, "/modules/upload", "Get a link to PUT a module's archive at", nil, (*call).uploadModule),
		newRoute(post, "/modules/publish", "Make an upload a version, which never changes", nil, (*call).publishModule),

		newRoute(post, "/uploads", "Get a link to PUT a working tree at, for a preview", nil, (*call).uploadTree),
	}
}

func (c *call) whoami(context.Context, none) (Identity, error) {
	return Identity{Name: c.actor.Name, Teams: lo.CoalesceSliceOrEmpty(c.actor.Teams), Admin: c.actor.Admin}, nil
}

func (c *call) doctor(ctx context.Context, _ none) (Checks, error) {
	if !c.Access.Role(c.actor, "", "").Includes(deployment.Approver) {
		return Checks{}, access.Refuse(access.Forbidden, "the checks name roles and secrets, so they need the approver role")
	}
	out := Checks{Checks: []Check{}}
	if c.Checks != nil {
		out.Checks = lo.CoalesceSliceOrEmpty(checksFor(c.Access, c.actor, c.Checks(ctx)))
	}
	if config := c.Access.Config; config != nil {
		if untied := config.Untied(); len(untied) > 0 {
			out.Checks = append(out.Checks, Check{Name: "self-approval", Status: CheckWarning,
				Detail: "these could approve their own changes, if they commit under another address, because people does not give their account on the forge: " + strings.Join(untied, ", ")})
		}
	}
	return out, nil
}

// checksFor gives someone who cannot see every stack one verdict for all roles and secrets, whose names tell of the rules.
func checksFor(rules *access.Authorizer, actor access.Actor, all []Check) (shown []Check) {
	if rules.SeesAll(actor) && len(rules.Repositories(actor)) == len(lo.FromPtr(rules.Config).Repositories) {
		return all
	}
	rest := Check{Name: "roles and secrets", Detail: "their names are for those with a role on every stack"}
	worse := []string{"", CheckOK, CheckWarning, CheckFailed}
	for _, check := range all {
		switch kind, name, _ := strings.Cut(check.Name, " "); {
		case kind == "role", kind == "reach", kind == "secret":
			rest.Status = worse[max(slices.Index(worse, rest.Status), slices.Index(worse, check.Status))]
		case kind != "repository" || rules.Sees(actor, name, ""):
			shown = append(shown, check)
		}
	}
	if rest.Status == "" {
		return shown
	}
	return append(shown, rest)
}

func (c *call) repositories(context.Context, none) (Repositories, error) {
	seen := lo.FilterMap(lo.FromPtr(c.Access.Config).Repositories, func(r deployment.Repository, _ int) (Repository, bool) {
		return Repository{Name: r.Name, URL: r.URL, Branch: r.Branch}, c.Access.Sees(c.actor, r.Name, "")
	})
	return Repositories{Repositories: seen}, nil
}
