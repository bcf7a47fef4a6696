package asl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/store/sqlite"
)

const (
	// Storage errors are retried while a call is running, and maxFailures times otherwise.
	retryDelay  = time.Second
	maxFailures = 5
)

// Run drives the directory's executions until ctx ends, and then returns nil.
//
// At the end it cancels the running calls and waits for them. A result is
// recorded. A call that returns an error after that is left for Recover.
func (e *Engine) Run(ctx context.Context) error {
	if !e.running.TryLock() {
		return errors.New("running the engine: it is already running")
	}
	defer e.running.Unlock()
	if e.closed.Err() != nil {
		return errors.New("running the engine: it is closed")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.closed, cancel)()

	listener, err := sqlite.Listen(e.wakeupDir)
	if err != nil {
		return during("running the engine", err)
	}
	defer listener.Close()
	owner, leave, err := e.owners.join()
	if err != nil {
		return during("running the engine", err)
	}
	defer leave()
	e.owner.Store(owner)
	defer e.owner.Store("")

	d := &driver{Engine: e, name: owner, calls: map[string]context.CancelFunc{}, busy: map[string]int{}}
	return during("running the engine", d.loop(ctx, listener))
}

// A driver is one call of Run. One goroutine does all its writing, so results
// that arrive together share a commit, with the claims that follow from them.
type driver struct {
	*Engine
	name string
	// calls cancels each running call, by its ID, and busy counts them by Resource.
	calls map[string]context.CancelFunc
	busy  map[string]int
	// results have been collected and are not yet recorded.
	results []result
	voided  int64
	watched sync.Map

	mu    sync.Mutex
	inbox []result
}

type result struct {
	pendingTask
	outcome
	// interrupted is true of an error that followed the call's cancellation.
	interrupted bool
}

func (d *driver) loop(ctx context.Context, listener *sqlite.Listener) error {
	for failures := 0; ; {
		changed := listener.Wait()
		stopping := ctx.Err() != nil
		d.collect()
		var next int64
		var err error
		if stopping {
			err = d.windDown(context.WithoutCancel(ctx))
		} else {
			next, err = d.step(ctx)
		}
		if err != nil {
			if failures++; failures >= maxFailures && len(d.calls) == 0 {
				return err
			}
			d.logger.Error("the engine cannot use its database, and will try again", "error", err)
			time.Sleep(retryDelay)
			continue
		}
		failures = 0
		if stopping && len(d.calls) == 0 {
			return nil
		}
		if stopping {
			<-d.woken
			continue
		}
		var timer <-chan time.Time
		if next != 0 {
			timer = time.After(time.Until(time.UnixMilli(next)))
		}
		select {
		case <-ctx.Done():
		case <-d.woken:
		case <-changed:
		case <-timer:
		}
	}
}

// step does what there is to do, and returns when to look again at the latest.
// It takes the write lock only if there is something to write.
func (d *driver) step(ctx context.Context) (next int64, err error) {
	steady := context.WithoutCancel(ctx)
	var gone []string
	err = d.read(steady, func(t *txn) {
		d.cancelVoided(t)
		gone = d.watchOwners(ctx, t)
		t.one(into(&next), "SELECT coalesce(min(due), 0) FROM threads WHERE due > 0")
	})
	if err != nil {
		return 0, err
	}
	accepted, err := d.accept(steady)
	now := time.Now().UnixMilli()
	if err != nil || len(d.results)+len(gone)+len(accepted) == 0 && (next == 0 || next > now) {
		return next, err
	}
	var claimed []pendingTask
	err = d.write(steady, func(t *txn) {
		d.recordResults(t)
		for _, owner := range gone {
			t.release(owner)
		}
		t.fireTimers()
		t.startThreads()
		if ctx.Err() == nil {
			claimed = d.claim(t, accepted)
		}
	})
	if err != nil {
		return 0, err
	}
	d.results = nil
	for _, task := range claimed {
		d.launch(ctx, task)
	}
	return now, nil
}

// windDown records results, and after the last one frees the interrupted tasks.
func (d *driver) windDown(ctx context.Context) error {
	err := d.write(ctx, func(t *txn) {
		d.recordResults(t)
		if len(d.calls) == 0 {
			t.release(d.name)
		}
	})
	if err == nil {
		d.results = nil
	}
	return err
}

func (d *driver) recordResults(t *txn) {
	for _, r := range d.results {
		if !r.interrupted {
			t.returned(r.pendingTask, d.name, r.outcome)
		}
	}
}

