package runner

import "context"

// unlock removes a lock from the stack's own backend. The engine checks the id.
func unlock(ctx context.Context, s *session) error {
	if err := s.start(ctx); err != nil {
		return err
	}
	if err := s.init(ctx, s.workspace(), true); err != nil {
		return err
	}
	return s.cli.ForceUnlock(ctx, s.Work.Unlock)
}
