package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

const maxDifferences = 20

func unreviewed(format string, args ...any) approval.Review {
	return approval.Review{Differences: []string{fmt.Sprintf(format, args...)}}
}

// reviewOf looks for an approved pull request whose preview showed exactly the stack's plan.
func reviewOf(ctx context.Context, db *records.DB, s run.Stack) (approval.Review, error) {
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
	preview, err := db.Run(ctx, change.Preview)
	if err == nil {
		previewed, err = db.NamedStacks(ctx, preview, []string{s.Name()})
	}
	if access.IsRefusal(err) || err == nil && previewed[0].Plan == nil {
		return unreviewed("pull request %s showed no plan for this stack", change.Number), nil
	} else if err != nil {
		return approval.Review{}, err
	}
	differences, err := comparePlans(ctx, db, previewed[0], s)
	switch more := len(differences) - maxDifferences; {
	case errors.Is(err, store.ErrNotFound) || errors.Is(err, records.ErrUnreadable):
		return unreviewed("the plan of pull request %s can no longer be read", change.Number), nil
	case err != nil:
		return approval.Review{}, err
	case len(differences) == 0:
		return approval.Review{Number: change.Number}, nil
	case more > 0:
		differences = append(differences[:maxDifferences], fmt.Sprintf("and %d more", more))
	}
	review := unreviewed("this plan differs from the one that pull request %s showed:", change.Number)
	for _, line := range differences {
		review.Differences = append(review.Differences, text.Cut(line, 500))
	}
	return review, nil
}

// comparePlans compares the values, and then what the reviewers were shown: a
// preview runs the pull request's own code, which could make the two disagree.
func comparePlans(ctx context.Context, db *records.DB, previewed, s run.Stack) ([]string, error) {
	earlier, err := db.PlanJSON(ctx, previewed)
	if err != nil {
		return nil, err
	}
	later, err := db.PlanJSON(ctx, s)
	if err != nil {
		return nil, err
	}
	shown, err := db.Summary(ctx, previewed)
	if err != nil {
		return nil, errors.Join(records.ErrUnreadable, err)
	}
	summary, err := db.Summary(ctx, s)
	if err != nil {
		return nil, err
	}
	differences, err := plan.Differences(earlier, later, shown, summary)
	if err != nil {
		return nil, errors.Join(records.ErrUnreadable, err)
	} else if len(differences) > 0 {
		return differences, nil
	}
	if previewed.Plan.Facts.Counts != s.Plan.Facts.Counts || !reflect.DeepEqual(shown.Resources, summary.Resources) || !reflect.DeepEqual(shown.Outputs, summary.Outputs) {
		return []string{"its summary is not the one that was shown"}, nil
	}
	return nil, nil
}

// repeatsStopped reports whether a plan that nobody asked for has any change of the one that people stopped.
func repeatsStopped(ctx context.Context, db *records.DB, s run.Stack, stop *run.Stop) (bool, error) {
	if s.Asked || stop == nil || stop.Plan.Run == "" {
		return false, nil
	}
	stopped, err := db.Stack(ctx, stop.Plan)
	if err != nil || stopped.Plan == nil {
		return true, err
	}
	earlier, earlierErr := db.Summary(ctx, stopped)
	later, err := db.Summary(ctx, s)
	if errors.Is(earlierErr, store.ErrNotFound) {
		// It may have, so a person is asked.
		return true, nil
	}
	return earlier.Overlaps(later), cmp.Or(earlierErr, err)
}
