package console

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/view"
)

// stacksInPage bounds a page's size, and the plans that it must read.
const stacksInPage = 50

const mostUnreviewed = 10

// review is a plan that waits, as it is put to the actor.
type review struct {
	Stack    run.Stack
	Cautions []string
	Excerpt  excerpt
	// Approve, Waive and Reject name the plan in a form, and are empty when the actor may not.
	Approve, Waive, Reject string
	// Refusal says why the actor may not approve.
	Refusal string
}

// Gates words the progress of a gate that needs more than one approval.
func (r review) Gates() string {
	var parts []string
	if gate := view.GateOf(r.Stack.Gate); !gate.Plain() {
		parts = append(parts, "needs "+gate.Needs())
	}
	if approvers := r.Stack.Gate.Approvers(); len(approvers) > 0 {
		parts = append(parts, "approved by "+strings.Join(approvers, ", "))
	}
	return strings.Join(parts, " · ")
}

// approvalForm is the form for the plans of one run that a page shows.
type approvalForm struct {
	Run     run.Run
	Reviews []review
	// Approve and Reject name all the plans that the actor may so decide, and Counts totals the former.
	Approve, Reject []string
	Counts          plan.Counts
	// Changes is what the plans bring, with what earlier runs left unapplied.
	Changes []run.Change
	// Headed says that the page does not otherwise say which run this is.
	Headed bool
	// Comment was typed for a form that did not go through.
	Comment string
}

// planID names one plan at one gate. It uses the stack's index, since a browser may alter a name's bytes.
func planID(s run.Stack) string {
	return fmt.Sprintf("%d:%d:%s", s.Index, s.Gate.Passed, s.Plan.Digest)
}

// Earlier lists the changes that did not come with the run itself.
func (form approvalForm) Earlier() []run.Change {
	return slices.DeleteFunc(slices.Clone(form.Changes), func(c run.Change) bool {
		return slices.ContainsFunc(form.Run.Changes, func(o run.Change) bool { return o.Number == c.Number && slices.Equal(o.Authors, c.Authors) })
	})
}

// approvalForm puts those of the stacks that await approval to the actor.
func (v runPages) approvalForm(r run.Run, stacks []run.Stack, withExcerpts bool) (approvalForm, error) {
	form := approvalForm{Run: r}
	freezes, err := v.Control.Freezes(v.ctx, v.actor)
	if err != nil {
		return form, err
	}
	for _, s := range stacks {
		if s.Status == run.AwaitingApproval {
			form.Reviews = append(form.Reviews, review{Stack: s, Cautions: append(view.Holds(freezes, s), view.Reasons(s, mostUnreviewed)...)})
		}
	}
	if len(form.Reviews) > 0 {
		form.Comment = v.typed(decideURL(r.ID)).Get("comment")
	}
	err = each(v.visit, form.Reviews, func(review *review) (err error) {
		if withExcerpts {
			review.Excerpt, err = v.excerpts.of(v.ctx, v.DB, review.Stack)
		}
		return errors.Join(err, v.entitle(review))
	})
	for _, review := range form.Reviews {
		form.Changes = run.JoinChanges(form.Changes, review.Stack.Changes)
		if review.Approve != "" {
			form.Approve, form.Counts = append(form.Approve, review.Approve), form.Counts.Plus(review.Stack.Plan.Facts.Counts)
		}
		if review.Reject != "" {
			form.Reject = append(form.Reject, review.Reject)
		}
	}
	return form, err
}

func (v runPages) entitle(review *review) error {
	var err error
	button := &review.Approve
	if review.Stack.Gate.Waiver {
		button, err = &review.Waive, v.Control.MayWaive(v.ctx, v.actor, review.Stack)
	} else {
		err = v.Control.MayDecide(v.ctx, v.actor, review.Stack, true)
	}
	if err == nil {
		*button = planID(review.Stack)
	} else if refusal, ok := errors.AsType[*access.Refusal](err); ok {
		review.Refusal = strings.TrimPrefix(refusal.Message, review.Stack.Name()+": ")
		err = v.Control.MayDecide(v.ctx, v.actor, review.Stack, false)
	}
	if err == nil {
		review.Reject = planID(review.Stack)
	}
	if _, refused := errors.AsType[*access.Refusal](err); refused {
		return nil
	}
	return err
}

