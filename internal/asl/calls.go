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
func (d *driver) accept(ctx context.Context) (accepted []offer, err error) {
	for resource, integration := range d.integrations {
		var after int64
		for room, page := d.room(resource), 8; room > 0; page = min(2*page, batchSize) {
			var offers []offer
			if err := d.read(ctx, func(t *txn) error {
				offers = t.offers(resource, after, page)
				return nil
			}); err != nil {
				return nil, err
			}
			for _, o := range offers {
				if after = o.thread; room > 0 && (integration.Accept == nil || integration.Accept(o.call)) {
					accepted = append(accepted, o)
					room--
				}
			}
			if len(offers) < page {
				break
			}
		}
	}
	return accepted, nil
}

// claim takes the accepted tasks. Where there is no Accept to ask, it also
// takes those that this transaction has just scheduled, which saves a commit.
func (d *driver) claim(t *txn, accepted []offer) (claimed []offer) {
	offers := slices.DeleteFunc(accepted, func(o offer) bool { return d.integrations[o.call.Resource].Accept == nil })
	for resource, integration := range d.integrations {
		if integration.Accept == nil {
			offers = append(offers, t.offers(resource, 0, d.room(resource))...)
		}
	}
	for _, o := range offers {
		if t.claim(&o, d.name) {
			claimed = append(claimed, o)
		}
	}
	return claimed
}

func (d *driver) launch(ctx context.Context, o offer) {
	ctx, cancel := context.WithCancel(ctx)
	d.calls[o.call.ID] = cancel
	d.busy[o.call.Resource]++
	go func() {
		defer cancel()
		output, err := d.invoke(ctx, o)
		if strings.HasSuffix(o.call.Resource, tokenSuffix) {
			output = nil
		}
		r := result{offer: o, outcome: outcomeOf(output, err), interrupted: err != nil && ctx.Err() != nil}
		d.mu.Lock()
		d.inbox = append(d.inbox, r)
		d.mu.Unlock()
		d.Wake()
	}()
}

func (d *driver) invoke(ctx context.Context, o offer) (output json.RawMessage, err error) {
	// One task's bug must not take down the calls beside it.
	defer func() {
		if p := recover(); p != nil {
			d.logger.Error("a task panicked", "execution", o.call.Execution, "state", o.call.State, "panic", p, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	integration := d.integrations[o.call.Resource]
	switch {
	case !o.orphan:
		return integration.Start(ctx, o.call)
	case integration.Recover != nil:
		return integration.Recover(ctx, o.call)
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
