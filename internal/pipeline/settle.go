package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
)

const noRule = "no rule in deployment.yaml matches this stack: ask the operator to add one"

var localRule = deployment.Rule{Approval: deployment.Approval{Count: 1, Timeout: deployment.DefaultApprovalTimeout}}

// RuleFor returns the operator's rule for a stack. A local run needs none.
func (p *Pipeline) RuleFor(r run.Run, name string) (deployment.Rule, bool) {
	if r.Local() {
		return localRule, true
	}
	if p.Config == nil {
		return deployment.Rule{}, false
	}
	return p.Config.RuleFor(r.Request.Repository, name)
}

// review reads a plan job, and puts a plan with changes before its gate.
func (p *Pipeline) review(ctx context.Context, in step.State) (step.State, error) {
	s, err := p.Stack(ctx, refOf(in))
	if err == nil && s.Runs(in.Job) {
		s, err = p.absorb(ctx, s, in.Failure, true)
	}
	if err != nil {
		return in, err
	}
	if s.Status.Ended() || s.Status.InJob() {
		return to(in, step.ToSettle), nil
	}
	return p.route(ctx, in, s)
}

// settle is where every other path leads: the end of an apply, a wait that
// timed out, or a step that kept failing. It goes by the records alone.
func (p *Pipeline) settle(ctx context.Context, in step.State) (step.State, error) {
	s, err := p.updateStack(ctx, refOf(in), func(s *run.Stack) error {
		if s.Status.InJob() || s.Status.Ended() && s.Token == "" {
			return store.ErrKeep
		}
		if err := p.dismiss(ctx, *s); err != nil {
			return err
		}
		// Without its token the stack can be given no job that nothing would start.
		s.Token = ""
		if !s.Status.Ended() && in.Job == "" && in.Failure != nil && in.Failure.Error != "States.Timeout" {
			s.End(run.Failed, "a step kept failing: "+describe(in.Failure))
		}
		return nil
	})
	if err == nil && s.Status.InJob() {
		s, err = p.settleJob(ctx, in, s)
	}
	if err == nil && !s.Status.Ended() {
		if _, err = p.advance(ctx, s.Ref); err == nil {
			s, err = p.Stack(ctx, s.Ref)
		}
	}
	if err != nil {
		return in, err
	}
	return p.route(ctx, in, s)
}

func (p *Pipeline) settleJob(ctx context.Context, in step.State, s run.Stack) (run.Stack, error) {
	if !s.Runs(in.Job) {
		// Either the wait failed just as this job was granted, or this call is a late repeat.
		j, err := store.GetOrZero[run.Job](ctx, p.Records, jobKey(s.Job().ID))
		if err != nil {
			return s, err
		}
		if j.Claimed() {
			return s, &step.Busy{Reason: s.Name() + " is in a later job"}
		} else if in.Failure == nil {
			// Back in its wait, the execution is sent on to the job.
			return s, nil
		}
	}
	return p.absorb(ctx, s, in.Failure, false)
}

// route frees what a stack no longer needs, and says where its execution goes.
func (p *Pipeline) route(ctx context.Context, in step.State, s run.Stack) (step.State, error) {
	out := to(in, s.Next())
	if out.Next != step.ToEnd {
		out.Timeout = max(1, int(math.Ceil(s.Patience(p.Now()).Seconds())))
	}
	return out, p.letGo(ctx, s)
}

// letGo wakes whoever waits for the stack's slot, or for its end.
func (p *Pipeline) letGo(ctx context.Context, s run.Stack) error {
	r, err := p.Run(ctx, s.Run)
	if err != nil {
		return err
	}
	if err := errors.Join(p.recordDecisions(ctx, s), p.release(ctx, r, s), p.announce(ctx, r)); err != nil || !s.Status.Ended() {
		return err
	}
	return errors.Join(p.tellWatchers(ctx, s.Ref), p.noteStack(ctx, r, s))
}

// absorb closes the stack's job and reads it back. The ledger is written
// before the stack, because dependants read it as soon as they see the end.
// Only a reviewed plan reaches its gate.
func (p *Pipeline) absorb(ctx context.Context, s run.Stack, cause *step.Failure, reviewed bool) (run.Stack, error) {
	j, err := p.closeJob(ctx, s.CurrentJob(), cause)
	if err != nil {
		return s, err
	}
	facts, err := p.standing(ctx, s)
	if err != nil {
		return s, err
	}
	head, err := p.keptHead(ctx, s)
	if err != nil {
		return s, err
	}
	next := s
	next.Absorb(j, facts, head.Holder())
	if err := p.doubtDrift(ctx, &next, facts.Ledger); err != nil {
		return s, err
	}
	if next.Plan != nil && next.Plan.Attempt == j.Attempt && next.Kind != run.Drift {
		policy, err := p.checkPolicy(ctx, facts.Run, next, reviewed)
		if err != nil {
			return s, err
		}
		next.Enforce(policy)
	}
	if next.Status == run.Planning {
		switch rule, ok := p.RuleFor(facts.Run, s.Name()); {
		case !reviewed:
			next.End(run.Failed, "the plan could not be reviewed: "+describe(cause))
		case !ok:
			next.End(run.Blocked, noRule)
		default:
			if err := p.openGate(ctx, &next, run.GateFacts{Facts: facts, Rule: rule, Lock: head.Holder()}); err != nil {
				return s, err
			}
		}
	}
	if err := p.record(ctx, s, next, j); err != nil {
		return s, err
	}
	if next.NextRound(); s.Gate != nil && next.Gate == nil {
		// The decisions are about to leave the record.
		if err := p.recordDecisions(ctx, s); err != nil {
			return s, err
		}
	}
	return p.updateStack(ctx, s.Ref, func(stored *run.Stack) error {
		if !stored.Runs(j.ID) {
			return store.ErrKeep
		}
		next.CanceledBy = stored.CanceledBy
		*stored = next
		return nil
	})
}

func (p *Pipeline) openGate(ctx context.Context, s *run.Stack, facts run.GateFacts) (err error) {
	if !facts.Run.Local() {
		facts.Config = p.Config
	}
	if facts.Rule.Approval.UnlessReviewed {
		if facts.Review, err = p.reviewOf(ctx, *s); err != nil {
			return err
		}
	}
	s.OpenGate(facts)
	return nil
}

// record writes what a deploy's job means for the ledger and the audit trail.
func (p *Pipeline) record(ctx context.Context, s, next run.Stack, j run.Job) error {
	result := j.Result
	if s.Kind != run.Deploy {
		return nil
	}
	// A plan without changes has only now said what it was given.
	s.Given = next.Given
	if next.Status.Clean() || result.Outcome == job.Stale {
		_, err := store.Update(ctx, p.Records, ledgerKey(s.Repository, s.Name()), func(l *run.Ledger) error {
			if result.Outcome == job.Stale {
				l.UndoApply(s)
				return nil
			}
			if result.Exported {
				l.Export(s, j.ExportsKey())
			}
			l.Settle(s, result.Outputs)
			l.Bind(next)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if s.Status != run.Applying {
		return nil
	}
	why := "approved by " + strings.Join(s.Approvers(), ", ")
	if len(s.Approvers()) == 0 {
		why = "its rule asked nobody"
	}
	if s.Gate.Reviewed != "" {
		why += "; reviewed in pull request " + s.Gate.Reviewed
	}
	return p.Record(ctx, Itself, run.Event{
		Action: "apply", Repository: s.Repository, Run: s.Run, Stack: s.Name(), Digest: s.Plan.Digest,
		Detail: fmt.Sprintf("%s; %s", result.Outcome, why),
	})
}
