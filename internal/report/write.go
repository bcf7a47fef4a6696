package report

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// shown is what the forge has been told. A part is marked unknown before it is
// written, since a write can take effect and still fail.
type shown struct {
	// Posted is true once there may be a comment, and Comment is its id if that is known.
	Posted  bool   `json:"posted,omitempty"`
	Comment string `json:"comment,omitempty"`
	// Stage and Body hash what the comment was made from, and its text.
	Stage string `json:"stage,omitempty"`
	Body  string `json:"body,omitempty"`
	// Edits has the times of the latest writes of the comment.
	Edits []time.Time `json:"edits,omitempty"`
	// Labels are those that are set or, while Labelling, may be.
	Labels    []string `json:"labels,omitempty"`
	Labelling bool     `json:"labelling,omitempty"`
	// Check is the last one set, for the run Checked.
	Check   forge.Check `json:"check,omitzero"`
	Checked string      `json:"checked,omitempty"`
}

// writer is one report on one subject.
type writer struct {
	*Reporter
	subject    follow.Subject
	repository deployment.Repository
	host       forge.Forge
	content    Comment
	shown      shown
}

func (w *writer) key() store.Key {
	return store.Key{Partition: "shown/" + w.subject.Repository, Sort: w.subject.ID}
}

func (w *writer) save(ctx context.Context) error {
	_, err := store.Upsert(ctx, w.DB.Records, w.key(), func(stored *shown) error {
		*stored = w.shown
		return nil
	})
	return err
}

// write stores the record as it is, writes to the forge, and stores it as done leaves it.
func (w *writer) write(ctx context.Context, do func() error, done func()) error {
	if err := w.save(ctx); err != nil {
		return err
	}
	if err := do(); errors.Is(err, forge.ErrRefused) || errors.Is(err, forge.ErrNotFound) {
		w.DB.Logger().Warn("the forge will not take a report", "pull", w.subject.String(), "error", err)
	} else if err != nil {
		return err
	}
	done()
	return w.save(ctx)
}

func (w *writer) check(ctx context.Context) error {
	record := w.content.Record
	want := forge.Check{Name: w.content.Name, Commit: record.Pull.Head, Verdict: verdict(w.content), Title: w.content.Title(), URL: w.content.RunURL(record.Run)}
	want.Title = text.Prefix(want.Title, 140)
	if !w.subject.Queued() {
		want.Number = record.Pull.Number
	}
	// A pass is withdrawn with its preview, or it would count until the next one has begun.
	old := w.shown.Check
	if withdrawn := old.Commit == want.Commit && want.Verdict == "" && old.Verdict == forge.Passed; withdrawn ||
		old.Verdict == forge.Pending && (old.Commit != want.Commit || want.Verdict == "") {
		old.Verdict, old.Title = forge.Canceled, "This plan no longer applies"
		if err := w.setCheck(ctx, old, ""); err != nil {
			return err
		}
	}
	if want.Verdict == "" || want == w.shown.Check && record.Run == w.shown.Checked {
		return nil
	}
	if want.Verdict == forge.Held {
		// A check is the commit's, and anyone can propose a colleague's commit from a fork.
		if shared, err := w.Previewed(ctx, w.subject.Repository, want.Commit); err != nil || shared {
			return err
		}
	}
	return w.setCheck(ctx, want, record.Run)
}

func (w *writer) setCheck(ctx context.Context, check forge.Check, runID string) error {
	w.shown.Check = check
	w.shown.Check.Verdict, w.shown.Check.Title = forge.Pending, ""
	return w.write(ctx, func() error { return w.host.Check(ctx, check) }, func() { w.shown.Check, w.shown.Checked = check, runID })
}

// label leaves the labels alone while a preview runs, so that they do not flicker.
func (w *writer) label(ctx context.Context) error {
	var want []string
	switch preview, names := w.content.Preview, w.repository.Labels; {
	case preview == nil:
	case !preview.Status.Ended():
		return nil
	case preview.Totals().Destroy > 0:
		want = []string{names.Destroy}
	case preview.NoChanges():
		want = []string{names.NoChanges}
	}
	want = slices.DeleteFunc(want, func(name string) bool { return name == "" || name == deployment.NoLabel })
	if slices.Equal(want, w.shown.Labels) && !w.shown.Labelling {
		return nil
	}
	remove := slices.DeleteFunc(w.shown.Labels, func(name string) bool { return slices.Contains(want, name) })
	w.shown.Labels, w.shown.Labelling = slices.Concat(remove, want), true
	return w.write(ctx,
		func() error { return w.host.Label(ctx, w.subject.ID, want, remove) },
		func() { w.shown.Labels, w.shown.Labelling = want, false })
}