// cancelVoided cancels the calls whose task has timed out or been stopped.
func (d *driver) cancelVoided(t *txn) {
	var voided int64
	if !t.one(into(&voided), "SELECT voided FROM engine") || voided == d.voided {
		return
	}
	wanted := list[string](t, "SELECT attempt FROM threads WHERE phase = 'running' AND owner = ? ORDER BY attempt", d.name)
	if t.err != nil {
		return
	}
	d.voided = voided
	for id, cancel := range d.calls {
		if _, ok := slices.BinarySearch(wanted, id); !ok {
			cancel()
		}
	}
}

// watchOwners returns the dead owners of tasks, and arranges to be woken when a live one dies.
func (d *driver) watchOwners(ctx context.Context, t *txn) (gone []string) {
	var owner string
	for t.one(into(&owner), "SELECT owner FROM threads WHERE phase = 'running' AND owner > ? ORDER BY owner LIMIT 1", owner) {
		if _, ok := d.watched.Load(owner); ok || owner == d.name {
			continue
		}
		if d.owners.dead(owner) {
			gone = append(gone, owner)
			continue
		}
		d.watched.Store(owner, true)
		go func(owner string) {
			select {
			case <-d.owners.watch(owner):
				d.watched.Delete(owner)
				d.Wake()
			case <-ctx.Done():
			}
		}(owner)
	}
	return gone
}

// batchSize bounds the claims of one transaction.
const batchSize = 256

// room returns how many more tasks of a Resource one transaction may claim.
func (d *driver) room(resource string) int {
	limit := d.integrations[resource].Limit
	if limit <= 0 {
		limit = math.MaxInt
	}
	return min(limit-d.busy[resource], batchSize)
}

// accept returns the tasks that this process is willing to take and has room for.
func (d *driver) accept(ctx context.Context) (accepted []pendingTask, err error) {
	for resource, integration := range d.integrations {
		var after int64
		for room, page := d.room(resource), 8; room > 0; page = min(2*page, batchSize) {
			var tasks []pendingTask
			if err := d.read(ctx, func(t *txn) { tasks = t.pending(resource, after, page) }); err != nil {
				return nil, err
			}
			for _, task := range tasks {
				if after = task.thread; room > 0 && (integration.Accept == nil || integration.Accept(task.call)) {
					accepted = append(accepted, task)
					room--
				}
			}
			if len(tasks) < page {
				break
			}
		}
	}
	return accepted, nil
}

// claim takes the accepted tasks. Where there is no Accept to ask, it also
// takes those that this transaction has just scheduled, which saves a commit.
func (d *driver) claim(t *txn, accepted []pendingTask) (claimed []pendingTask) {
	tasks := slices.DeleteFunc(accepted, func(task pendingTask) bool { return d.integrations[task.call.Resource].Accept == nil })
	for resource, integration := range d.integrations {
		if integration.Accept == nil {
			tasks = append(tasks, t.pending(resource, 0, d.room(resource))...)
		}
	}
	for _, task := range tasks {
		if t.claim(&task, d.name) {
			claimed = append(claimed, task)
		}
	}
	return claimed
}

func (d *driver) launch(ctx context.Context, task pendingTask) {
	ctx, cancel := context.WithCancel(ctx)
	d.calls[task.call.ID] = cancel
	d.busy[task.call.Resource]++
	go func() {
		defer cancel()
		output, err := d.invoke(ctx, task)
		if strings.HasSuffix(task.call.Resource, tokenSuffix) {
			output = nil
		}
		r := result{pendingTask: task, outcome: outcomeOf(output, err), interrupted: err != nil && ctx.Err() != nil}
		d.mu.Lock()
		d.inbox = append(d.inbox, r)
		d.mu.Unlock()
		d.Wake()
	}()
}

func (d *driver) invoke(ctx context.Context, task pendingTask) (output json.RawMessage, err error) {
	// One task's bug must not take down the calls beside it.
	defer func() {
		if p := recover(); p != nil {
			d.logger.Error("a task panicked", "execution", task.call.Execution, "state", task.call.State, "panic", p, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	integration := d.integrations[task.call.Resource]
	switch {
	case !task.orphan:
		return integration.Start(ctx, task.call)
	case integration.Recover != nil:
		return integration.Recover(ctx, task.call)
	}
	return nil, errors.New("the process that started the task has gone")
}

func (d *driver) collect() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range d.inbox {
		delete(d.calls, r.call.ID)
		d.busy[r.call.Resource]--
	}
	d.results, d.inbox = append(d.results, d.inbox...), nil
}
