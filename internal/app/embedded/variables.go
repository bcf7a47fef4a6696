package embedded

import (
	"context"
	"errors"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/runner"
	"github.com/stepform/stepform/internal/variables"
)

func (d *data) inherited(hasRoles bool) map[string]string {
	return runner.InheritedVariables(d.environ(), hasRoles)
}

// lookAgain reads what this process would give the repository's jobs. A command
// beside a server has neither its environment nor its credentials, but sees the same files.
func (h *Host) lookAgain(ctx context.Context, repository string) error {
	from := variables.Sources{Secrets: h.wired().service.Secrets, Inherited: h.inherited}
	if config := h.config(); config != nil && !h.driver.serving.Load() {
		if _, deployed := config.Repository(repository); deployed {
			from = variables.Sources{Secrets: h.secretsIn(deployment.SchemeFile)}
		}
	}
	_, _, err := h.variables().ReadSources(ctx, repository, from)
	return err
}

// noteEnvironment records a new server's environment, for the commands beside it.
func (h *Host) noteEnvironment(ctx context.Context) error {
	for _, repository := range h.config().Repositories {
		from := variables.Sources{Secrets: h.secretsIn(deployment.SchemeEnv, deployment.SchemeFile), Inherited: h.inherited}
		if _, _, err := h.variables().ReadSources(ctx, repository.Name, from); err != nil {
			return err
		}
	}
	return nil
}

// secretsIn reads only the secrets of those schemes.
func (h *Host) secretsIn(schemes ...string) func(context.Context, deployment.Secret) (string, error) {
	return func(ctx context.Context, name deployment.Secret) (string, error) {
		if scheme, _, _ := name.Parts(); !slices.Contains(schemes, scheme) {
			return "", errors.ErrUnsupported
		}
		return h.wired().service.Secrets(ctx, name)
	}
}
