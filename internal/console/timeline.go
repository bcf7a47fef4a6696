package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// span is a stretch of a stack's time in a run. It has no end while it lasts.
type span struct {
	what, tone string
	start, end time.Time
}

func spans(r run.Run, s run.Stack) (all []span) {
	for _, j := range s.Jobs {
		next := span{"Plan", "info", j.Queued, j.Ended}
		if j.Kind == job.Apply {
			next.what, next.tone = "Apply", "good"
		}
		switch s.Kind {
		case run.Unlock:
			next.what = "Unlock"
		case run.Migrate:
			next.what = "Migrate"
		}
		if j.ID == s.Job().ID && s.Status == run.Failed {
			next.tone = "bad"
		}
		if !s.Runs(j.ID) {
			next.end = cmp.Or(next.end, r.Ended, next.start)
		}
		all = append(all, next)
	}
	if gate := s.Gate; gate != nil && (len(gate.Decisions) > 0 || s.Status == run.AwaitingApproval || s.Status == run.Expired) {
		// The gate's own time is that of its latest stage.
		wait := span{what: "Approval", tone: "warn", start: gate.Opened}
		if i := s.Plan.Attempt - 1; gate.Passed > 0 && i >= 0 && i < len(s.Jobs) {
			wait.start = cmp.Or(s.Jobs[i].Ended, wait.start)
		}
		if s.Status == run.Expired {
			wait.end = gate.Expires
		} else if s.Status != run.AwaitingApproval {
			wait.end = gate.Decisions[len(gate.Decisions)-1].Time
		}
		all = append(all, wait)
	}
	all = slices.DeleteFunc(all, func(s span) bool { return s.start.IsZero() })
	slices.SortStableFunc(all, func(a, b span) int { return a.start.Compare(b.start) })
	return all
}

// bar is a span drawn to scale, in percent of the run's time.
type bar struct {
	Title, Tone string
	X, Width    string
}

func bars(r run.Run, s run.Stack, now time.Time) (all []bar) {
	// A plan of seconds must still show beside a wait of hours.
	const least = 1.5
	end := cmp.Or(r.Ended, now)
	percent := func(t time.Time) float64 {
		return min(100, 100*float64(t.Sub(r.Created))/float64(max(1, end.Sub(r.Created))))
	}
	spans, free := spans(r, s), 0.0
	for i, span := range spans {
		limit := 100 - least*float64(len(spans)-1-i)
		x := min(max(free, percent(span.start)), limit-least)
		free = min(max(x+least, percent(cmp.Or(span.end, end))), limit)
		all = append(all, bar{strings.TrimSpace(span.what + " " + took(span.start, span.end)), span.tone, fmt.Sprintf("%.1f%%", x), fmt.Sprintf("%.1f%%", free-x)})
	}
	return all
}

type event struct {
	Time                    time.Time
	What, Tone, Note, Quote string
}

// events tells what happened to a stack or, without one, to the run.
func events(r run.Run, s *run.Stack) []event {
	all := []event{{Time: r.Created, What: "Run started", Tone: "quiet", Note: "by " + r.Actor}}
	if s == nil {
		if r.Selected() {
			all = append(all, event{What: "Checkout", Tone: "info", Note: text.Plural(r.Stacks, "stack") + " selected"})
		} else if len(r.Checkouts) > 0 && !r.Status.Ended() {
			all = append(all, event{What: "Checkout", Tone: "info", Note: "under way"})
		}
		if r.Status.Ended() {
			all = append(all, ending(string(r.Status), r.Ended))
		}
		return all
	}
	for _, span := range spans(r, *s) {
		all = append(all, event{Time: span.start, What: span.what, Tone: span.tone, Note: cmp.Or(took(span.start, span.end), "under way")})
	}
	if gate := s.Gate; gate != nil {
		if gate.Reviewed != "" {
			all = append(all, event{Time: s.Plan.Made, What: "Approved", Tone: "good", Note: "by the review of #" + gate.Reviewed})
		}
		for _, d := range gate.Decisions {
			e := event{Time: d.Time, What: d.Verb(), Tone: "bad", Note: strings.TrimSuffix("by "+d.Actor+", through "+d.Channel, ", through "), Quote: d.Comment}
			if d.Waiver {
				e.Tone = "warn"
			} else if d.Approve {
				e.Tone = "good"
			}
			all = append(all, e)
		}
	}
	slices.SortStableFunc(all[1:], func(a, b event) int { return a.Time.Compare(b.Time) })
	if s.Status.Ended() && s.Status != run.Rejected {
		all = append(all, ending(string(s.Status), time.Time{}))
	}
	return all
}

func ending(status string, at time.Time) event {
	return event{Time: at, What: text.Capitalize(status), Tone: view.Tone(status)}
}

// took words the time between two moments, and is empty until the second has come.
func took(start, end time.Time) string {
	switch d := end.Sub(start).Round(time.Second); {
	case end.IsZero():
		return ""
	case d < time.Second:
		return "under 1 s"
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second)
	default:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	}
}
