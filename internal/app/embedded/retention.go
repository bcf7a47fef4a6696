package embedded

import "context"

// Forget lets retention remove an execution, as Step Functions does by itself.
func (m machine) Forget(ctx context.Context, name string) error { return m.engine.Forget(ctx, name) }

// prune gives local runs their retention, which no server looks after.
func (h *Host) prune() {
	started := false
	h.driver.with(func() { started = h.driver.started && !h.driver.serving })
	if !started {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lingering)
	defer cancel()
	if err := h.pipeline.Prune(ctx); err != nil && ctx.Err() == nil {
		h.pipeline.Logger().Warn("removing old plans and logs", "error", err)
	}
}
