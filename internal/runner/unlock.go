package runner

import (
	"context"
	"errors"
)

// unlock removes a lock from the stack's own backend, which a script may write. The engine checks the id.
func unlock(ctx context.Context, s *session) error {
	return s.runFlow(ctx, func(f *flowJob) error {
		if err := inOrder(func() error { return f.beforeInit(ctx) }, f.placeInputs, func() error { return s.initBackend(ctx) }); err != nil {
			return err
		} else if s.kept != nil {
			return errors.New("this stack has no backend of its own, so its lock needs no job")
		}
		return s.cli.ForceUnlock(ctx, s.Work.Unlock)
	})
}
