package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

// stream prints a preview's logs as they grow, one stack after another, and then
// its result. Nobody else waits for this plan, so a signal cancels it.
func (f *follower) stream(ctx context.Context, r api.Run) error {
	f.run, f.local, f.document = r, true, runDocument(r)
	pause := time.Second
	if f.host != nil {
		f.host.Attend(r.ID)
		pause = firstPoll
	}
	f.errs.Linef("Planning the working tree in run %s.", r.ID)
	// A signal hangs up on a deployment, which must still hear of it.
	calls := context.WithoutCancel(ctx)
	f.progress = &progress{view: f.view(), warned: map[string]bool{}}
	// The logs are progress, so under --json they leave stdout to the document.
	logs := logReader{session: f.session, to: f.view(), tails: map[string]*tail{}}
	for {
		r, err := patiently(ctx, f.session, func() (api.Run, error) { return f.client.Run(ctx, f.run.ID) })
		if err == nil {
			f.run, f.document = r, runDocument(r)
			f.warnAll(f.progress.newWarnings(r))
			err = logs.inTurn(ctx, r)
		}
		if ctx.Err() != nil {
			return f.abandon(calls)
		} else if err != nil {
			return fmt.Errorf("following run %s: %w", f.run.ID, err)
		} else if r.Status.Ended() {
			break
		}
		select {
		case <-time.After(pause):
		case <-f.signals.arrived:
			if f.host == nil {
				return f.abandon(calls)
			} else if err := f.interrupt(calls); err != nil {
				return err
			}
		}
	}
	if f.run.Status == run.Succeeded && len(f.run.Stacks) == 0 {
		f.view().Linef("Nothing to plan: no stack differs. Name one, or use `stepform plan --all`.")
		return nil
	}
	for _, s := range f.run.Stacks {
		f.shown[planRef(s)] = true
	}
	f.status = exitStatus(f.run)
	return f.conclude(ctx)
}

func (f *follower) abandon(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, 5*time.Second)
	defer stop()
	f.leaving()
	if _, err := f.client.Cancel(ctx, f.run.ID, api.Cancel{}); err != nil {
		return f.stoppedWatching()
	}
	return fmt.Errorf("%w: run %s is canceled", errInterrupted, f.run.ID)
}

// inTurn prints what is new, as far as the first stack that is still at work.
func (l *logReader) inTurn(ctx context.Context, r api.Run) error {
	// A stack that waits for a slot must not hold up those that have one.
	stacks := slices.DeleteFunc(slices.Clone(r.Stacks), func(s api.Stack) bool { return s.Status == run.Queued })
	if i := slices.IndexFunc(stacks, func(s api.Stack) bool { return l.last != nil && s.Path == l.last.path }); i > 0 {
		stacks = slices.Concat(stacks[i:], stacks[:i])
	}
	for _, s := range stacks {
		if l.tails[s.Path] == nil {
			l.tails[s.Path] = &tail{path: s.Path}
		}
		t := l.tails[s.Path]
		if err := l.catchUp(ctx, r.ID, t, r.Status.Ended()); err != nil || !t.done && l.last == t && !r.Status.Ended() {
			return err
		}
	}
	return nil
}
