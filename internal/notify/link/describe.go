package link

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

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
