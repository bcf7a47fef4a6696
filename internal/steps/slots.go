package steps

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// localJobs is how many jobs a local run has at once without --jobs.
const localJobs = 4

// errFull turns back the start of a job.
var errFull = errors.New("no slot is free")

// pool is a queue and its slots.
type pool struct {
	name string
	size int
}

func (p *Steps) poolOf(r run.Run) pool {
	switch {
	case r.Local():
		return pool{name: r.Pool(), size: cmp.Or(r.Request.Jobs, localJobs)}
	case p.Access.Config != nil && p.Access.Config.MaxJobs > 0:
		return pool{name: r.Pool(), size: p.Access.Config.MaxJobs}
	}
	return pool{name: r.Pool(), size: deployment.DefaultMaxJobs}
}

func (o pool) queue() store.Query { return records.All(records.QueueKey(o.name, "")) }

// move takes or releases the slot of a stack that has entered or left a job.
func (o pool) move(ctx context.Context, tx records.Tx, s run.Stack) error {
	slots, err := store.GetOrZero[run.Slots](ctx, tx, records.SlotsKey(o.name))
	if err != nil {
		return err
	}
	if !s.Status.InJob() {
		slots.Leases = slices.DeleteFunc(slots.Leases, func(ref run.Ref) bool { return ref == s.Ref })
	} else if slots.Leases = append(slots.Leases, s.Ref); len(slots.Leases) > o.size {
		return errFull
	}
	tx.Put(records.SlotsKey(o.name), slots)
	return nil
}

// dispatch gives free slots to the head of the queue. A stack joins the queue
// and then calls it, and a job frees its slot and then calls it, so one of the
// two always sees the other.
func (p *Steps) dispatch(ctx context.Context, o pool) error {
	first := o.queue()
	first.Limit = 1
	for {
		head, err := p.DB.Records.Query(ctx, first)
		if err != nil || len(head) == 0 {
			return err
		}
		var ref run.Ref
		slots, err := store.GetOrZero[run.Slots](ctx, p.DB.Records, records.SlotsKey(o.name))
		if err := cmp.Or(err, json.Unmarshal(head[0].Value, &ref)); err != nil || len(slots.Leases) >= o.size {
			return err
		}
		if err := p.start(ctx, ref, head[0].Key); errors.Is(err, errFull) {
			return nil
		} else if err != nil {
			return err
		}
		// This wakes the stack for its job, or queues it again if it has only now become ready.
		if _, err := p.advance(ctx, ref); err != nil {
			return err
		}
	}
}

// start takes a stack off the queue, and gives it a job if it is still ready for one.
func (p *Steps) start(ctx context.Context, ref run.Ref, entry store.Key) error {
	_, err := p.ChangeStack(ctx, ref, func(tx records.Tx, s *run.Stack) error {
		if _, err := store.GetOrZero[run.Ref](ctx, tx, entry); err != nil {
			return err
		}
		if tx.Delete(entry); s.Status != run.Queued || !s.InItsWait() {
			return nil
		}
		facts, err := p.facts(ctx, tx, *s)
		if err == nil && run.Judge(*s, facts).Start {
			s.Start(rand.Text(), facts)
			tx.Put(records.JobKey(s.Job().ID), s.CurrentJob())
		}
		return err
	})
	return err
}

// Load is how busy a deployment's slots are.
type Load struct{ Running, Queued, Slots int }

// Load leaves out local runs, which have slots of their own.
func (p *Steps) Load(ctx context.Context) (Load, error) {
	o := p.poolOf(run.Run{})
	slots, slotsErr := store.GetOrZero[run.Slots](ctx, p.DB.Records, records.SlotsKey(o.name))
	queue, queueErr := p.DB.Records.Query(ctx, o.queue())
	return Load{Running: len(slots.Leases), Queued: len(queue), Slots: o.size}, errors.Join(slotsErr, queueErr)
}
