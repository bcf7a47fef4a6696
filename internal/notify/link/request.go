package link

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// perRecord keeps a record under store.MaxRecord.
const perRecord = 1000

// An approval request is the plans that a link or a button was made for. It
// never changes and is named by its hash, so a few bytes pin any number of digests.

// RequestedPlan is one stack's plan at one of its gates.
type RequestedPlan struct {
	Index  int    `json:"index"`
	Digest string `json:"digest"`
	Stage  int    `json:"stage,omitempty"`
	// Round is the flow's. A stack reaches a later one only by applying this plan, or one that replaced it.
	Round int `json:"round,omitempty"`
}

func name(plans []RequestedPlan) string {
	hash := sha256.New()
	for _, plan := range plans {
		fmt.Fprintln(hash, plan.Index, plan.Digest, plan.Stage)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// SaveRequest stores the current plans of some stacks of a run, and returns the request's id.
func SaveRequest(ctx context.Context, table store.Records, runID string, stacks []run.Stack) (string, error) {
	stacks = slices.SortedFunc(slices.Values(stacks), func(a, b run.Stack) int { return a.Index - b.Index })
	plans := lo.Map(NewRequest(stacks), func(it Item, _ int) RequestedPlan { return it.RequestedPlan })
	id := name(plans)
	for some := range slices.Chunk(plans, perRecord) {
		if err := store.Ensure(ctx, table, records.RequestKey(runID, id, some[0].Index), some); err != nil {
			return "", fmt.Errorf("saving an approval request: %w", err)
		}
	}
	return id, nil
}

// Item is a requested plan, beside its stack as that is now.
type Item struct {
	RequestedPlan
	Stack run.Stack
}

// NewRequest returns the current plans of stacks that wait.
func NewRequest(stacks []run.Stack) []Item {
	return lo.Map(stacks, func(s run.Stack, _ int) Item {
		return Item{RequestedPlan{Index: s.Index, Digest: s.Plan.Digest, Stage: s.Gate.Passed, Round: s.Round}, s}
	})
}

// LoadRequest pairs a request with all the stacks of its run. It returns
// store.ErrNotFound for one that this deployment never made.
func LoadRequest(ctx context.Context, table store.Records, runID, id string, stacks []run.Stack) ([]Item, error) {
	parts, err := store.List[[]RequestedPlan](ctx, table, records.All(records.RequestKey(runID, id, 0)))
	if err != nil {
		return nil, fmt.Errorf("reading an approval request: %w", err)
	}
	plans := slices.Concat(parts...)
	if name(plans) != id || slices.ContainsFunc(plans, func(plan RequestedPlan) bool { return plan.Index >= len(stacks) }) {
		return nil, store.ErrNotFound
	}
	return lo.Map(plans, func(plan RequestedPlan, _ int) Item { return Item{plan, stacks[plan.Index]} }), nil
}

// ReadRequest is LoadRequest for a caller that has not read the run yet.
func ReadRequest(ctx context.Context, db *records.DB, runID, id string) (run.Run, []Item, error) {
	r, err := db.FindRun(ctx, runID)
	if err != nil || r.ID == "" {
		return r, nil, cmp.Or(err, store.ErrNotFound)
	}
	stacks, err := db.Stacks(ctx, r)
	if err != nil {
		return r, nil, err
	}
	items, err := LoadRequest(ctx, db.Records, runID, id, stacks)
	return r, items, err
}

type Standing int

const (
	// Open is a plan that still waits at the gate for which it was requested.
	Open Standing = iota
	Replaced
	Expired
	// Closed is a plan that was decided or canceled.
	Closed
)

// Current reports whether the stack still has the plan that was requested.
func (it Item) Current() bool {
	return it.Stack.Gate != nil && it.Stack.Plan != nil && it.Stack.Plan.Digest == it.Digest
}

// Standing goes by the stack's record alone. Deciding checks the rest.
func (it Item) Standing(now time.Time) Standing {
	switch s := it.Stack; {
	case s.Round > it.Round:
		return Closed
	case !it.Current() || s.Status == run.Superseded:
		return Replaced
	case s.Gate.Passed != it.Stage:
		return Closed
	case s.Status == run.Expired || s.Overdue(now):
		return Expired
	case s.Status != run.AwaitingApproval || s.CanceledBy != "":
		return Closed
	}
	return Open
}

// Decisions lists the answers to this plan at this gate.
func (it Item) Decisions() []approval.Decision {
	if !it.Current() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(it.Stack.Gate.Decisions), func(d approval.Decision) bool { return d.Stage != it.Stage })
}

// DecidedBy reports whether that person has answered already.
func (it Item) DecidedBy(person string) bool {
	return slices.ContainsFunc(it.Decisions(), func(d approval.Decision) bool { return d.Actor == person })
}

// Admits reports whether an open plan is the actor's to read, and at least to reject.
func (it Item) Admits(rules *access.Authorizer, actor access.Actor) bool {
	s := it.Stack
	return s.Gate.Admits(actor.Name, actor.Teams, false) == nil && rules.Role(actor, s.Repository, s.Name()).Includes(deployment.Approver)
}

// Refs names the plans for control.Decide.
func Refs(items []Item) []run.PlanRef {
	return lo.Map(items, func(it Item, _ int) run.PlanRef { return it.ref() })
}

func (it Item) ref() run.PlanRef {
	return run.PlanRef{Stack: it.Stack.Name(), Digest: it.Digest, Gate: it.Stage + 1}
}

func Stacks(items []Item) []run.Stack {
	return lo.Map(items, func(it Item, _ int) run.Stack { return it.Stack })
}

// Status says in a few words where a requested plan stands.
func (it Item) Status(now time.Time) string {
	s := it.Stack
	switch standing := it.Standing(now); {
	case s.Round > it.Round:
		return "followed by the flow's next plan"
	case s.Status == run.Superseded:
		return "replaced by a newer run"
	case standing == Replaced:
		return "replaced by a newer plan"
	case standing == Expired:
		return "expired"
	case standing == Open && len(it.Decisions()) > 0:
		return fmt.Sprintf("has %d of %d approvals", len(it.Decisions()), s.Gate.Needed)
	case standing == Open && s.Gate.Waiver:
		return "awaiting a waiver"
	case standing == Open:
		return "awaiting approval"
	case s.CanceledBy != "" && !s.Status.Ended():
		return "canceled"
	case !s.Status.Ended() && slices.ContainsFunc(it.Decisions(), func(d approval.Decision) bool { return d.Waiver }):
		return "waived"
	case s.Status == run.AwaitingApproval || s.Checking() && !s.Status.Ended():
		return "passed on to the next gate"
	case s.Status == run.Queued:
		return "approved"
	}
	return string(s.Status)
}

// News names the stack, and says where its plan stands and who last decided on it.
func (it Item) News(now time.Time) string {
	words := it.Status(now)
	if last, decided := lo.Last(it.Decisions()); decided {
		verb := strings.ToLower(last.Verb())
		words = strings.TrimSuffix(verb+" by "+last.Actor+", "+words, ", "+verb)
	}
	return it.Stack.Name() + ": " + words
}

// Describe summarizes the stacks of an approval request, and reads the plans of the first few for their changes.
func Describe(ctx context.Context, db *records.DB, rules *access.Authorizer, base string, r run.Run, stacks []run.Stack, detailed int) (view.Summary, error) {
	stacks = slices.SortedStableFunc(slices.Values(stacks), view.ByRisk)
	summary := view.Summarize(rules, base, r, stacks)
	return summary, bounded.Each(ctx, 4, text.First(stacks, detailed), func(ctx context.Context, i int, s run.Stack) error {
		if s.Plan == nil {
			return nil
		}
		plan, err := db.Summary(ctx, s)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return fmt.Errorf("reading the plan of %s: %w", s.Name(), err)
		}
		summary.Stacks[i].Detail(plan)
		return nil
	})
}
