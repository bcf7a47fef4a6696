package follow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// maxDeploys bounds the runs that one comment is made from.
const maxDeploys = 20

// visit is one look at a subject. It changes its copy of the record, and
// nothing else until that is stored.
type visit struct {
	*Follower
	Record
	subject    Subject
	repository deployment.Repository
	host       forge.Forge
	events     []forge.Event
	writers    map[string]bool

	// newHead is true when this visit is the first to see the head.
	newHead bool
	// starting is the preview to start, and stopping has those to cancel.
	starting *run.Origin
	stopping []string
	// askedBy has asked for the stacks in replan or, with afresh, for all.
	askedBy string
	replan  []string
	afresh  bool
}

func (f *Follower) pull(ctx context.Context, key string, payloads []json.RawMessage) (err error) {
	v := &visit{Follower: f, subject: ParseSubject(key), writers: map[string]bool{}}
	var ok bool
	if v.repository, v.host, ok = f.Forge(v.subject.Repository); !ok {
		return nil
	}
	hints, err := outbox.Decode[hint](payloads)
	if err != nil {
		return err
	}
	if v.Record, err = f.Record(ctx, v.subject); err != nil {
		return err
	}
	read, err := v.take(ctx, hints)
	if err != nil {
		return err
	}
	if v.subject.Queued() {
		err = v.lookAtGroup(ctx)
	} else {
		err = v.lookAtPull(ctx, read)
	}
	if err != nil || v.Pull.State == "" {
		return err
	}
	return v.commit(ctx)
}

// take reports whether any hint asks for the forge to be read.
func (v *visit) take(ctx context.Context, hints []hint) (read bool, err error) {
	for _, h := range hints {
		v.events, read = append(v.events, h.Events...), read || h.Read || len(h.Events) > 0
		if h.Deploy != "" && !slices.Contains(v.Deploys, h.Deploy) {
			v.Deploys, read = lastOf(slices.Sorted(slices.Values(append(v.Deploys, h.Deploy))), maxDeploys), true
		}
		if v.Run == "" || h.Retry <= v.Run || !v.followed() {
			continue
		}
		retry, err := v.DB.FindRun(ctx, h.Retry)
		if err != nil {
			return false, err
		}
		if pull := retry.Origin.Pull; pull != nil && pull.Head == v.Pull.Head {
			v.drop()
			v.Run, v.Last = retry.ID, retry.ID
			if err := v.noteCovered(ctx); err != nil {
				return false, err
			}
		}
	}
	return read, nil
}

func (v *visit) lookAtPull(ctx context.Context, read bool) error {
	ground, err := v.ground(ctx, v.repository.Name)
	if err != nil {
		return err
	}
	var stale bool
	if v.Wanted, stale, err = ground.under(ctx, v.Record); err != nil || !read && !stale {
		return err
	}
	pull, err := v.host.Pull(ctx, v.subject.ID)
	if errors.Is(err, forge.ErrNotFound) {
		v.DB.Logger().Info("the forge has no such pull request", "pull", v.subject.String())
		if v.Pull.State == forge.Open {
			v.Pull.State = forge.Closed
			v.stop()
		}
		return nil
	} else if err != nil {
		return err
	}
	v.update(pull)
	if pull.State != forge.Open {
		v.stop()
		return nil
	}
	if err := v.readCommands(ctx); err != nil {
		return err
	}
	if v.Run != "" && v.askedBy == "" && !stale {
		return nil
	}
	if v.Hold, err = v.hold(ctx); err != nil {
		return err
	} else if v.Hold != "" {
		v.drop()
		return nil
	}
	return v.start(ctx, v.Last)
}

// update takes in the pull request as it is now.
func (v *visit) update(pull forge.Pull) {
	// A head that was replaced and put back is new too: a command may be for the other.
	var other time.Time
	for _, e := range v.events {
		if e.Head != "" && e.Head != pull.Head && e.At.After(other) {
			other = e.At
		}
	}
	if v.newHead = pull.Head != v.Pull.Head || other.After(v.Since); v.newHead {
		v.Since = pull.Updated
		for _, e := range v.events {
			if e.Head == pull.Head && e.At.After(other) && (v.Since.IsZero() || e.At.Before(v.Since)) {
				v.Since = e.At
			}
		}
	}
	if pull.Head != v.Pull.Head {
		v.Asked, v.Reply = false, Reply{}
	}
	if reopened := pull.State == forge.Open && v.Pull.State != forge.Open; reopened || pull.Head != v.Pull.Head || pull.Branch != v.Pull.Branch {
		v.Hold = ""
		v.drop()
	}
	v.Pull = pull
}

func (v *visit) readCommands(ctx context.Context) error {
	comments, err := v.unanswered(ctx)
	if err != nil || len(comments) == 0 {
		return err
	}
	// They may be for a head that was pushed between the two reads.
	if again, err := v.host.Pull(ctx, v.subject.ID); err != nil {
		return err
	} else if again.Head != v.Pull.Head {
		return &outbox.Later{After: time.Second}
	}
	return v.obey(ctx, comments)
}

