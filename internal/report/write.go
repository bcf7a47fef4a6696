package report

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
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

func (w *writer) key() store.Key { return records.ShownKey(w.subject.Repository, w.subject.ID) }

func (w *writer) save(ctx context.Context) error {
	return store.Set(ctx, w.DB.Records, w.key(), w.shown)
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

// GitHub takes 80 writes a minute and 500 an hour, for all pull requests
// together. So a result is written at once, until there have been burst edits
// within the window, and mere progress waits longer the more there have been.
const (
	burst  = 12
	window = 10 * time.Minute
	pause  = 30 * time.Second
)

func hash(parts ...any) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendln(nil, parts...)))
}

// stage hashes what is worth an edit at once, and reports whether a run is moving.
func stage(v Comment) (sum string, moving bool) {
	r := v.Record
	parts := []any{v.URL, v.FullDiff, v.ErrorText, r.Pull.Head, r.Hold, r.Reply, r.Pull.State == forge.Open || v.Preview != nil}
	for _, section := range []*Section{v.Preview, v.Deploy} {
		if section == nil {
			continue
		}
		parts = append(parts, section.Run.ID, section.Status)
		if section.Status == run.Running {
			moving = true
			continue
		}
		var stacks []string
		for _, s := range section.Stacks {
			stacks = append(stacks, fmt.Sprintln(s.Ref, s.Status, len(s.Jobs), s.Gate.Approvers(), s.Gate.Waived() != nil, s.Wait != nil, section.Frozen[s.Ref]))
		}
		parts = append(parts, slices.Sorted(slices.Values(stacks)))
	}
	return hash(parts...), moving
}

// due says when the comment may next be written.
func (w *writer) due(newStage, moving bool) time.Time {
	edits := w.shown.Edits
	switch {
	case w.shown.Comment == "" && moving && w.content.Deploy == nil && w.content.Record.Reply.Refusal == "":
		// People are notified of a comment's first text alone, so that should be the result.
		return w.content.Preview.Run.Created.Add(2 * pause)
	case len(edits) == 0 || newStage && len(edits) < burst:
		return time.Time{}
	case newStage:
		return edits[len(edits)-1].Add(pause)
	}
	return edits[len(edits)-1].Add(pause * time.Duration(len(edits)))
}

func (w *writer) comment(ctx context.Context) error {
	v, now := w.content, w.DB.Now()
	news := verdict(v) != "" || v.Deploy != nil || v.Record.Reply.Refusal != "" || v.Record.Asked
	sum, moving := stage(v)
	if !news && !w.shown.Posted || sum == w.shown.Stage && !moving {
		return nil
	}
	w.shown.Edits = slices.DeleteFunc(w.shown.Edits, func(at time.Time) bool { return now.Sub(at) > window })
	if due := w.due(sum != w.shown.Stage, moving); due.After(now) {
		return w.DB.Outbox.AddAt(ctx, outbox.Show, w.subject.String(), due)
	}
	body, err := w.render(ctx)
	if err != nil || hash(body) == w.shown.Body {
		return err
	}
	w.shown.Posted, w.shown.Stage, w.shown.Body = true, "", ""
	return w.write(ctx, func() error { return w.post(ctx, body) }, func() {
		w.shown.Stage, w.shown.Body, w.shown.Edits = sum, hash(body), append(w.shown.Edits, now)
	})
}

func (w *writer) render(ctx context.Context) (body string, failure error) {
	v := w.content
	v.Summary = func(s run.Stack) (plan.Summary, bool) {
		raw, err := store.Read(ctx, w.DB.Objects, s.PlanKey(job.ObjectSummary))
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			failure = err
		}
		// Unmerged code wrote it, and its being malformed must not hold up the report.
		var summary plan.Summary
		ok := err == nil && json.Unmarshal(raw, &summary) == nil
		return summary, ok
	}
	body = v.Body()
	return body, failure
}

// post looks for its comment before it adds one, in case a crash lost the id.
func (w *writer) post(ctx context.Context, body string) error {
	pull := w.content.Record.Pull
	if w.shown.Comment != "" {
		if _, err := w.host.Post(ctx, pull, w.shown.Comment, body); !errors.Is(err, forge.ErrNotFound) {
			return err
		}
	}
	comments, err := w.host.Comments(ctx, pull.Number)
	if err != nil {
		return err
	}
	own, _ := lo.Find(comments, func(c forge.Comment) bool { return c.Mine && strings.HasPrefix(c.Body, Marker(w.content.Name)) })
	w.shown.Comment, err = w.host.Post(ctx, pull, own.ID, body)
	return err
}
