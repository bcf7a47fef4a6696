package pipeline

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// localJobs is how many jobs a local run has at once without --jobs.
const localJobs = 4

// pool is a queue and its slots. A deployment has one. A local run has its
// own, so that a process that has died holds up nobody else.
type pool struct {
	name string
	size int
}

func (p *Pipeline) poolOf(r run.Run) pool {
	switch {
	case r.Local():
		return pool{name: r.ID, size: cmp.Or(r.Request.Jobs, localJobs)}
	case p.Config != nil && p.Config.MaxJobs > 0:
		return pool{name: "deployment", size: p.Config.MaxJobs}
	}
	return pool{name: "deployment", size: deployment.DefaultMaxJobs}
}

func (o pool) slotsKey() store.Key { return store.Key{Partition: "slots", Sort: o.name} }

func (o pool) queueKey(t run.Ticket) store.Key {
	return store.Key{Partition: "queue/" + o.name, Sort: t.Place()}
}

// dispatch gives free slots to the head of the queue. A stack joins the queue
// and then calls it, and a job frees its slot and then calls it, so one of the
// two always sees the other.
func (p *Pipeline) dispatch(ctx context.Context, o pool) error {
	for {
		head, err := store.List[run.Ticket](ctx, p.Records, store.Query{Partition: o.queueKey(run.Ticket{}).Partition, Limit: 1})
		if err != nil || len(head) == 0 {
			return err
		}
		leased := false
		_, err = store.Upsert(ctx, p.Records, o.slotsKey(), func(slots *run.Slots) error {
			before := len(slots.Leases)
			if leased = slots.Take(head[0], o.size); len(slots.Leases) == before {
				return store.ErrKeep
			}
			return nil
		})
		if err != nil || !leased {
			return err
		}
		if err := p.grant(ctx, o, head[0]); err != nil {
			return err
		}
	}
}

// grant turns a lease into a job, or gives it back if the stack has no use for it.
func (p *Pipeline) grant(ctx context.Context, o pool, t run.Ticket) error {
	s, err := p.Stack(ctx, t.Ref)
	for err == nil && t.Open(s) {
		s, err = p.startOrForfeit(ctx, s, t)
	}
	if err != nil {
		return err
	}
	if !t.Covers(s) {
		if err := p.free(ctx, o, func(lease run.Ticket) bool { return lease == t }); err != nil {
			return err
		}
	} else if err := p.wake(ctx, s); err != nil {
		return err
	}
	if err := p.Records.Delete(ctx, o.queueKey(t)); err != nil || t.Covers(s) {
		return err
	}
	// The stack may have queued again just before its entry was deleted.
	_, err = p.advance(ctx, t.Ref)
	return err
}

// startOrForfeit settles a lease in the stack's own record. Without the forfeit,
// another handler could start a job on a lease that this one then frees.
func (p *Pipeline) startOrForfeit(ctx context.Context, s run.Stack, t run.Ticket) (run.Stack, error) {
	if s.Status == run.Queued && s.Ticket() == t && s.Token != "" && s.WaitingIn == s.Next() {
		facts, err := p.facts(ctx, s)
		if err != nil {
			return s, err
		}
		if run.Judge(s, facts).Start {
			return p.changeUnmoved(ctx, s, func(s *run.Stack) { s.Start(rand.Text(), facts) })
		}
	}
	return p.changeUnmoved(ctx, s, func(s *run.Stack) { s.Forfeits++ })
}

func (p *Pipeline) free(ctx context.Context, o pool, match func(run.Ticket) bool) error {
	_, err := store.Upsert(ctx, p.Records, o.slotsKey(), func(slots *run.Slots) error {
		if !slots.Free(match) {
			return store.ErrKeep
		}
		return nil
	})
	return err
}

// release frees the slots of a stack's past jobs, and hands them on.
func (p *Pipeline) release(ctx context.Context, r run.Run, s run.Stack) error {
	if len(s.Jobs) == 0 {
		return nil
	}
	o := p.poolOf(r)
	past := func(t run.Ticket) bool { return t.Ref == s.Ref && t.Attempt <= len(s.Jobs) && !t.Covers(s) }
	if err := p.free(ctx, o, past); err != nil {
		return err
	}
	return p.dispatch(ctx, o)
}

// repair finishes or frees the leases that a dead handler left halfway.
func (p *Pipeline) repair(ctx context.Context, o pool) error {
	slots, err := store.GetOrZero[run.Slots](ctx, p.Records, o.slotsKey())
	if err != nil {
		return err
	}
	for _, lease := range slots.Leases {
		if err := p.grant(ctx, o, lease); err != nil {
			return err
		}
	}
	return p.dispatch(ctx, o)
}
