package control

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Forms is what one person asks for through web pages. A browser sends a form again on a second
// tap or a reload, and shows only the last response. So here a repeat does nothing, and succeeds.
type Forms struct {
	Control *Control
	Actor   access.Actor
}

// Answer approves, rejects or waives the denial of plans that are named in full. It
// leaves out those to which the actor has given that answer, and decides the others or none.
func (f Forms) Answer(ctx context.Context, id string, plans []run.PlanRef, answer approval.Decision) error {
	c, actor := f.Control, f.Actor
	if len(plans) == 0 {
		return access.Refuse(access.Invalid, "the form names no plan")
	} else if answer.Waiver && answer.Comment == "" {
		return errNoReason
	}
	var refusal error
	for tried := 0; ; {
		r, stacks, err := c.openPlans(ctx, actor, id, plans, answer.Comment)
		if err != nil {
			return err
		}
		told, err := f.AsRead(ctx, r, answer)
		if err != nil {
			return err
		}
		var rest []run.Stack
		var asked []run.PlanRef
		for i, s := range stacks {
			if !run.Answered(s, plans[i], told) {
				rest, asked = append(rest, s), append(asked, plans[i])
			}
		}
		switch {
		case len(rest) == 0:
			// The first request may have died between its commit and its wakeup.
			return c.reconcile(ctx, stacks)
		case len(rest) == tried:
			return refusal
		case answer.Waiver && r.Origin.Pull != nil:
			refusal = c.waivePreview(ctx, actor, r, rest, asked, answer.Comment)
		default:
			refusal = c.decideAll(ctx, actor, r, rest, asked, answer)
		}
		// A refusal may be the work of the other tap, which the next read shows.
		if tried = len(rest); !access.IsRefusal(refusal) {
			return refusal
		}
	}
}

// AsRead returns an answer as the actor would read it on a plan of the run, where a comment names only their own stacks.
func (f Forms) AsRead(ctx context.Context, r run.Run, answer approval.Decision) (approval.Decision, error) {
	scope, err := As(f.Control, f.Actor).Scope(ctx, r.Request.Repository)
	answer.Actor, answer.Comment = f.Actor.Name, scope.Text(answer.Comment)
	return answer, err
}

// FailedScripts returns those of a stack that has stopped, or nil, and whether the actor may waive them now.
func (f Forms) FailedScripts(ctx context.Context, s run.Stack) (failed *run.FailedScripts, mayWaive bool, err error) {
	c, actor := f.Control, f.Actor
	if s.Kind != run.Deploy || !s.Status.Stopped() {
		return nil, false, nil
	}
	ledger, stage, err := scriptsGate(ctx, c.Access, c.DB.Reader, s)
	// Run ids sort by time, and a later failure is no part of this run.
	if failed = ledger.FailedScripts; failed == nil || failed.Run > s.Run {
		return nil, false, err
	}
	return failed, stage != nil && c.Access.Entitled(actor, s, *stage, true) == nil, err
}

// WaiveScripts waives them only if they failed in the run that the page showed.
func (f Forms) WaiveScripts(ctx context.Context, s run.Stack, failedIn, reason string) error {
	c, actor := f.Control, f.Actor
	if reason = strings.TrimSpace(reason); reason == "" || len(reason) > maxComment {
		return access.Refuse(access.Invalid, "a waiver needs a reason, of at most %d bytes", maxComment)
	}
	if err := c.Access.Require(actor, deployment.Approver, s.Repository, s.Name()); err != nil {
		return err
	}
	return c.DB.Transact(ctx, func(tx records.Tx) error {
		ledger, stage, err := scriptsGate(ctx, c.Access, tx.Reader, s)
		switch failed := ledger.FailedScripts; {
		case err != nil:
			return err
		case failed != nil && failed.Run != failedIn:
			return access.Refuse(access.Conflict, "%s has been applied again since, in run %s", s.Name(), failed.Run)
		case failed != nil && failed.WaivedBy == actor.Name:
			return nil
		case stage == nil || s.Kind != run.Deploy:
			return access.Refuse(access.Conflict, "%s no longer has a failed script to waive", s.Name())
		}
		return waiveIn(tx, c.Access, actor, s, ledger, *stage, reason)
	})
}

// sending is one sending of a form that may start a run.
type sending struct {
	key  store.Key
	once string
}

// started is the last run that a form with some content has started.
type started struct {
	Once string `json:"once"`
	Run  string `json:"run"`
}

// Once returns a Control that starts at most one run for a form, and that run if it exists already. Content
// stands for the form's address and fields, and once is the same only when the same page is sent again.
func (f Forms) Once(ctx context.Context, content, once string) (*Control, run.Run, error) {
	bound := *f.Control
	bound.form = &sending{records.FormKey(fmt.Sprintf("%q %s", f.Actor.Name, content)), once}
	r, err := bound.form.started(ctx, bound.DB, bound.DB.Records)
	return &bound, r, err
}

// started returns the form's run, or the zero run. s may be nil.
func (s *sending) started(ctx context.Context, db *records.DB, from store.Reader) (run.Run, error) {
	if s == nil {
		return run.Run{}, nil
	}
	last, err := store.GetOrZero[started](ctx, from, s.key)
	r, runErr := db.FindRun(ctx, last.Run)
	// A second retry, from whichever page, would only supersede one that is still open.
	if same := s.once != "" && last.Once == s.once; !same && (r.Origin.Retries == "" || r.Status.Ended()) {
		r = run.Run{}
	}
	return r, cmp.Or(err, runErr)
}
