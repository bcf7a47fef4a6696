package checkup

import (
	"context"
	"errors"
	"fmt"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
)

// Repositories checks that each repository's host answers with the head of its branch.
func Repositories(ctx context.Context, repositories []deployment.Repository, remote func(deployment.Repository) forge.Remote) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return bounded.Map(parallel, repositories, func(repository deployment.Repository) api.Check {
		branch, err := remote(repository).Head(ctx)
		check := outcome("repository "+repository.Name, fmt.Sprintf("%s is at %.7s", branch.Name, branch.Commit), err)
		if errors.Is(err, forge.ErrNotFound) {
			check.Status, check.Detail = api.CheckWarning, "it answers, but the branch does not exist yet: "+err.Error()
		}
		return check
	})
}
