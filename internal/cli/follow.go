package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

const (
	// frame is the least time between two readings of a run, and the spinner's pace.
	frame = 100 * time.Millisecond
	// quiet is how long nothing may change before a stall is looked for.
	quiet = 5 * time.Second
	// A deployment is polled less and less often while nothing changes.
	firstPoll, slowestPoll = 250 * time.Millisecond, 3 * time.Second
)

// errInterrupted says that a signal ended the watching, not the run.
var errInterrupted = errors.New("interrupted")

// follower takes one run as far as it will go.
type follower struct {
	*session
	run api.Run
	// local is true for the caller's own run, which a signal cancels.
	local bool
	// ask allows the question, where someone is there to answer.
	ask bool
	// enough ends the following early. It may be nil.
	enough func(api.Run) bool

	// progress is nil while logs are streamed in its place.
	progress *progress
	warned   []string
	// shown has the plans that have been printed, and answered those that got an answer.
	shown, answered map[api.RunPlanRef]bool
	canceled        bool
}

// follower starts catching signals, so make it before the call that sets a run going.
func (s *session) follower() *follower {
	if s.signals == nil {
		s.signals = catchInterrupts(s.hangUp)
	}
	return &follower{session: s, shown: map[api.RunPlanRef]bool{}, answered: map[api.RunPlanRef]bool{}}
}

// follow returns when the run has ended, or waits for a person who is not here.
func (f *follower) follow(ctx context.Context, r api.Run) error {
	f.progress = newProgress(f.view(), r)
	defer f.progress.clear()
	f.saw(r)
	if f.host != nil {
		// The host leaves a deployment's jobs to its server, while that runs.
		f.local = r.Local
		f.host.Attend(r.ID)
	}
	poll := firstPoll
	for {
		var changed <-chan struct{}
		if f.host != nil {
			changed = f.host.Changed()
		}
		began, before := time.Now(), f.run
		if err := f.read(ctx); err != nil {
			return err
		}
		switch {
		case f.run.Status.Ended(), f.enough != nil && f.enough(f.run):
			return nil
		case f.run.Status == run.Waiting && !f.canceled:
			if goOn, err := f.question(ctx); !goOn || err != nil {
				return err
			}
			continue
		case onlyWaits(f.run) && !f.canceled:
			// The condition may hang on one of these plans, so they are not left until it is met.
			if goOn, err := f.question(ctx); err != nil {
				return err
			} else if goOn {
				continue
			} else if slices.ContainsFunc(having(f.run, run.AwaitingApproval), f.leftOpen) {
				return fmt.Errorf("%w: nothing was decided, and run %s waits\nCarry it on with: %s", errInterrupted, f.run.ID, f.suggest("resume", f.run.ID))
			}
		}
		if poll = min(poll*3/2, slowestPoll); !slices.EqualFunc(before.Stacks, f.run.Stacks, sameStatus) {
			poll = firstPoll
		}
		// A run of thousands of stacks is slow to read, and the jobs need the time more.
		rest := max(frame, 4*time.Since(began))
		if f.host == nil {
			rest = max(poll, time.Since(began))
		}
		if err := f.wait(ctx, rest, changed); err != nil {
			return err
		}
	}
}

// onlyWaits reports whether a stack waits for a condition, while no other has a job.
func onlyWaits(r api.Run) bool {
	return slices.ContainsFunc(r.Stacks, func(s api.Stack) bool { return s.Wait != nil }) &&
		len(having(r, run.AwaitingApproval)) > 0 && len(having(r, run.Planning, run.Applying)) == 0
}

// leftOpen reports whether the user was asked about a plan, and left without an answer.
func (f *follower) leftOpen(s api.Stack) bool { return f.shown[planRef(s)] && !f.answered[planRef(s)] }

func sameStatus(a, b api.Stack) bool { return a.Status == b.Status }

func (f *follower) read(ctx context.Context) error {
	r, err := f.poll(ctx, f.run.ID)
	if ctx.Err() != nil {
		return f.stoppedWatching()
	} else if err != nil {
		return fmt.Errorf("following run %s: %w", f.run.ID, err)
	}
	f.saw(r)
	return nil
}

