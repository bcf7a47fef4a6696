package view

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/text"
)

// Drift is the news of a repository's drift.
type Drift struct {
	Repository string
	// URL is the console's page, which has the button that remediates.
	URL   string
	Items []DriftItem
}

// DriftItem is one thing that has happened to one stack.
type DriftItem struct {
	Event drift.Event
	Stack
	// Words say what happened, and Note what has been done about it, at NoteURL.
	Words, Note, NoteURL string
}

// driftEvents has each event's headline, in the order of a message.
var driftEvents = []struct {
	event    drift.Event
	headline string
}{
	{drift.Appeared, "drift found in %s"}, {drift.Changed, "drift changed in %s"},
	{drift.Failing, "drift checks fail for %s"}, {drift.Cleared, "drift cleared in %s"},
}

// NewDrift words each stack's events, which are given by its name.
func NewDrift(base, repository string, records []drift.Record, events map[string][]drift.Event) Drift {
	news := Drift{Repository: repository, URL: base + "/drift?repository=" + url.QueryEscape(repository)}
	for _, kind := range driftEvents {
		for _, d := range records {
			if slices.Contains(events[d.Stack], kind.event) {
				news.Items = append(news.Items, driftItem(base, d, kind.event))
			}
		}
	}
	return news
}

func driftItem(base string, d drift.Record, event drift.Event) DriftItem {
	it := DriftItem{Event: event, Stack: Stack{Name: Line(d.Stack)}}
	switch event {
	case drift.Failing:
		it.Words, it.Problem, it.URL = "could not be checked", Line(d.Check.Detail), RunURL(base, d.Check.Run)
		return it
	case drift.Cleared:
		if it.Words, it.URL = "matches its code again", RunURL(base, d.Cleared.Run); d.Cleared.ByDeploy {
			it.Words += ", after a deploy"
		}
		return it
	case drift.Changed:
		it.Words = "has different drift: " + Tally(d.Drift.Counts)
	default:
		it.Words = "has drifted: " + Tally(d.Drift.Counts)
	}
	it.URL = PlanURL(base, d.Drift.Run, d.Stack)
	for _, c := range d.Drift.Changes {
		it.Changes = append(it.Changes, newChange(c.Action, c.Address))
	}
	it.More = text.More(d.Drift.More)
	// Run ids sort by time.
	if d.Remedy > d.Drift.Run {
		it.Note, it.NoteURL = "Its rule has started a deploy", RunURL(base, d.Remedy)
	} else if d.Spent() {
		it.Note, it.NoteURL = "Its rule has already tried a deploy, and leaves this to a person", RunURL(base, d.Remedy)
	}
	return it
}

// Headline sums up the news.
func (news Drift) Headline() string {
	var parts []string
	for _, kind := range driftEvents {
		stacks := lo.FilterMap(news.Items, func(it DriftItem, _ int) (Stack, bool) { return it.Stack, it.Event == kind.event })
		if len(stacks) > 0 {
			parts = append(parts, fmt.Sprintf(kind.headline, Summary{Stacks: stacks}.What()))
		}
	}
	return text.Capitalize(strings.Join(parts, "; "))
}

// Action labels the link to URL.
func (news Drift) Action() string {
	if slices.ContainsFunc(news.Items, func(it DriftItem) bool { return it.Event == drift.Appeared || it.Event == drift.Changed }) {
		return "Review and remediate"
	}
	return "See all drift"
}

// Rest counts the items after the first few, which a message has no room for.
func (news Drift) Rest(shown int) string {
	if shown >= len(news.Items) {
		return ""
	}
	return "and " + text.Plural(len(news.Items)-shown, "more stack")
}
