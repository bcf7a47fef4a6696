package pipeline

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// Job returns a job's record, or store.ErrNotFound.
func (p *Pipeline) Job(ctx context.Context, id string) (run.Job, error) {
	return store.Get[run.Job](ctx, p.Records, jobKey(id))
}

// UpdateJob changes a job's record, as store.Update does.
func (p *Pipeline) UpdateJob(ctx context.Context, id string, change func(*run.Job) error) (run.Job, error) {
	return store.Update(ctx, p.Records, jobKey(id), change)
}

// closeJob gives a result to a job that has none, so that no runner can claim
// it later. A task's own exit is never trusted, only what its runner reported.
func (p *Pipeline) closeJob(ctx context.Context, blank run.Job, cause *step.Failure) (run.Job, error) {
	return store.Upsert(ctx, p.Records, jobKey(blank.ID), func(j *run.Job) error {
		if j.Result != nil {
			return store.ErrKeep
		}
		if j.ID == "" {
			*j = blank
		}
		j.Result = &job.Result{Outcome: job.Lost, Error: strings.ReplaceAll(describe(cause), j.ID, "(job)")}
		return nil
	})
}

// Wanted reports whether a job should start, or go on.
func (p *Pipeline) Wanted(ctx context.Context, j run.Job) (bool, error) {
	if j.Result != nil || j.Contested {
		return false, nil
	}
	if j.Kind == job.Checkout {
		r, err := p.Run(ctx, j.Ref.Run)
		return r.WantsCheckout(p.Now()) && r.Abandoned == "", err
	}
	s, err := p.Stack(ctx, j.Ref)
	if err != nil || !s.Runs(j.ID) {
		return false, err
	}
	facts, err := p.standing(ctx, s)
	stop, _ := facts.Stop(s)
	return stop == "", err
}

// BeginApply is the point after which a newer commit waits instead of
// superseding. It reports whether the apply may go ahead.
func (p *Pipeline) BeginApply(ctx context.Context, s run.Stack) (bool, error) {
	if s.Status != run.Applying || !s.Approved() {
		return false, nil
	}
	if s.Kind == run.Unlock {
		return true, nil
	}
	freezes, err := p.freezes(ctx)
	if err != nil {
		return false, err
	}
	ledger, err := store.Update(ctx, p.Records, ledgerKey(s.Repository, s.Name()), func(l *run.Ledger) error {
		if l.Began(s) || s.Frozen(freezes) != nil || !l.BeginApply(s) {
			return store.ErrKeep
		}
		return nil
	})
	return err == nil && ledger.Began(s), err
}

// Began reports whether the stack's current job is an approved apply that has begun.
func (p *Pipeline) Began(ctx context.Context, s run.Stack) (bool, error) {
	ledger, err := p.ledger(ctx, s.Repository, s.Name())
	return s.Approved() && (s.Kind == run.Unlock || ledger.Began(s)), err
}

// describe words a task's failure. The cause of a build or task is its whole
// description, environment included, so only its reasons are taken.
func describe(failure *step.Failure) string {
	if failure == nil {
		return "its process ended without a result"
	}
	var cause struct {
		ErrorMessage  string
		StoppedReason string
		Build         struct {
			BuildStatus string
			Phases      []struct{ Contexts []struct{ Message string } }
		}
	}
	message := failure.Cause
	if json.Unmarshal([]byte(message), &cause) == nil {
		parts := []string{cause.ErrorMessage, cause.StoppedReason, cause.Build.BuildStatus}
		for _, phase := range cause.Build.Phases {
			for _, context := range phase.Contexts {
				parts = append(parts, context.Message)
			}
		}
		message = strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
	}
	if message == "" {
		return failure.Error
	}
	if failure.Error != "States.TaskFailed" {
		message = failure.Error + ": " + message
	}
	return text.Cut(message, 2000)
}
