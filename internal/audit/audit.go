// Package audit is the trail of who did what. An entry is written in the same
// commit as what it records, and nothing changes or deletes one.
package audit

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/store"
)

const partition = "audit"

// Event is an entry of the audit trail.
type Event struct {
	ID         string    `json:"id"`
	Time       time.Time `json:"time"`
	Actor      string    `json:"actor"`
	Channel    string    `json:"channel,omitempty"`
	Action     string    `json:"action"`
	Repository string    `json:"repository,omitempty"`
	Run        string    `json:"run,omitempty"`
	Stack      string    `json:"stack,omitempty"`
	Digest     string    `json:"digest,omitempty"`
	Detail     string    `json:"detail,omitempty"`
}

// Key locates an event.
func (e Event) Key() store.Key { return store.Key{Partition: partition, Sort: e.ID} }

// Tagged gives the event an id that sorts by its time.
func (e Event) Tagged(tag string) Event {
	e.ID = e.Time.UTC().Format("20060102T150405.000000000Z") + "-" + tag
	return e
}

// Append adds an event, which has its time and its actor, to a commit.
func Append(tx *store.Tx, event Event) {
	event = event.Tagged(rand.Text()[:8])
	tx.Put(event.Key(), event)
}

// List returns the events before the one with that id, newest first.
func List(ctx context.Context, records store.Reader, actor access.Actor, before string, limit int) ([]Event, error) {
	if !actor.Admin {
		return nil, access.Refuse(access.Forbidden, "only the admins of deployment.yaml may read the audit trail")
	}
	return store.List[Event](ctx, records, store.Query{Partition: partition, After: before, Descending: true, Limit: limit})
}