func (f *follower) saw(r api.Run) {
	f.run, f.document = r, runDocument(r)
	fresh := lo.Uniq(lo.Without(r.Warnings, f.warned...))
	f.warnAll(fresh)
	if f.warned = append(f.warned, fresh...); f.progress != nil {
		f.progress.update(r)
	}
}

// wait lets at least rest go by, and then waits for changed, unless that is nil.
func (f *follower) wait(ctx context.Context, rest time.Duration, changed <-chan struct{}) error {
	ticker := time.NewTicker(frame)
	defer ticker.Stop()
	rested, silence := time.After(rest), time.After(max(rest, quiet))
	var wake <-chan struct{}
	for {
		select {
		case <-ticker.C:
			f.progress.draw()
		case <-rested:
			if wake = changed; changed == nil {
				return nil
			}
		case <-wake:
			return nil
		case <-silence:
			return f.checkStall(ctx)
		case <-f.signals.arrived:
			return f.interrupt(ctx)
		}
	}
}

func (f *follower) checkStall(ctx context.Context) error {
	if f.host == nil {
		return nil
	}
	stalled, err := f.host.Stalled(ctx, f.run.ID)
	if stalled {
		return fmt.Errorf("run %s waits for another run, whose process has died\nCarry both on with: %s", f.run.ID, f.suggest("resume"))
	}
	return err
}

// interrupt answers a signal. It returns nil when the following goes on.
func (f *follower) interrupt(ctx context.Context) error {
	// Whoever rejects or cancels one stack did not ask to stop the others.
	if !f.local || f.enough != nil {
		f.leaving()
		return f.stoppedWatching()
	}
	if f.leaving() {
		return fmt.Errorf("%w: run %s has not ended", errInterrupted, f.run.ID)
	}
	if f.canceled {
		return nil
	}
	f.canceled = true
	f.errs.Linef("\nCanceling, and waiting for the engine to write its state. Press Ctrl-C again to leave now.")
	_, err := f.client.Cancel(ctx, f.run.ID, api.Cancel{})
	if err != nil && f.read(ctx) == nil && f.run.Status.Ended() {
		return nil
	}
	return err
}

func (f *follower) stoppedWatching() error {
	return fmt.Errorf("%w: stopped watching, and run %s goes on\nSee it with: %s", errInterrupted, f.run.ID, f.suggest("show", f.run.ID))
}

// followToEnd follows a run, reports on it and sets the exit status.
func (f *follower) followToEnd(ctx context.Context, r api.Run) error {
	if err := f.follow(ctx, r); err != nil {
		return err
	}
	f.status = exitStatus(f.run)
	return f.conclude(ctx)
}

func exitStatus(r api.Run) int {
	switch {
	case r.Status == run.Waiting:
		return exitWaiting
	case r.Status != run.Succeeded:
		return exitFailed
	case len(having(r, run.Drifted)) > 0:
		return exitDrift
	}
	return exitDone
}

// having returns a run's stacks that have one of the statuses.
func having(r api.Run, statuses ...run.StackStatus) []api.Stack {
	return slices.DeleteFunc(slices.Clone(r.Stacks), func(s api.Stack) bool { return !slices.Contains(statuses, s.Status) })
}

func paths(stacks []api.Stack) []string {
	return lo.Map(stacks, func(s api.Stack, _ int) string { return s.Path })
}

// planRef names the gate too, so that an answer never counts at a later one.
func planRef(s api.Stack) api.RunPlanRef {
	return api.RunPlanRef{Stack: s.Path, Digest: s.Digest, Gate: lo.FromPtr(s.Approval).Gate}
}

func planRefs(stacks []api.Stack) []api.RunPlanRef {
	return lo.Map(stacks, func(s api.Stack, _ int) api.RunPlanRef { return planRef(s) })
}

func runDocument(r api.Run) api.Run {
	r.Stacks = list(r.Stacks)
	return r
}
