package embedded

import "context"

// prune gives local runs their retention, which no server looks after.
func (h *Host) prune() {
	started := false
	h.driver.with(func() { started = h.driver.started && !h.driver.serving })
	if !started {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lingering)
	defer cancel()
	if err := h.service.Pruner().Prune(ctx); err != nil && ctx.Err() == nil {
		h.db.Logger().Warn("removing old plans and logs", "error", err)
	}
}
