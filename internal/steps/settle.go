package steps

import (
	"cmp"
	"context"
	"math"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
)

// review reads a plan job, and puts a plan with changes before its gate.
func (p *Steps) review(ctx context.Context, in step.State) (step.State, error) {
	s, err := p.endJob(ctx, refOf(in), in.Job, in.Failure, true)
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
func (p *Steps) settle(ctx context.Context, in step.State) (step.State, error) {
	s, err := p.ChangeStack(ctx, refOf(in), func(_ records.Tx, s *run.Stack) error {
		if s.Status.InJob() {
			return nil
		}
		// Without its token the stack can be given no job that nothing would start.
		err := p.replaceToken(ctx, s, "")
		if !s.Status.Ended() && in.Job == "" && in.Failure != nil && in.Failure.Error != "States.Timeout" {
			s.End(run.Failed, "a step kept failing: "+describe(in.Failure))
		}
		return err
	})
	if err == nil && s.Status.InJob() {
		s, err = p.settleJob(ctx, in, s)
	}
	if err == nil && s.AwaitsPeers() {
		s, err = p.openAwaitedGate(ctx, s.Ref)
	}
	if err == nil && !s.Status.Ended() {
		if _, err = p.advance(ctx, s.Ref); err == nil {
			s, err = p.DB.Stack(ctx, s.Ref)
		}
	}
	if err != nil {
		return in, err
	}
	return p.route(ctx, in, s)
}

func (p *Steps) settleJob(ctx context.Context, in step.State, s run.Stack) (run.Stack, error) {
	if !s.Runs(in.Job) {
		// Either the wait failed just as this job was granted, or this call is a late repeat.
		j, err := p.DB.Job(ctx, s.Job().ID)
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
	return p.endJob(ctx, s.Ref, s.Job().ID, in.Failure, false)
}

// route says where the execution of a stack that is between jobs goes.
func (p *Steps) route(ctx context.Context, in step.State, s run.Stack) (step.State, error) {
	out := to(in, s.Next())
	if out.Next != step.ToEnd {
		out.Timeout = max(1, int(math.Ceil(s.Patience(p.DB.Now()).Seconds())))
	}
	return out, p.wakeOthers(ctx, s)
}

// endJob reads a job back into its stack, if the stack is still in it. A job
// without a result is given one, so that no runner can claim it later. Only a
// reviewed plan reaches its gate.
func (p *Steps) endJob(ctx context.Context, ref run.Ref, id string, cause *step.Failure, reviewed bool) (run.Stack, error) {
	// The policies are slow and their verdict cannot change, so a conflict does not repeat them.
	var policy *run.Policy
	return p.ChangeStack(ctx, ref, func(tx records.Tx, s *run.Stack) error {
		if !s.Runs(id) {
			return nil
		}
		j, jobErr := tx.Job(ctx, id)
		facts, factsErr := Standing(ctx, p.DB, tx.Reader, *s)
		head, err := p.states().HeadOf(ctx, *s)
		if err := cmp.Or(jobErr, factsErr, err, p.replaceToken(ctx, s, "")); err != nil {
			return err
		}
		j.Result = cmp.Or(j.Result, new(lost(id, cause)))
		tx.Put(records.JobKey(id), j)

		before := *s
		s.ApplyResult(j, facts, head.Holder())
		if s.Kind == run.Migrate {
			return p.endMigration(ctx, tx, s, j)
		} else if s.Plan != nil && s.Plan.Attempt == j.Attempt {
			err = p.checkState(ctx, tx, s, facts)
		}
		err = cmp.Or(err, p.drift().Doubt(ctx, s, facts.Ledger))
		if err == nil && s.Plan != nil && s.Plan.Attempt == j.Attempt && s.Kind != run.Drift {
			if policy == nil {
				policy, err = p.checkPolicy(ctx, facts.Run, *s, reviewed)
			}
			s.Enforce(policy)
		}
		if s.Status == run.Planning && !reviewed {
			s.End(run.Failed, "the plan could not be reviewed: "+describe(cause))
		} else if s.Status == run.Planning && err == nil {
			err = p.openGate(ctx, s, run.GateFacts{Facts: facts, Lock: head.Holder()})
		}
		if s.Kind == run.Deploy {
			err = cmp.Or(err, tx.UpdateHome(ctx, s.Repository, s.StateID, func(home *run.Home) { home.EndJob(before, *s, j, facts.Now) }))
			facts.Ledger.EndJob(before, *s, j)
			tx.Put(records.LedgerKey(s.Repository, s.Name()), facts.Ledger)
		}
		if j.Kind == job.Apply && j.Claimed() {
			tx.Audit(access.Itself, audit.Applied(before, j.Result.Outcome))
		}
		s.NextRound()
		return err
	})
}

func (p *Steps) openGate(ctx context.Context, s *run.Stack, facts run.GateFacts) (err error) {
	rule, ok := p.Access.RuleFor(s.Repository, s.Name())
	if !ok {
		s.End(run.Blocked, access.NoRule)
		return nil
	}
	if peer, err := pendingPeer(ctx, p.DB, facts.Run, *s); err != nil || peer != nil {
		s.AwaitPeers()
		return err
	}
	if err := blockByWitness(ctx, p.DB, facts.Run, s); err != nil || s.Status.Ended() {
		return err
	}
	if facts.Handovers, err = handoverCautions(ctx, p.DB, facts.Run, *s); err != nil {
		return err
	}
	facts.Rule = p.Access.ApprovalRule(rule, facts.Run, *s)
	if facts.UnappliedUpstreams, err = unappliedUpstreams(ctx, p.DB, p.Access, *s); err != nil {
		return err
	}
	if facts.RepeatsStopped, err = repeatsStopped(ctx, p.DB, *s, facts.Ledger.Stopped); err != nil {
		return err
	}
	if rule.Approval.UnlessReviewed {
		if facts.Review, err = reviewOf(ctx, p.DB, *s); err != nil {
			return err
		}
	}
	s.OpenGate(facts)
	if why := p.Access.Unapprovable(*s); why != "" {
		s.End(run.Blocked, why)
	}
	return nil
}
