package lambda

import (
	"context"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
)

// secretLife is how long the events function may go on using a rotated secret.
const secretLife = 5 * time.Minute

type resolver = func(context.Context, deployment.Secret) (string, error)

// remember keeps each value for secretLife, and no failure.
func remember(resolve resolver, now func() time.Time) resolver {
	type entry struct {
		value string
		until time.Time
	}
	var known sync.Map
	return func(ctx context.Context, name deployment.Secret) (string, error) {
		if e, ok := known.Load(name); ok && now().Before(e.(entry).until) {
			return e.(entry).value, nil
		}
		value, err := resolve(ctx, name)
		if err == nil {
			known.Store(name, entry{value, now().Add(secretLife)})
		}
		return value, err
	}
}
