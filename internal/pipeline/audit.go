package pipeline

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

const auditTrail = "audit"

// Record appends an event to the audit trail. Nothing changes or deletes one.
func (p *Pipeline) Record(ctx context.Context, actor Actor, event run.Event) error {
	event.Actor, event.Channel, event.Time = actor.Name, actor.Channel, p.Now()
	event.ID = event.Time.UTC().Format("20060102T150405.000000000Z") + "-" + rand.Text()[:8]
	if err := store.Ensure(ctx, p.Records, store.Key{Partition: auditTrail, Sort: event.ID}, event); err != nil {
		return fmt.Errorf("writing the audit trail: %w", err)
	}
	return nil
}

// Audit returns the events before the one with that id, newest first.
func (p *Pipeline) Audit(ctx context.Context, actor Actor, before string, limit int) ([]run.Event, error) {
	if !actor.Admin {
		return nil, Refuse(Forbidden, "only the admins of deployment.yaml may read the audit trail")
	}
	return store.List[run.Event](ctx, p.Records, store.Query{Partition: auditTrail, After: before, Descending: true, Limit: limit})
}
