// Package audit is the trail of who did what. An entry is written in the same
// commit as what it records, and nothing changes or deletes one.
package audit

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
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
	// Commit is that of the run. A Trail adds it, and it is not stored.
	Commit string `json:"commit,omitempty"`
	Stack  string `json:"stack,omitempty"`
	Digest string `json:"digest,omitempty"`
	Detail string `json:"detail,omitempty"`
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
	if err := mayRead(actor); err != nil {
		return nil, err
	}
	return store.List[Event](ctx, records, store.Query{Partition: partition, After: before, Descending: true, Limit: limit})
}

func mayRead(actor access.Actor) error {
	if !actor.Admin {
		return access.Refuse(access.Forbidden, "only the admins of deployment.yaml may read the audit trail")
	}
	return nil
}

// Submitted is the event of a new run.
func Submitted(r run.Run) Event {
	request := r.Request
	event := Event{Action: "run", Repository: request.Repository, Run: r.ID, Detail: string(request.Kind)}
	if request.Destroy {
		event.Detail += ", destroy"
	}
	list := func(name string, items []string) {
		if len(items) > 0 {
			event.Detail += "; " + name + " " + text.Cut(strings.Join(items, ", "), 1000)
		}
	}
	list("stacks", request.Stacks)
	list("targets", request.Targets)
	list("replacing", request.Replace)
	if request.Kind == run.Unlock {
		event.Action, event.Stack, event.Detail = "state-unlock", request.Stacks[0], "lock "+request.Lock
	} else if request.Force {
		event.Detail += "; forced"
	}
	return event
}

// About starts an event of one stack in its run.
func About(s run.Stack, action, detail string) Event {
	return Event{Action: action, Repository: s.Repository, Run: s.Run, Stack: s.Name(), Detail: detail}
}

// Decided is the event of a decision, with its time and its actor.
func Decided(s run.Stack, d approval.Decision) Event {
	event := About(s, "reject", d.Comment)
	event.Time, event.Actor, event.Channel, event.Digest = d.Time, d.Actor, d.Channel, d.Digest
	if d.Waiver {
		event.Action = "waive"
	} else if d.Approve {
		event.Action = "approve"
	}
	return event
}

// Applied is the event of an apply job that has ended.
func Applied(s run.Stack, outcome job.Outcome) Event {
	why := "its rule asked nobody"
	if approvers := s.Gate.Approvers(); len(approvers) > 0 {
		why = "approved by " + strings.Join(approvers, ", ")
	}
	if s.Gate.Reviewed != "" {
		why += "; reviewed in pull request " + s.Gate.Reviewed
	}
	event := About(s, "apply", fmt.Sprintf("%s; %s", outcome, why))
	event.Digest = s.Plan.Digest
	return event
}
