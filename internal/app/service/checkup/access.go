// Package checkup holds the checks that stepform doctor runs on a deployment's
// use of AWS and its repositories. Each tries the real thing, and no finding holds a secret's value.
package checkup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
)

const (
	// patience ends the checks before the function that runs them is ended.
	patience = 20 * time.Second
	parallel = 16
)

// Access checks every secret and role with this process's credentials.
func Access(ctx context.Context, config *deployment.Config) []api.Check {
	return append(Secrets(ctx, config.Secrets()), Roles(ctx, config)...)
}

// Secrets checks that each secret can be read.
func Secrets(ctx context.Context, secrets []deployment.Secret) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	resolver := awsutil.NewSecrets()
	return bounded.Map(parallel, secrets, func(name deployment.Secret) api.Check {
		_, err := resolver.Resolve(ctx, name)
		return outcome("secret "+string(name), "it has a value", err)
	})
}

// Roles checks that every role can be assumed, and that no plan role can assume an apply role.
func Roles(ctx context.Context, config *deployment.Config) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// These sessions carry no policy, which would hide what the role itself allows.
	minter, arns, applyRoles := awsutil.NewMinter(awsutil.OwnResources{}), config.RoleARNs(), config.ApplyRoles()
	checks := make([]api.Check, len(arns))
	sessions := make([]job.Credentials, len(arns))
	_ = bounded.Each(ctx, parallel, arns, func(ctx context.Context, i int, arn string) error {
		session := awsutil.Session{Role: arn, Run: "doctor", Repository: "doctor", Stack: "doctor", Kind: job.Plan}
		if slices.Contains(applyRoles, arn) {
			session.Kind = job.Apply
		}
		var err error
		sessions[i], err = minter.Mint(ctx, session)
		checks[i] = outcome("role "+arn, "it can be assumed", err)
		return nil
	})
	for i, role := range arns {
		if sessions[i].AccessKeyID != "" && !slices.Contains(applyRoles, role) {
			checks = append(checks, reach(ctx, minter, role, sessions[i], applyRoles))
		}
	}
	return checks
}

func reach(ctx context.Context, minter *awsutil.Minter, planRole string, session job.Credentials, applyRoles []string) api.Check {
	var (
		mu      sync.Mutex
		reached []string
		untried error
	)
	_ = bounded.Each(ctx, parallel, applyRoles, func(ctx context.Context, _ int, role string) error {
		can, err := minter.CanAssume(ctx, session, role)
		mu.Lock()
		defer mu.Unlock()
		if can {
			reached = append(reached, role)
		} else if err != nil {
			untried = fmt.Errorf("could not try %s: %w", role, err)
		}
		return nil
	})
	check := api.Check{Name: "reach of " + planRole, Status: api.CheckOK, Detail: "it cannot assume an apply role"}
	if len(reached) > 0 {
		slices.Sort(reached)
		check.Status = api.CheckFailed
		check.Detail = "it can assume " + strings.Join(reached, ", ") + ", and unreviewed code runs with it: let apply roles trust the broker alone"
	} else if untried != nil {
		check.Status, check.Detail = api.CheckWarning, untried.Error()
	}
	return check
}

func outcome(name, fine string, err error) api.Check {
	if err != nil {
		return api.Check{Name: name, Status: api.CheckFailed, Detail: err.Error()}
	}
	return api.Check{Name: name, Status: api.CheckOK, Detail: fine}
}
