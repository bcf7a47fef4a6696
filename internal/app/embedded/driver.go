package embedded

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/steps"
)

// lingering bounds how long Close waits for steps, which the next process can finish.
const lingering = 3 * time.Second

// driver says whose jobs this process starts. Any process runs any run's
// steps, but a job takes its environment and credentials from its parent, so
// it starts only where someone has asked for that run.
type driver struct {
	started, leaving atomic.Bool
	// serving takes the jobs of the deployment's runs.
	serving atomic.Bool
	// attended has the ids of runs as keys. refused maps the tasks that were left to others to their runs.
	attended, refused sync.Map
	children          atomic.Int32
	runners           runners
	// checkouts is the context of every checkout, which stopCheckouts ends.
	checkouts     context.Context
	stopCheckouts context.CancelFunc
}

// Attend drives the state machine in the background until Close, and starts that run's jobs.
func (h *Host) Attend(runID string) {
	h.driver.attended.Store(runID, true)
	h.drive()
}

func (h *Host) drive() {
	if !h.driver.started.Swap(true) {
		go func() {
			for err := h.engine.Run(context.Background()); err != nil && !h.driver.leaving.Load(); err = h.engine.Run(context.Background()) {
				h.db.Logger().Error("the engine stopped, and will start again", "error", err)
				time.Sleep(time.Second)
			}
		}()
	}
	h.engine.Wake()
}

func (h *Host) accept(call asl.Call) bool {
	accepted := h.wants(context.Background(), call)
	if accepted {
		h.driver.refused.Delete(call.ID)
	} else {
		h.driver.refused.Store(call.ID, call.Execution)
	}
	return accepted
}

func (h *Host) wants(ctx context.Context, call asl.Call) bool {
	_, attended := h.driver.attended.Load(call.Execution)
	serving := h.driver.serving.Load()
	if h.driver.leaving.Load() {
		attended, serving = false, false
	}
	r, err := h.db.Run(ctx, call.Execution)
	if err != nil {
		return attended || serving
	}
	if r.Local() && attended || !r.Local() && (serving || attended && !served(h.dir)) {
		return true
	}
	// Anyone may see off a job that will start no process.
	j, err := h.db.Job(ctx, jobID(call))
	if err != nil {
		return false
	}
	wanted, err := steps.Wanted(ctx, h.db, j)
	return j.Claimed() || err == nil && !wanted
}

// checkoutGrace is how long Close waits for a checkout. Its remote may never
// answer, and the next process can safely do it again.
const checkoutGrace = 5 * time.Second

// drain waits for this process's jobs, and then a moment for the steps that
// follow from what it did, such as ending a run that it superseded.
func (h *Host) drain() {
	defer h.driver.runners.close()
	defer time.AfterFunc(checkoutGrace, h.driver.stopCheckouts).Stop()
	h.driver.leaving.Store(true)
	for deadline := time.Now().Add(lingering); h.driver.started.Load(); {
		changed := h.Changed()
		if h.driver.children.Load() > 0 {
			deadline = time.Now().Add(lingering)
		} else if time.Now().After(deadline) || h.quiet(context.Background()) {
			return
		}
		select {
		case <-changed:
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// quiet reports whether there is nothing that only this process would do.
func (h *Host) quiet(ctx context.Context) bool {
	ids, err := h.db.OpenRuns(ctx)
	if err != nil {
		return true
	}
	for id := range h.driver.attended.Range {
		ids = append(ids, id.(string))
	}
	refused := map[any]int{}
	for _, id := range h.driver.refused.Range {
		refused[id]++
	}
	for _, id := range ids {
		a, err := h.engine.Activity(ctx, id)
		if err == nil && a.Elsewhere == 0 && (a.Local > 0 || a.Runnable+a.Recovering > refused[id]) {
			return false
		}
	}
	return true
}

// Stalled reports whether a run that looks busy has no process to move it,
// because it waits for another run whose process has died.
func (h *Host) Stalled(ctx context.Context, runID string) (bool, error) {
	defer h.engine.Wake()
	if err := h.wired().control.Steps.Sweep(ctx); err != nil {
		return false, err
	}
	ids, err := h.db.OpenRuns(ctx)
	if err != nil || !slices.Contains(ids, runID) {
		return false, err
	}
	unattended := false
	for _, id := range ids {
		a, err := h.engine.Activity(ctx, id)
		if err != nil || a.Local+a.Elsewhere > 0 {
			return false, nil
		}
		if a.Runnable+a.Recovering > 0 {
			if id == runID {
				return false, nil
			}
			unattended = true
		}
	}
	return unattended, nil
}
