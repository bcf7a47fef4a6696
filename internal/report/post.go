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

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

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
	parts := []any{v.URL, v.FullDiff, r.Pull.Head, r.Hold, r.Reply, r.Pull.State == forge.Open || v.Preview != nil}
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
			stacks = append(stacks, fmt.Sprintln(s.Ref, s.Status, len(s.Jobs), s.Gate.Approvers(), s.Gate.Waived() != nil, s.Wait != nil))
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
	var id string
	for _, c := range comments {
		if id == "" && c.Mine && strings.HasPrefix(c.Body, Marker(w.content.Name)) {
			id = c.ID
		}
	}
	w.shown.Comment, err = w.host.Post(ctx, pull, id, body)
	return err
}
