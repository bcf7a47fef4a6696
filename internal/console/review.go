package console

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/page"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// stacksInPage bounds a page's size, and the plans that it must read.
const stacksInPage = 50

// review is a plan that waits, as it is put to the actor.
type review struct {
	Stack    run.Stack
	Cautions []string
	Glance   glance
	// Approve, Waive and Reject name the plan in a form, and are empty when the actor may not.
	Approve, Waive, Reject string
	// Refusal says why the actor may not approve.
	Refusal string
}

// Gates words the progress of a gate that needs more than one approval.
func (r review) Gates() string {
	gate := r.Stack.Gate
	if gate.Waiver {
		return "needs a waiver from " + strings.Join(gate.Teams, " or ") + ", and then its approval"
	}
	var parts []string
	if gate.Name != "" {
		parts = append(parts, gate.Name)
	}
	if gates := gate.Passed + 1 + len(gate.Later); gates > 1 {
		parts = append(parts, fmt.Sprintf("gate %d of %d", gate.Passed+1, gates))
	}
	if gate.Needed > 1 || len(gate.Teams) > 0 {
		parts = append(parts, strings.TrimSuffix("needs "+text.Plural(gate.Needed, "approval")+" from "+strings.Join(gate.Teams, " or "), " from "))
	}
	if approvers := r.Stack.Approvers(); len(approvers) > 0 {
		parts = append(parts, "approved by "+strings.Join(approvers, ", "))
	}
	return strings.Join(parts, " · ")
}

// ballot is the form for the plans of one run that a page shows.
type ballot struct {
	Run     run.Run
	Reviews []review
	// Approve and Reject name all the plans that the actor may so decide, and Counts totals the former.
	Approve, Reject []string
	Counts          plan.Counts
	// Changes is what the plans bring, with what earlier runs left unapplied.
	Changes []run.Change
	// Headed says that the page does not otherwise say which run this is.
	Headed bool
}

// ticket names one plan at one gate. It uses the stack's index, since a browser may alter a name's bytes.
func ticket(s run.Stack) string {
	return fmt.Sprintf("%d:%d:%s", s.Index, s.Gate.Passed, s.Plan.Digest)
}

// Key changes whenever the form would decide something else.
func (b ballot) Key() (key string) {
	for _, r := range b.Reviews {
		key += fmt.Sprintf("%s/%s ", b.Run.ID, ticket(r.Stack))
	}
	return key
}

// Earlier lists the changes that did not come with the run itself.
func (b ballot) Earlier() []run.Change {
	return slices.DeleteFunc(slices.Clone(b.Changes), func(c run.Change) bool {
		return slices.ContainsFunc(b.Run.Changes, func(o run.Change) bool { return o.Number == c.Number && slices.Equal(o.Authors, c.Authors) })
	})
}

// ballot puts those of the stacks that await approval to the actor.
func (v *visit) ballot(r run.Run, stacks []run.Stack, withGlances bool) (ballot, error) {
	b := ballot{Run: r}
	freezes, err := v.Pipeline.Freezes(v.ctx, v.actor)
	if err != nil {
		return b, err
	}
	for _, s := range stacks {
		if s.Status == run.AwaitingApproval {
			b.Reviews = append(b.Reviews, review{Stack: s, Cautions: cautions(s, freezes)})
		}
	}
	err = each(b.Reviews, func(review *review) (err error) {
		if withGlances {
			review.Glance, err = v.glances.of(v.ctx, v.Pipeline, review.Stack)
		}
		return errors.Join(err, v.entitle(r, review))
	})
	for _, review := range b.Reviews {
		b.Changes = run.JoinChanges(b.Changes, review.Stack.Changes)
		if review.Approve != "" {
			b.Approve, b.Counts = append(b.Approve, review.Approve), b.Counts.Plus(review.Stack.Plan.Facts.Counts)
		}
		if review.Reject != "" {
			b.Reject = append(b.Reject, review.Reject)
		}
	}
	return b, err
}

func (v *visit) entitle(r run.Run, review *review) error {
	var err error
	button := &review.Approve
	if review.Stack.Gate.Waiver {
		button, err = &review.Waive, v.Pipeline.MayWaive(v.ctx, v.actor, r, review.Stack)
	} else {
		err = v.Pipeline.MayDecide(v.ctx, v.actor, r, review.Stack, true)
	}
	if err == nil {
		*button = ticket(review.Stack)
	} else if refusal, ok := errors.AsType[*pipeline.Refusal](err); ok {
		review.Refusal = strings.TrimPrefix(refusal.Message, review.Stack.Name()+": ")
		err = v.Pipeline.MayDecide(v.ctx, v.actor, r, review.Stack, false)
	}
	if err == nil {
		review.Reject = ticket(review.Stack)
	}
	if _, refused := errors.AsType[*pipeline.Refusal](err); refused {
		return nil
	}
	return err
}

func cautions(s run.Stack, freezes []run.Freeze) []string {
	const most = 10
	var all []string
	if freeze := s.Frozen(freezes); freeze != nil {
		all = append(all, "the apply will wait, since the stack is "+freeze.String())
	}
	if all = slices.Concat(all, s.Gate.Cautions, s.Gate.Unreviewed); len(all) > most {
		all = append(all[:most], fmt.Sprintf("and %d more, which `stepform show %s` lists", len(all)-most, s.Run))
	}
	return all
}

// each works on a few items at once, since every record and object is a call to AWS.
func each[T any](items []T, do func(*T) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range items {
		group.Go(func() error { return do(&items[i]) })
	}
	return group.Wait()
}

// glance is the start of a plan, without its values.
type glance struct {
	Entries []page.Entry
	// More counts the entries left out, and MoreDestroys those of them that destroy.
	More, MoreDestroys int
}

func newGlance(s plan.Summary) (g glance) {
	const destroys, others = 10, 6
	s.Drift = nil
	for i, e := range page.Entries(s) {
		switch {
		case i < others || i < destroys && e.Kind.Destroys():
			g.Entries = append(g.Entries, page.Entry{Kind: e.Kind, Address: e.Address})
		case e.Kind.Destroys():
			g.MoreDestroys++
			fallthrough
		default:
			g.More++
		}
	}
	return g
}

// glances saves a page that refreshes from reading large plans again. A stored plan never changes.
type glances struct {
	mu    sync.Mutex
	byKey map[string]glance
}

func (c *glances) of(ctx context.Context, p *pipeline.Pipeline, s run.Stack) (glance, error) {
	const most = 1000
	key := s.PlanKey(job.ObjectSummary)
	c.mu.Lock()
	g, known := c.byKey[key]
	c.mu.Unlock()
	if known {
		return g, nil
	}
	summary, err := p.Summary(ctx, s)
	if errors.Is(err, store.ErrNotFound) {
		return g, nil // The counts are on record, and one lost plan must not hide the others.
	} else if err != nil {
		return g, err
	}
	g = newGlance(summary)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byKey == nil || len(c.byKey) >= most {
		c.byKey = map[string]glance{}
	}
	c.byKey[key] = g
	return g, nil
}