// each works on a few items at once, since every record and object is a call to AWS.
func each[T any](v *visit, items []T, do func(*T) error) error {
	return bounded.Each(v.ctx, 8, items, func(_ context.Context, i int, _ T) error { return do(&items[i]) })
}

// excerpt is the start of a plan, without its values.
type excerpt struct {
	Entries []plantext.Entry
	// More counts the entries left out, and MoreDestroys those of them that destroy.
	More, MoreDestroys int
}

func newExcerpt(s plan.Summary) (g excerpt) {
	const destroys, others = 10, 6
	s.Drift = nil
	for i, e := range plantext.Entries(s) {
		switch {
		case i < others || i < destroys && e.Action.Destroys():
			g.Entries = append(g.Entries, plantext.Entry{Action: e.Action, Address: e.Address})
		case e.Action.Destroys():
			g.MoreDestroys++
			fallthrough
		default:
			g.More++
		}
	}
	return g
}

// excerpts saves a page that refreshes from reading large plans again. A stored plan never changes.
type excerpts struct {
	mu    sync.Mutex
	byKey map[string]excerpt
}

func (c *excerpts) of(ctx context.Context, db *records.DB, s run.Stack) (excerpt, error) {
	const most = 1000
	key := s.PlanKey(job.ObjectSummary)
	c.mu.Lock()
	g, cached := c.byKey[key]
	c.mu.Unlock()
	if cached {
		return g, nil
	}
	summary, err := db.Summary(ctx, s)
	if errors.Is(err, store.ErrNotFound) {
		return g, nil // The counts are on record, and one lost plan must not hide the others.
	} else if err != nil {
		return g, err
	}
	g = newExcerpt(summary)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byKey == nil || len(c.byKey) >= most {
		c.byKey = map[string]excerpt{}
	}
	c.byKey[key] = g
	return g, nil
}

type waitingPage struct {
	Forms []approvalForm
	// Total counts the plans on all pages.
	Total   int
	Pager   view.Pager
	Freezes []run.Freeze
	// Others are the open runs that ask nothing of the actor.
	Others []runRow
	// Changed is true in a refresh of a page that has other plans.
	Changed bool
}

func (v runPages) waiting() error {
	runs, err := v.Control.Runs(v.ctx, control.Filter{Open: true, For: &v.actor})
	if err != nil {
		return err
	}
	rows, err := v.rows(runs)
	if err != nil {
		return err
	}
	var data waitingPage
	var asked []run.Stack
	for _, row := range rows {
		mine := slices.DeleteFunc(row.stacks, func(s run.Stack) bool { return !v.isAsked(s) })
		if asked = append(asked, mine...); len(mine) == 0 && len(data.Others) < runsInPage {
			data.Others = append(data.Others, row)
		}
	}
	data.Total = len(asked)
	asked, data.Pager = view.Paged(v.r.URL, asked, stacksInPage)
	for _, own := range lo.PartitionBy(asked, func(s run.Stack) string { return s.Run }) {
		r, _ := lo.Find(runs, func(r run.Run) bool { return r.ID == own[0].Run })
		slices.SortStableFunc(own, view.ByUrgency)
		form, err := v.approvalForm(r, own, true)
		if err != nil {
			return err
		}
		form.Headed = true
		data.Forms = append(data.Forms, form)
	}
	if data.Freezes, err = v.Control.Freezes(v.ctx, v.actor); err != nil {
		return err
	}
	frame := view.Frame{Title: "Nothing waits", Live: true}
	if data.Total > 0 {
		frame.Title = fmt.Sprintf("(%d) Waiting", data.Total)
	}
	if err := v.watch(&frame, data.Forms...); err != nil {
		return err
	}
	data.Changed = len(frame.News) > 0
	return v.show("waiting", frame, data)
}

// isAsked picks the plans to list without a read for each. MayDecide has the last word on those shown.
func (v runPages) isAsked(s run.Stack) bool {
	return s.Status == run.AwaitingApproval && v.has(deployment.Approver, s.Repository, s.Name()) &&
		s.Gate.Admits(v.actor.Name, v.actor.Teams, true) == nil && !s.Gate.HasApproved(v.actor.Name)
}
