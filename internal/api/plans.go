package api

import (
	"context"
	"errors"
	"math"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/view"
)

// PlanPage is a page of a plan, or of what a search finds in it, as the console shows it.
type PlanPage struct {
	// Digest names the plan. Give it with later pages, so that all are of one plan.
	Digest  string      `json:"digest,omitempty"`
	Entries []PlanEntry `json:"entries"`
	// Matched counts the entries on all pages, and Total those before the search.
	Matched int `json:"matched"`
	Total   int `json:"total"`
	// Page counts from 1 to Pages.
	Page  int `json:"page"`
	Pages int `json:"pages"`
}

// PlanEntry is a resource or an output, or as much of one as fits on a page.
type PlanEntry struct {
	Action  string      `json:"action"`
	Address string      `json:"address"`
	Notes   []string    `json:"notes,omitempty"`
	Values  []PlanValue `json:"values"`
}

// PlanValue has a value's two sides or, if it is long, its Lines.
type PlanValue struct {
	Path          string     `json:"path"`
	Before        string     `json:"before,omitempty"`
	After         string     `json:"after,omitempty"`
	Lines         []PlanLine `json:"lines,omitempty"`
	ForcesReplace bool       `json:"forces_replace,omitempty"`
	Unchanged     bool       `json:"unchanged,omitempty"`
}

// PlanLine is a line of a text. Its Kind is added, removed, same or gap.
type PlanLine struct {
	Kind string `json:"kind"`
	Text string `json:"text"`
	// Continued is true for a later piece of a very long line.
	Continued bool `json:"continued,omitempty"`
}

// plannedStack returns the stack that the query names, if it has the plan that is asked for.
func plannedStack(ctx context.Context, c *call) (run.Stack, error) {
	r, s, err := c.stack(ctx)
	switch digest := c.query.Get("digest"); {
	case err != nil:
		return s, err
	case s.Plan == nil || s.Kind == run.Unlock:
		return s, access.Refuse(access.NotFound, "%s has no plan: it is %s", s.Name(), s.Status)
	case digest != "" && digest != s.Plan.Digest:
		return s, access.Refuse(access.Conflict, "%s has another plan now", s.Name())
	case r.Pruned:
		return s, access.Refuse(access.NotFound, records.NoLongerStored)
	}
	return s, nil
}

func wholePlan(c *call, ctx context.Context, _ none) (object, error) {
	s, err := plannedStack(ctx, c)
	if err != nil {
		return "", err
	}
	return object(s.PlanKey(job.ObjectSummary)), nil
}

func planPage(c *call, ctx context.Context, _ none) (PlanPage, error) {
	s, err := plannedStack(ctx, c)
	if err != nil {
		return PlanPage{}, err
	}
	asked, err := c.number("page", 1, math.MaxInt)
	if err != nil {
		return PlanPage{}, err
	}
	summary, err := c.DB.Summary(ctx, s)
	if errors.Is(err, store.ErrNotFound) {
		return PlanPage{}, access.Refuse(access.NotFound, "the plan of %s is no longer stored", s.Name())
	} else if err != nil {
		return PlanPage{}, err
	}
	diff := view.NewDiff(summary, c.request.URL)
	if asked > diff.Pager.Pages {
		return PlanPage{}, access.Refuse(access.NotFound, "there is no page %d: the last is %d", asked, diff.Pager.Pages)
	}
	return PlanPage{
		Digest: s.Plan.Digest, Matched: diff.Matched, Total: diff.Total, Page: diff.Pager.Page, Pages: diff.Pager.Pages,
		Entries: lo.Map(diff.Entries, func(e view.Entry, _ int) PlanEntry {
			return PlanEntry{Action: e.Action.Name, Address: e.Address, Notes: e.Notes, Values: lo.Map(e.Values, planValue)}
		}),
	}, nil
}

func planValue(v plantext.Value, _ int) PlanValue {
	out := PlanValue{Path: v.Path, ForcesReplace: v.ForcesReplace, Unchanged: v.Unchanged}
	if v.Lines == nil {
		out.Before, out.After = v.Before, v.After
	}
	for _, line := range v.Lines {
		out.Lines = append(out.Lines, PlanLine(line))
	}
	return out
}
