package audit

import (
	"fmt"
	"strings"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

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
