package discover

import (
	"context"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

// Outside has the variables that a run's jobs get from outside Git. They choose
// upstreams, states and files just as those of stepform.yaml do.
type Outside struct {
	// Rules are in order. The first that matches a stack wins over stepform.yaml and its inputs.
	Rules []stack.RuleVariables
	// Shell has the TF_VAR_ that a job inherits, which rank below stepform.yaml.
	// ShellWithRoles has those that it inherits under a rule with roles.
	Shell, ShellWithRoles map[string]string
	// WorkingCopy, if it has a Dir, is searched for the catalog's Uncommitted.
	WorkingCopy WorkingCopy
}

// Stacks is the function of that name, with these variables.
func (o Outside) Stacks(ctx context.Context, repo *git.Repo, commit string) (stack.Catalog, error) {
	s, err := o.discover(ctx, newBlobs(repo), commit, nil)
	if err != nil {
		return stack.Catalog{}, err
	}
	return s.catalog, nil
}

// Affected is the function of that name, with these variables.
func (o Outside) Affected(ctx context.Context, repo *git.Repo, base, head string) (*Comparison, error) {
	from, err := repo.MergeBase(ctx, base, head)
	if err != nil {
		return nil, err
	}
	return o.compare(ctx, newBlobs(repo), from, head)
}

// variables returns a stack's TF_VAR_ by variable, and the variables that inputs feed.
func (o Outside) variables(plan settings) (values map[string]string, fed []string) {
	var rule stack.RuleVariables
	if i := slices.IndexFunc(o.Rules, func(r stack.RuleVariables) bool { return stack.Match(r.Match, plan.name) }); i >= 0 {
		rule = o.Rules[i]
	}
	shell := o.Shell
	if rule.HasRoles {
		shell = o.ShellWithRoles
	}
	values = map[string]string{}
	for _, layer := range []map[string]string{shell, plan.variables, rule.Variables} {
		maps.Copy(values, layer)
	}
	for name := range plan.feeds {
		if _, ruled := rule.Variables[name]; !ruled {
			fed = append(fed, name)
		}
	}
	return values, fed
}
