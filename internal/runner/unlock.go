package runner

import (
	"context"
	"errors"

	"github.com/stepform/stepform/internal/job"
)

// unlock removes a lock from the stack's own backend. The engine checks the id.
func (r *runner) unlock(ctx context.Context, dir string, _ *job.Result) error {
	if r.Work.Stack.State.Kept {
		return errors.New("this stack has no backend of its own, so its lock needs no job")
	}
	s, err := r.openSource(ctx, dir)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.start(ctx, r.Work.Stack.Engine, r.Work.Stack.Version, ""); err != nil {
		return err
	}
	if err := s.init(ctx, s.workspace(), true); err != nil {
		return err
	}
	return s.cli.ForceUnlock(ctx, r.Work.Unlock)
}