func (v *visit) hold(ctx context.Context) (Hold, error) {
	branch, err := v.branchName(ctx, v.repository)
	switch {
	case err != nil || v.Pull.Branch != branch:
		return Elsewhere, err
	case v.Pull.Draft && !v.repository.Drafts && !v.Asked:
		return Draft, nil
	case !v.Access.Previews(v.repository):
		return PreviewsOff, nil
	case v.Asked:
		return "", nil
	}
	if trusted, err := v.trusted(ctx); err != nil || !trusted {
		return Untrusted, err
	}
	return "", nil
}

// lookAtGroup goes by its events, since a queue's commit never changes. Someone
// with write access has queued it.
func (v *visit) lookAtGroup(ctx context.Context) (err error) {
	first := v.Pull.State == ""
	for _, e := range v.events {
		if g := e.Group; v.Pull.State == "" {
			v.Pull = forge.Pull{Number: g.Number, State: forge.Open, Head: g.Head, Ref: g.Ref, Branch: g.Branch, Base: g.Base}
		}
		if e.Kind == forge.GroupDropped {
			v.Pull.State = forge.Closed
			v.stop()
		}
	}
	if !first || v.Pull.State != forge.Open {
		return nil
	}
	v.Asked = true
	if v.Hold, err = v.hold(ctx); err != nil || v.Hold != "" {
		return err
	}
	var queued Record
	if v.Pull.Number != "" {
		if queued, err = v.Follower.Record(ctx, Subject{v.repository.Name, v.Pull.Number}); err != nil {
			return err
		}
	}
	v.Pull.Title, v.Pull.URL, v.Pull.Author = queued.Pull.Title, queued.Pull.URL, queued.Pull.Author
	return v.start(ctx, queued.Last)
}

// start decides on a new preview, which may keep plans of the one before.
func (v *visit) start(ctx context.Context, before string) error {
	last, err := v.DB.FindRun(ctx, before)
	if err != nil {
		return err
	}
	pull := v.Pull
	origin := run.Origin{Previous: last.ID, Replan: v.replan, Pull: &run.Pull{
		Number: pull.Number, Title: pull.Title, URL: pull.URL, Author: pull.Author, Head: pull.Head, Ref: pull.Ref, Merged: v.subject.Queued(),
	}}
	if v.afresh {
		origin.Previous, origin.Replan = "", nil
	} else if !last.Selected() {
		origin.Previous, origin.Replan = last.Origin.Previous, lastOf(slices.Concat(last.Origin.Replan, v.replan), maxCommands)
	}
	v.drop()
	v.starting = &origin
	return v.noteCovered(ctx)
}

func (v *visit) noteCovered(ctx context.Context) error {
	deployed, err := v.DB.Repository(ctx, v.repository.Name)
	v.Covered = deployed.Covered
	return err
}

// stop has the preview canceled, if it is still going.
func (v *visit) stop() {
	if v.Run != "" && !slices.Contains(v.stopping, v.Run) {
		v.stopping = append(v.stopping, v.Run)
	}
	v.starting = nil
}

// drop is stop for a preview that no longer speaks for the pull request.
func (v *visit) drop() {
	v.stop()
	v.Run, v.Wanted = "", nil
}

// commit stores the record together with all that follows from it.
func (v *visit) commit(ctx context.Context) error {
	err := v.DB.Transact(ctx, func(tx records.Tx) (err error) {
		for _, id := range v.stopping {
			err = cmp.Or(err, v.Control.CancelIn(ctx, tx, access.Itself, id))
		}
		if v.starting != nil {
			err = cmp.Or(err, v.submit(ctx, tx))
		}
		if open := records.OpenPullKey(v.subject.Repository, v.subject.ID); v.followed() && !v.subject.Queued() {
			err = cmp.Or(err, store.Create(ctx, tx.Tx, open, v.subject.ID))
		} else {
			tx.Delete(open)
		}
		tx.Enqueue(outbox.Show, v.subject.String(), nil)
		return cmp.Or(err, store.Replace(ctx, tx.Tx, v.subject.key(), v.Record))
	})
	for _, id := range v.stopping {
		err = cmp.Or(err, v.Control.StopStacks(ctx, id))
	}
	return err
}

func (v *visit) submit(ctx context.Context, tx records.Tx) error {
	request := run.Request{Repository: v.repository.Name, Kind: run.Preview, Select: run.SinceBase, Base: v.Pull.Branch}
	if v.subject.Queued() {
		request.Commit, request.Base = v.Pull.Head, v.Pull.Base
	}
	r, err := v.Control.SubmitIn(ctx, tx, access.Itself, request, *v.starting)
	if v.Run, v.Last = r.ID, r.ID; v.askedBy != "" {
		event := audit.Event{Action: "plan", Repository: v.repository.Name, Run: r.ID, Detail: "pull request " + v.Pull.Number + " at " + v.Pull.Head}
		tx.Audit(access.Actor{Name: v.askedBy, Channel: v.repository.Provider}, event)
	}
	return err
}
