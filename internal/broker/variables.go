package broker

import (
	"cmp"
	"context"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/variables"
)

// Sources are those from which this broker's jobs get their variables.
func (b *Broker) Sources() variables.Sources {
	return variables.Sources{Secrets: b.Secrets, Inherited: b.Inherited}
}

// look leaves with a checkout what its selection must know of the variables.
// The step that selects can read no secret, and embedded it may run in any process.
func (c describer) look(ctx context.Context, r run.Run) error {
	if r.Request.Kind == run.Publish || r.Request.Kind == run.Unlock {
		return nil
	}
	hashes, known, err := c.variables().ReadSources(ctx, r.Request.Repository, c.Sources())
	if r.Request.Select == run.Changed {
		// An outage must not have a push plan stacks that it did not touch.
		hashes.Secrets = known.Secrets
	}
	if err != nil || hashes.Empty() {
		return err
	}
	_, err = c.DB.UpdateJob(ctx, c.job.ID, func(j *run.Job) error { j.Sources = hashes; return nil })
	return err
}

// keyOutputs makes a runner's hash of outputs fit to be stored. Only a deploy's is of any use.
func (c *call) keyOutputs(ctx context.Context, plain string) (string, error) {
	if plain == "" || c.job.Kind != job.Plan && c.job.Kind != job.Apply {
		return "", nil
	}
	s, err := c.stack(ctx)
	if err != nil {
		return "", err
	}
	key, err := c.DB.HashKey(ctx)
	return key.Outputs(c.DB.RepositoryID(s.Repository), s.StateID, plain), err
}

// markKey is of use for one stack of one run, and says nothing of the key that it comes from.
func (c describer) markKey(ctx context.Context, s run.Stack) (string, error) {
	if s.Kind != run.Deploy {
		return "", nil
	}
	key, err := c.DB.HashKey(ctx)
	return key.Sum("marks", s.String()), err
}

// ruleVariables lets discovery evaluate a stack as its jobs will, without any secret.
func (c describer) ruleVariables(repository string, kind run.Kind) (all []stack.RuleVariables) {
	for _, rule := range c.Access.Config.Rules {
		if cmp.Or(rule.Repository, repository) != repository {
			continue
		}
		values := map[string]string{}
		for name, variable := range rule.Variables {
			setting := variable.For(kind == run.Preview)
			if setting != nil && setting.Secret != "" {
				values[name] = stack.Unknown
			} else if setting != nil {
				values[name] = setting.Value
			}
		}
		all = append(all, stack.RuleVariables{Match: rule.Match, Variables: values, HasRoles: rule.HasRoles()})
	}
	return all
}
