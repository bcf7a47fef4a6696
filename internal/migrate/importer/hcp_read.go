package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	tfe "github.com/hashicorp/go-tfe"

	"github.com/stepform/stepform/internal/bounded"
)

// together is how many workspaces or sets are read at once. The library keeps to the rate limit.
const together = 4

// workspace is one of the organization's, and its place in the repository.
type workspace struct {
	*tfe.Workspace
	// dir is empty for a workspace that is not this repository's, and elsewhere then says why.
	dir, elsewhere string
	// shared is true when the directory has other workspaces.
	shared bool
	// allTags is true once TagNames also has the tags with values.
	allTags bool

	own      []variable
	sets     []*tfe.VariableSet
	upstream []string
	// extras lists what is attached to the workspace and cannot be carried.
	extras []string
}

// variableSet is a set with its variables.
type variableSet struct {
	*tfe.VariableSet
	variables []variable
}

func (c *HCPClient) workspaces(ctx context.Context) ([]*workspace, error) {
	listed, err := pages(func(o tfe.ListOptions) (*tfe.WorkspaceList, error) {
		return c.api.Workspaces.List(ctx, c.organization, &tfe.WorkspaceListOptions{ListOptions: o})
	})
	var all []*workspace
	for _, w := range listed {
		all = append(all, &workspace{Workspace: w})
	}
	slices.SortFunc(all, func(a, b *workspace) int { return cmp.Compare(a.Name, b.Name) })
	// One made while the pages were read shifts another onto two of them.
	return slices.CompactFunc(all, func(a, b *workspace) bool { return a.ID == b.ID }), c.explain("the organization "+c.organization, err)
}

func orEmpty[T any](list *T) *T { return cmp.Or(list, new(T)) }

// optional is for what an organization's plan may lack, or a token may not see.
func optional(err error) error {
	if errors.Is(err, tfe.ErrResourceNotFound) {
		return nil
	}
	return err
}

// details reads what belongs to each workspace, and returns the sets that apply to any, by id.
func (c *HCPClient) details(ctx context.Context, chosen []*workspace) (map[string]*variableSet, error) {
	listed, unlisted := pages(func(o tfe.ListOptions) (*tfe.VariableSetList, error) {
		return c.api.VariableSets.List(ctx, c.organization, &tfe.VariableSetListOptions{ListOptions: o})
	})
	if optional(unlisted) != nil {
		return nil, c.explain("the variable sets", unlisted)
	}
	err := bounded.Each(ctx, together, chosen, func(ctx context.Context, _ int, w *workspace) (err error) {
		// A token sees some sets only through the workspace, and others only through the organization.
		w.sets, err = pages(func(o tfe.ListOptions) (*tfe.VariableSetList, error) {
			return c.api.VariableSets.ListForWorkspace(ctx, w.ID, &tfe.VariableSetListOptions{ListOptions: o})
		})
		if optional(err) != nil || err != nil && unlisted != nil {
			return c.explain("the variable sets of "+w.Name, err)
		}
		for _, set := range listed {
			if toWorkspace, toProject := w.attached(set); set.Global || toWorkspace || toProject {
				w.sets = append(slices.DeleteFunc(w.sets, func(s *tfe.VariableSet) bool { return s.ID == set.ID }), set)
			}
		}
		if err := c.own(ctx, w); err != nil {
			return err
		}
		return c.explain("the settings of "+w.Name, c.attachments(ctx, w))
	})
	if err != nil {
		return nil, err
	}
	sets := map[string]*variableSet{}
	var unread []*variableSet
	for _, w := range chosen {
		for _, set := range w.sets {
			if sets[set.ID] == nil {
				sets[set.ID] = &variableSet{VariableSet: set}
				unread = append(unread, sets[set.ID])
			}
		}
	}
	return sets, bounded.Each(ctx, together, unread, c.setVariables)
}

func (c *HCPClient) setVariables(ctx context.Context, _ int, set *variableSet) error {
	variables, err := pages(func(o tfe.ListOptions) (*tfe.VariableSetVariableList, error) {
		return c.api.VariableSetVariables.List(ctx, set.ID, &tfe.VariableSetVariableListOptions{ListOptions: o})
	})
	for _, v := range variables {
		set.variables = append(set.variables, variable{v.Key, v.Value, v.Description, v.Category, v.HCL, v.Sensitive, set.VariableSet})
	}
	return c.explain("the variable set "+set.Name, err)
}

func (c *HCPClient) own(ctx context.Context, w *workspace) error {
	variables, err := pages(func(o tfe.ListOptions) (*tfe.VariableList, error) {
		return c.api.Variables.List(ctx, w.ID, &tfe.VariableListOptions{ListOptions: o})
	})
	if err != nil {
		return c.explain("the variables of "+w.Name, err)
	}
	for _, v := range variables {
		w.own = append(w.own, variable{v.Key, v.Value, v.Description, v.Category, v.HCL, v.Sensitive, nil})
	}
	triggers, err := pages(func(o tfe.ListOptions) (*tfe.RunTriggerList, error) {
		return c.api.RunTriggers.List(ctx, w.ID, &tfe.RunTriggerListOptions{ListOptions: o, RunTriggerType: tfe.RunTriggerInbound})
	})
	if err != nil && optional(err) == nil {
		w.extras = append(w.extras, "the token may not read its run triggers: give the stack a depends_on for each")
	}
	for _, trigger := range triggers {
		w.upstream = append(w.upstream, trigger.SourceableName)
	}
	slices.Sort(w.upstream)
	return c.explain("the run triggers of "+w.Name, optional(err))
}

// attachments only asks whether there are any, so a first page is enough.
func (c *HCPClient) attachments(ctx context.Context, w *workspace) error {
	found := func(n int, err error, what string) error {
		if n > 0 {
			w.extras = append(w.extras, what)
		}
		return optional(err)
	}
	notices, err := c.api.NotificationConfigurations.List(ctx, w.ID, nil)
	if err := found(len(orEmpty(notices).Items), err, "notifications: set up email or Slack in deployment.yaml"); err != nil {
		return err
	}
	tasks, err := c.api.WorkspaceRunTasks.List(ctx, w.ID, nil)
	if err := found(len(orEmpty(tasks).Items), err, "run tasks: call each service from a script in a flow"); err != nil {
		return err
	}
	access, err := c.api.TeamAccess.List(ctx, &tfe.TeamAccessListOptions{WorkspaceID: w.ID})
	return found(len(orEmpty(access).Items), err, "team access: give teams their roles under access in deployment.yaml, and name the approving team in the rule")
}

// policySets returns a note for each.
func (c *HCPClient) policySets(ctx context.Context) (notes []string, err error) {
	sets, err := pages(func(o tfe.ListOptions) (*tfe.PolicySetList, error) {
		return c.api.PolicySets.List(ctx, c.organization, &tfe.PolicySetListOptions{ListOptions: o})
	})
	for _, set := range sets {
		how := "write it in Rego"
		if set.Kind == tfe.OPA {
			how = "have its Rego read the plan as input, not input.plan"
		}
		notes = append(notes, fmt.Sprintf("the policy set %s is not checked: %s, and add it to the mandatory policies in deployment.yaml", set.Name, how))
	}
	return notes, c.explain("the policy sets", optional(err))
}
