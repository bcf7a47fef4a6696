// Package report keeps a pull request's comment, labels and check in step with
// its runs. It works from the records as they are now, so after an outage one
// write makes up for all that were missed.
package report

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// channel names the forge among a run's undelivered messages.
const channel = "pull request"

type Reporter struct {
	*follow.Follower
	// URL returns the deployment's address. While that is empty, nothing is linked.
	URL func(context.Context) (string, error)
}

func (r *Reporter) Show(ctx context.Context, key string, _ []json.RawMessage) (err error) {
	w := &writer{Reporter: r, subject: follow.ParseSubject(key)}
	var ok bool
	if w.repository, w.host, ok = r.Forge(w.subject.Repository); !ok {
		return nil
	}
	if err := w.read(ctx); err != nil {
		return err
	}
	// The check comes last, so that whoever it calls back finds the rest in place.
	steps := []func(context.Context) error{w.comment, w.label, w.check}
	if w.subject.Queued() {
		steps = steps[2:]
	}
	var failure error
	for _, step := range steps {
		failure = errors.Join(failure, step(ctx))
		if _, limited := errors.AsType[*forge.Throttled](failure); limited {
			break
		}
	}
	return errors.Join(failure, w.noteDelivery(ctx, failure))
}

func (w *writer) noteDelivery(ctx context.Context, failure error) (err error) {
	for _, section := range []*Section{w.content.Preview, w.content.Deploy} {
		if section != nil && (failure != nil || section.Run.Undelivered[channel] != "") {
			err = errors.Join(err, w.DB.NoteDelivery(ctx, section.Run.ID, channel, failure))
		}
	}
	return err
}

func (w *writer) read(ctx context.Context) (err error) {
	v := &w.content
	v.Name, v.Style, v.FullDiff = w.Access.Config.Name, w.host.Style(), w.repository.FullDiff
	v.ErrorText = w.Access.Config.ErrorText
	if w.shown, err = store.GetOrZero[shown](ctx, w.DB.Records, w.key()); err != nil {
		return err
	}
	if v.URL, err = w.URL(ctx); err != nil {
		return err
	}
	if v.Record, err = w.Record(ctx, w.subject); err != nil {
		return err
	}
	if v.Preview, err = w.section(ctx, v.Record.Run); err != nil {
		return err
	}
	if err := w.inheritWaivers(ctx); err != nil {
		return err
	}
	v.Deploy, err = w.deploys(ctx, v.Record)
	return err
}

// inheritWaivers lets a merge queue's commit pass with the very denials that were
// waived in its pull request, since the queue drops it before anyone could waive them again.
func (w *writer) inheritWaivers(ctx context.Context) error {
	queued := w.content.Preview
	if !w.subject.Queued() || queued == nil || !slices.ContainsFunc(queued.Stacks, run.Stack.Denied) {
		return nil
	}
	own, err := w.section(ctx, queued.Run.Origin.Previous)
	if err != nil || own == nil {
		return err
	}
	for i, s := range queued.Stacks {
		for _, waived := range own.Stacks {
			if waived.Name() == s.Name() && waived.Gate.Waived() != nil && s.Denied() && s.Policy.SameDenials(waived.Policy) {
				queued.Stacks[i].Plan, queued.Stacks[i].Gate = waived.Plan, waived.Gate
			}
		}
	}
	return nil
}

func (w *writer) section(ctx context.Context, id string) (*Section, error) {
	r, err := w.DB.FindRun(ctx, id)
	if err != nil || r.ID == "" {
		return nil, err
	}
	stacks, err := w.DB.Stacks(ctx, r)
	if err != nil {
		return nil, err
	}
	progress, err := w.Control.Progress(ctx, r, stacks)
	frozen := lo.Associate(stacks, func(s run.Stack) (run.Ref, bool) { return s.Ref, progress.AwaitsLift[s.Index] })
	return &Section{Run: r, Status: progress.Status, Stacks: stacks, Frozen: frozen}, err
}

// deploys gives each stack that the pull request reached as the last run to take it has it.
func (w *writer) deploys(ctx context.Context, record follow.Record) (*Section, error) {
	var all *Section
	latest, statuses, frozen := map[string]run.Stack{}, map[string]run.Status{}, map[run.Ref]bool{}
	for _, id := range record.Deploys {
		section, err := w.section(ctx, id)
		if err != nil {
			return nil, err
		} else if section == nil {
			continue
		}
		all, statuses[id] = section, section.Status
		for _, s := range section.Stacks {
			if slices.ContainsFunc(s.Changes, func(c run.Change) bool { return c.Number == record.Pull.Number }) {
				latest[s.Name()], frozen[s.Ref] = s, section.Frozen[s.Ref]
			}
		}
	}
	if all == nil {
		return nil, nil
	}
	all.Stacks, all.Frozen = slices.Collect(maps.Values(latest)), frozen
	all.Status = run.Run{Request: all.Run.Request, Error: all.Run.Error}.Outcome(all.Stacks)
	for _, s := range all.Stacks {
		if !s.Status.Ended() && all.Status != run.Running {
			// Another pull request's stack may be all that keeps the run going.
			if all.Status = run.Running; s.Status == run.AwaitingApproval || frozen[s.Ref] || statuses[s.Run] == run.Waiting {
				all.Status = run.Waiting
			}
		}
	}
	return all, nil
}

func verdict(v Comment) forge.Verdict {
	switch {
	case v.Preview == nil && v.Record.Pull.State == forge.Open && (v.Record.Hold == follow.Untrusted || v.Record.Hold == follow.PreviewsOff):
		return forge.Held
	case v.Preview == nil:
		return ""
	case !v.Preview.Status.Ended():
		return forge.Pending
	case v.Preview.Status == run.Succeeded || v.Preview.Waived():
		return forge.Passed
	case v.Preview.Status == run.RunFailed:
		return forge.Failed
	}
	return forge.Canceled
}
