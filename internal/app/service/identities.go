package service

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/outbox"
)

// identifyEvery is how often a held repository is looked at again. It is under the pause between two ticks on AWS.
const identifyEvery = 45 * time.Second

// identities is how far this process has got with them.
type identities struct {
	sync.Mutex
	done bool
	next time.Time
}

// Identify finds out which repository each one in deployment.yaml is. Once that is known it calls nothing.
func (s *Service) Identify(ctx context.Context) (err error) {
	i := &s.identities
	i.Lock()
	defer i.Unlock()
	if i.done || s.DB.Now().Before(i.next) {
		return nil
	}
	if i.done, err = follow.Identify(ctx, s.follower()); err != nil {
		return fmt.Errorf("identifying the repositories: %w", err)
	}
	i.next = s.DB.Now().Add(identifyEvery)
	return nil
}

// putOffHeld makes a held repository's tasks wait. Its branch is still followed, since the run that fails says why.
func putOffHeld(follower *follow.Follower, tasks map[outbox.Kind]outbox.Handler) {
	for kind, handle := range tasks {
		tasks[kind] = func(ctx context.Context, key string, payloads []json.RawMessage) error {
			if name := kind.Repository(key); name != "" && kind != outbox.Branch {
				if err := follow.PutOff(ctx, follower, name); err != nil {
					return err
				}
			}
			return handle(ctx, key, payloads)
		}
	}
}

// checkIdentities has a line for each repository that is held, or whose id is not its name.
func (s *Service) checkIdentities(ctx context.Context) (checks []api.Check) {
	r, err := s.DB.Identities(ctx)
	if err != nil {
		return []api.Check{outcome("identities", "", err)}
	}
	for _, repository := range s.Access.Config.Repositories {
		name := "identity of " + repository.Name
		if hold, held := r.Holds[repository.Name]; held {
			checks = append(checks, api.Check{Name: name, Status: api.CheckFailed, Detail: hold.Message})
		} else if id := r.IDs[repository.Name]; id != "" && id != repository.Name {
			checks = append(checks, api.Check{Name: name, Status: api.CheckOK, Detail: "its id is " + id})
		}
	}
	return checks
}
