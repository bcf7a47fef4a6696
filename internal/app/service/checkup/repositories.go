package checkup

import (
	"context"
	"errors"
	"fmt"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
)

// Repositories checks that each repository's host answers with the head of its branch.
func Repositories(ctx context.Context, repositories []deployment.Repository, remote func(deployment.Repository) forge.Remote) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	checks := make([]api.Check, len(repositories))
	each(len(repositories), func(i int) {
		branch, err := remote(repositories[i]).Head(ctx)
		checks[i] = outcome("repository "+repositories[i].Name, fmt.Sprintf("%s is at %.7s", branch.Name, branch.Commit), err)
		if errors.Is(err, forge.ErrNotFound) {
			checks[i].Status, checks[i].Detail = api.CheckWarning, "it answers, but the branch does not exist yet: "+err.Error()
		}
	})
	return checks
}
