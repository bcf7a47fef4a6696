package steps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
)

// wait is Turn and Approval. It stores the token and then looks again, so a
// change that came first is seen here and a later one finds the token.
func (p *Steps) wait(ctx context.Context, in step.State, where step.Next, token string) (step.State, error) {
	if token == "" {
		return in, errors.New("the step has no task token")
	}
	_, err := p.ChangeStack(ctx, refOf(in), func(_ records.Tx, s *run.Stack) error {
		s.WaitingIn = where
		return p.replaceToken(ctx, s, token)
	})
	if err != nil {
		return in, err
	}
	return to(in, where), p.Reconcile(ctx, refOf(in))
}

// replaceToken answers the token that is about to be forgotten. Mostly it is dead.
// But a step that was given up for failed can still run, long after its repeat
// has stored the only token that wakes the execution.
func (p *Steps) replaceToken(ctx context.Context, s *run.Stack, token string) (err error) {
	if s.Token != token {
		err = p.wake(ctx, *s)
	}
	s.Token = token
	return err
}

// Reconcile moves a stack as far as it can go now. It is always safe.
func (p *Steps) Reconcile(ctx context.Context, ref run.Ref) error {
	queuedIn, err := p.advance(ctx, ref)
	if err != nil || queuedIn == nil {
		return err
	}
	return p.dispatch(ctx, *queuedIn)
}

// advance acts on a stack's verdict. It returns the pool in whose queue the stack now is, if any.
func (p *Steps) advance(ctx context.Context, ref run.Ref) (queuedIn *pool, err error) {
	var watched run.Ref
	for {
		var verdict run.Verdict
		s, err := p.ChangeStack(ctx, ref, func(tx records.Tx, s *run.Stack) error {
			if verdict, queuedIn = (run.Verdict{}), nil; s.Status.Ended() || s.Status.InJob() {
				return nil
			}
			facts, err := p.facts(ctx, tx, *s)
			if err != nil {
				return err
			}
			switch verdict = run.Judge(*s, facts); {
			case verdict.End != "":
				s.End(verdict.End, verdict.Detail)
				s.CanceledBy = cmp.Or(s.CanceledBy, verdict.CanceledBy)
			case verdict.Replan != "":
				s.Replan(verdict.Replan)
			case verdict.Await != nil:
				s.Await(verdict)
			case verdict.Start && s.InItsWait():
				queuedIn = new(p.poolOf(facts.Run))
				return store.Create(ctx, tx.Tx, records.QueueKey(queuedIn.name, s.Place()), ref)
			}
			return nil
		})
		switch {
		case err != nil:
			return nil, err
		case s.Status.Ended() || s.Status.InJob() || !s.InItsWait() || verdict.OpenGate:
			return nil, p.wake(ctx, s)
		case verdict.Behind == nil || *verdict.Behind == watched:
			return queuedIn, nil
		}
		// Many stacks may wait for one, so no commit checks it. The loop looks once more instead.
		watched = *verdict.Behind
		if err := store.Ensure(ctx, p.DB.Records, records.WatcherKey(watched, ref), ref); err != nil {
			return nil, err
		}
	}
}

// wake sends a waiting execution to the stack's job, or else to Settle, which
// reads the record and knows where to go.
func (p *Steps) wake(ctx context.Context, s run.Stack) error {
	if s.Token == "" {
		return nil
	}
	out := to(step.State{Run: s.Run, Stack: s.Index}, step.ToSettle)
	if s.Status.InJob() {
		out.Next, out.Job = step.Next(s.Job().Kind.Runner()), s.Job().ID
	}
	raw, err := json.Marshal(out)
	if err != nil {
		return err
	}
	if err := p.Machine.Wake(ctx, s.Token, raw); !errors.Is(err, ErrTokenGone) {
		return err
	}
	return nil
}

// wakeOthers moves on whoever waits for the slot that a stack had, for its end or for its plan.
func (p *Steps) wakeOthers(ctx context.Context, s run.Stack) error {
	r, err := p.DB.Run(ctx, s.Run)
	if err == nil && len(s.Jobs) > 0 {
		err = p.dispatch(ctx, p.poolOf(r))
	}
	if err != nil || !s.Status.Ended() && !r.ComparesPlans {
		return err
	}
	watchers, err := store.List[run.Ref](ctx, p.DB.Records, records.All(records.WatcherKey(s.Ref, run.Ref{})))
	if err != nil {
		return err
	}
	return store.Each(watchers, func(ref run.Ref) error {
		if err := p.Reconcile(ctx, ref); err != nil || !s.Status.Ended() {
			return err
		}
		return store.Remove(ctx, p.DB.Records, records.WatcherKey(s.Ref, ref))
	})
}
