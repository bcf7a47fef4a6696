package console

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// mostNews bounds the lines about plans that have ended, and those about new ones.
const mostNews = 3

// shownPlan is a plan that waits, as an open page has it. It only chooses words, and decides nothing.
type shownPlan struct {
	run.Ref
	stage, round, decisions int
	pin                     string
}

// pin is enough of a digest to tell a stack's plans apart, and short enough for an address or a header.
func pin(s run.Stack) string {
	digest := lo.FromPtr(s.Plan).Digest
	return digest[max(0, len(digest)-12):]
}

func shown(s run.Stack) shownPlan {
	return shownPlan{s.Ref, s.Gate.Passed, s.Round, len(s.Gate.Decisions), pin(s)}
}

func (p shownPlan) String() string {
	return fmt.Sprintf("%s/%d/%d/%d/%d/%s", p.Run, p.Index, p.stage, p.round, p.decisions, p.pin)
}

// shownPlans returns those of the open page that is being refreshed.
func (v runPages) shownPlans() []shownPlan {
	return lo.FilterMap(text.First(view.Shown(v.r), stacksInPage), func(word string, _ int) (p shownPlan, ok bool) {
		_, err := fmt.Sscan(strings.ReplaceAll(word, "/", " "), &p.Run, &p.Index, &p.stage, &p.round, &p.decisions, &p.pin)
		return p, err == nil && run.IsID(p.Run)
	})
}

// watch has a page name the plans that it shows and, as it is refreshed, say how those differ from the ones that wait now.
func (v runPages) watch(frame *view.Frame, forms ...approvalForm) error {
	var waiting []run.Stack
	var now []shownPlan
	for _, form := range forms {
		for _, review := range form.Reviews {
			waiting, now = append(waiting, review.Stack), append(now, shown(review.Stack))
		}
	}
	if frame.Shown = strings.Join(lo.Map(now, func(p shownPlan, _ int) string { return p.String() }), " "); !view.Refreshing(v.r) {
		return nil
	}
	before := v.shownPlans()
	changed := lo.Without(before, now...)
	for _, p := range text.First(changed, mostNews) {
		s, err := v.DB.Stack(v.ctx, p.Ref)
		if errors.Is(err, store.ErrNotFound) || err == nil && !v.Access.Sees(v.actor, s.Repository, s.Name()) {
			continue
		} else if err != nil {
			return err
		}
		it := link.Item{RequestedPlan: link.RequestedPlan{Stage: p.stage, Round: p.round}, Stack: s}
		if pin(s) == p.pin {
			it.Digest = s.Plan.Digest
		}
		line, _, err := v.fate(it)
		if frame.News = append(frame.News, line); err != nil {
			return err
		}
	}
	waiting = slices.DeleteFunc(waiting, func(s run.Stack) bool {
		return slices.ContainsFunc(before, func(p shownPlan) bool { return p.Ref == s.Ref && p.pin == pin(s) && p.stage == s.Gate.Passed })
	})
	for _, s := range text.First(waiting, mostNews) {
		frame.News = append(frame.News, view.Link{Text: s.Name() + " has a plan for you to read: " + view.Tally(s.Plan.Facts.Counts), URL: planURL(s)})
	}
	if rest := max(0, len(changed)-mostNews) + max(0, len(waiting)-mostNews); rest > 0 {
		frame.News = append(frame.News, view.Link{Text: "and " + text.Plural(rest, "more change")})
	}
	return nil
}

// fate says what has become of a plan. It links to that, or to the plan that has taken its place, and returns that one's run.
func (v *visit) fate(it link.Item) (line view.Link, runID string, err error) {
	s := it.Stack
	line, runID = view.Link{Text: it.News(v.DB.Now()), URL: runURL(s.Run, s.Name())}, s.Run
	if s.Status == run.Superseded {
		var ledger run.Ledger
		if ledger, err = v.DB.Ledger(v.ctx, s.Repository, s.Name()); ledger.Owner.Run != "" {
			runID = ledger.Owner.Run
		}
	}
	if standing := it.Standing(v.DB.Now()); standing == link.Replaced || standing == link.Open {
		line.URL = view.PlanURL("", runID, s.Name())
	}
	return line, runID, err
}
