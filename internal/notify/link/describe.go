package link

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// Describe summarizes the stacks of an approval request, and reads the plans of the first few for their changes.
func Describe(ctx context.Context, p *pipeline.Pipeline, base string, r run.Run, stacks []run.Stack, detailed int) (view.Summary, error) {
	stacks = slices.SortedStableFunc(slices.Values(stacks), view.ByRisk)
	summary := view.Summarize(p.Config, base, r, stacks)
	var readers errgroup.Group
	readers.SetLimit(4)
	for i, s := range text.First(stacks, detailed) {
		if s.Plan == nil {
			continue
		}
		readers.Go(func() error {
			plan, err := p.Summary(ctx, s)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return fmt.Errorf("reading the plan of %s: %w", s.Name(), err)
			}
			summary.Stacks[i].Detail(plan)
			return nil
		})
	}
	return summary, readers.Wait()
}
