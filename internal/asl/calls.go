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
)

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
			if err := d.read(ctx, func(t *txn) error {
				tasks = t.pending(resource, after, page)
				return nil
			}); err != nil {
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
