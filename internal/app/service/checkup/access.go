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

	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/aws/roles"
	"github.com/stepform/stepform/internal/aws/secret"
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
	resolver, checks := secret.New(), make([]api.Check, len(secrets))
	each(len(secrets), func(i int) {
		_, err := resolver.Resolve(ctx, secrets[i])
		checks[i] = outcome("secret "+string(secrets[i]), "it has a value", err)
	})
	return checks
}

// Roles checks that every role can be assumed, and that no plan role can assume an apply role.
func Roles(ctx context.Context, config *deployment.Config) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// These sessions carry no policy, which would hide what the role itself allows.
	minter, arns, applyRoles := roles.New(roles.Own{}), config.RoleARNs(), config.ApplyRoles()
	checks := make([]api.Check, len(arns))
	sessions := make([]job.Credentials, len(arns))
	each(len(arns), func(i int) {
		session := roles.Session{Role: arns[i], Run: "doctor", Repository: "doctor", Stack: "doctor", Kind: job.Plan}
		if slices.Contains(applyRoles, arns[i]) {
			session.Kind = job.Apply
		}
		var err error
		sessions[i], err = minter.Mint(ctx, session)
		checks[i] = outcome("role "+arns[i], "it can be assumed", err)
	})
	for i, role := range arns {
		if sessions[i].AccessKeyID != "" && !slices.Contains(applyRoles, role) {
			checks = append(checks, reach(ctx, minter, role, sessions[i], applyRoles))
		}
	}
	return checks
}

func reach(ctx context.Context, minter *roles.Minter, planRole string, session job.Credentials, applyRoles []string) api.Check {
	var (
		mu      sync.Mutex
		reached []string
		untried error
	)
	each(len(applyRoles), func(i int) {
		can, err := minter.CanAssume(ctx, session, applyRoles[i])
		mu.Lock()
		defer mu.Unlock()
		if can {
			reached = append(reached, applyRoles[i])
		} else if err != nil {
			untried = fmt.Errorf("could not try %s: %w", applyRoles[i], err)
		}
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

func each(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(parallel)
	for i := range n {
		group.Go(func() error { do(i); return nil })
	}
	_ = group.Wait() // Nothing returns an error.
}

func outcome(name, fine string, err error) api.Check {
	if err != nil {
		return api.Check{Name: name, Status: api.CheckFailed, Detail: err.Error()}
	}
	return api.Check{Name: name, Status: api.CheckOK, Detail: fine}
}
