package pipeline

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

const (
	maxDifferences = 20
	// maxPlanJSON bounds what an upload may unpack to.
	maxPlanJSON = 200 << 20
)

func unreviewed(format string, args ...any) run.Review {
	return run.Review{Differences: []string{fmt.Sprintf(format, args...)}}
}

// reviewOf looks for an approved pull request whose preview showed exactly the stack's plan.
func (p *Pipeline) reviewOf(ctx context.Context, s run.Stack) (run.Review, error) {
	if len(s.Changes) == 0 {
		return unreviewed("no pull request led to this plan"), nil
	}
	for _, change := range s.Changes {
		if change.Number == "" {
			return unreviewed("a commit reached the branch without a pull request"), nil
		} else if !change.Approved {
			return unreviewed("the last revision of pull request %s was not approved", change.Number), nil
		}
	}
	change := s.Changes[len(s.Changes)-1]
	var previewed []run.Stack
	preview, err := p.Run(ctx, change.Preview)
	if err == nil {
		previewed, err = p.named(ctx, preview, []string{s.Name()})
	}
	if _, refused := errors.AsType[*Refusal](err); refused || err == nil && previewed[0].Plan == nil {
		return unreviewed("pull request %s showed no plan for this stack", change.Number), nil
	} else if err != nil {
		return run.Review{}, err
	}
	differences, err := p.differences(ctx, previewed[0], s)
	switch more := len(differences) - maxDifferences; {
	case errors.Is(err, store.ErrNotFound) || errors.Is(err, errUnreadable):
		return unreviewed("the plan of pull request %s can no longer be read", change.Number), nil
	case err != nil:
		return run.Review{}, err
	case len(differences) == 0:
		return run.Review{Number: change.Number}, nil
	case more > 0:
		differences = append(differences[:maxDifferences], fmt.Sprintf("and %d more", more))
	}
	review := unreviewed("this plan differs from the one that pull request %s showed:", change.Number)
	for _, line := range differences {
		review.Differences = append(review.Differences, text.Cut(line, 500))
	}
	return review, nil
}

var errUnreadable = errors.New("the plan cannot be read")

// differences compares the values, and then what the reviewers were shown: a
// preview runs the pull request's own code, which could make the two disagree.
func (p *Pipeline) differences(ctx context.Context, previewed, s run.Stack) ([]string, error) {
	earlier, err := p.PlanJSON(ctx, previewed)
	if err != nil {
		return nil, err
	}
	later, err := p.PlanJSON(ctx, s)
	if err != nil {
		return nil, err
	}
	differences, err := plan.Differences(earlier, later)
	if err != nil {
		return nil, errors.Join(errUnreadable, err)
	} else if len(differences) > 0 {
		return differences, nil
	}
	shown, err := p.Summary(ctx, previewed)
	if err != nil {
		return nil, errors.Join(errUnreadable, err)
	}
	summary, err := p.Summary(ctx, s)
	if previewed.Plan.Facts.Counts != s.Plan.Facts.Counts || !reflect.DeepEqual(shown.Resources, summary.Resources) || !reflect.DeepEqual(shown.Outputs, summary.Outputs) {
		return []string{"its summary is not the one that was shown"}, err
	}
	return nil, err
}

// Summary returns a stack's plan as people read it. The stack must have one.
func (p *Pipeline) Summary(ctx context.Context, s run.Stack) (plan.Summary, error) {
	return store.ReadJSON[plan.Summary](ctx, p.Objects, s.PlanKey(job.ObjectSummary))
}

// PlanJSON returns the engine's own JSON of a stack's plan, with its secrets in clear.
func (p *Pipeline) PlanJSON(ctx context.Context, s run.Stack) ([]byte, error) {
	body, err := p.Objects.Open(ctx, s.PlanKey(job.ObjectPlan))
	if err != nil {
		return nil, err
	}
	defer body.Close()
	unpacked, err := gzip.NewReader(body)
	if err != nil {
		return nil, errors.Join(errUnreadable, err)
	}
	raw, err := bounded.ReadAll(unpacked, maxPlanJSON)
	if errors.Is(err, bounded.TooLarge(maxPlanJSON)) {
		err = fmt.Errorf("%w: %w", errUnreadable, err)
	}
	return raw, err
}
