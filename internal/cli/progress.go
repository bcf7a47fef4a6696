package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

// progress shows a run as it moves: live lines on a terminal, and elsewhere a line for each change.
type progress struct {
	view *screen
	run  api.Run
	// states has each stack's last status, and since when.
	states map[string]stackState
	// lively has the stacks' indexes, those that most deserve a line first.
	lively []int
}

type stackState struct {
	status run.StackStatus
	note   string
	since  time.Time
}

func newProgress(view *screen, r api.Run) *progress {
	view.Linef("%s", headline(view, r))
	p := &progress{view: view, states: map[string]stackState{}}
	for _, s := range r.Stacks {
		// What ended before this command began is no news.
		if s.Status.Ended() {
			p.states[s.Path] = stackState{status: s.Status, note: s.Note}
		}
	}
	return p
}

func (p *progress) update(r api.Run) {
	p.run, p.lively = r, lo.Range(len(r.Stacks))
	live := p.view.Live()
	for _, s := range r.Stacks {
		was := p.states[s.Path]
		if was.status == s.Status && (was.note == s.Note || s.Note == "") {
			continue
		}
		p.states[s.Path] = stackState{status: s.Status, note: s.Note, since: time.Now()}
		if !live && (s.Status != run.Queued || s.Note != "") {
			p.view.Linef("%s: %s", safe(s.Path), withDetail(statusWords(s), detail(s)))
		}
	}
	slices.SortStableFunc(p.lively, func(i, j int) int {
		return cmp.Compare(lookOf(shownStatus(r.Stacks[i])).rank, lookOf(shownStatus(r.Stacks[j])).rank)
	})
	p.draw()
}

func withDetail(text, detail string) string {
	if detail == "" {
		return text
	}
	return text + " (" + detail + ")"
}

func (p *progress) clear() { p.view.Draw(nil) }

func (p *progress) draw() {
	if p.view.Live() {
		width, height := p.view.Size()
		p.view.Draw(append([]string{""}, p.lines(width, height-1, time.Now())...))
	}
}

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// lines leaves room for the headline and the cursor: what scrolls off cannot be redrawn.
func (p *progress) lines(width, height int, now time.Time) []string {
	v, stacks := p.view, p.run.Stacks
	spin := v.Paint(toneBusy, string(spinner[now.UnixMilli()/frame.Milliseconds()%int64(len(spinner))]))
	if len(stacks) == 0 {
		return []string{spin + " reading the commit"}
	}
	room := max(height-2, 1)
	if len(stacks) > room {
		room--
	}
	room = min(room, len(stacks))
	var rows [][]string
	for _, i := range slices.Sorted(slices.Values(p.lively[:room])) {
		s := stacks[i]
		look := lookOf(shownStatus(s))
		mark, status := v.Paint(look.tone, look.mark), statusWords(s)
		if s.Wait != nil && s.Wait.Until.After(now) {
			status += " " + s.Wait.Until.Sub(now).Truncate(time.Second).String()
		}
		if s.Status.InJob() {
			mark = spin
			status += " " + now.Sub(p.states[s.Path].since).Truncate(time.Second).String()
		}
		// The padding keeps the last column still while statuses change.
		status = fmt.Sprintf("%-*s", len(run.AwaitingApproval), status)
		rows = append(rows, []string{mark + " " + keepEnd(safe(s.Path), max(width/2, 8)), v.Paint(look.tone, status), paintedDetail(v, s)})
	}
	lines := columns(rows)
	if rest := p.lively[room:]; len(rest) > 0 {
		hidden := lo.Map(rest, func(i, _ int) api.Stack { return stacks[i] })
		lines = append(lines, v.Paint(toneFaint, fmt.Sprintf("  and %d more: %s", len(rest), tally(hidden))))
	}
	return lines
}

// look is how a status is drawn. A low rank keeps its line when the window is short.
type look struct {
	mark string
	tone tone
	rank int
}

func lookOf(status run.StackStatus) look {
	switch status {
	case run.Applying, run.Planning:
		return look{"•", toneBusy, 0}
	case run.Failed, run.Blocked:
		return look{"✗", toneBad, 1}
	case run.AwaitingApproval:
		return look{"?", toneCaution, 2}
	case run.Frozen:
		return look{"*", toneCaution, 2}
	case run.Drifted:
		return look{"~", toneCaution, 3}
	case run.Applied, run.Planned:
		return look{"✓", toneGood, 4}
	case run.Queued:
		return look{"·", toneFaint, 5}
	case run.Unchanged:
		return look{"=", toneFaint, 6}
	}
	return look{"-", toneCaution, 3}
}

// words spells a status for people.
func words[S ~string](status S) string { return safe(strings.ReplaceAll(string(status), "_", " ")) }

// statusWords tells a wait for a condition from a wait for a turn.
func statusWords(s api.Stack) string {
	if s.Wait != nil {
		return "waiting"
	}
	return words(shownStatus(s))
}

// shownStatus tells a wait for a freeze from a wait for a turn.
func shownStatus(s api.Stack) run.StackStatus { return lo.Ternary(s.Frozen, run.Frozen, s.Status) }

// detail says in one line what a stack's status leaves out.
func detail(s api.Stack) string {
	var parts []string
	if s.Counts != (plan.Counts{}) && s.Error == "" {
		counts := s.Counts.String()
		if s.Status == run.Applied {
			counts = done.Replace(counts)
		}
		parts = append(parts, counts)
	}
	if said := strings.TrimSpace(cmp.Or(s.Error, s.Note)); said != "" {
		parts = append(parts, safe(text.FirstLine(said)))
	}
	if s.Wait != nil && s.Wait.Signal != "" {
		parts = append(parts, "raise it with: stepform signal "+safe(s.Wait.Signal))
	}
	return strings.Join(parts, "; ")
}

var done = strings.NewReplacer("to add", "added", "to change", "changed", "to destroy", "destroyed",
	"to import", "imported", "to move", "moved", "to forget", "forgotten", "to record", "recorded")

func paintedDetail(v *screen, s api.Stack) string {
	text := detail(s)
	if destroys := fmt.Sprintf("%d to destroy", s.Counts.Destroy); s.Counts.Destroy > 0 {
		return strings.Replace(text, destroys, v.Paint(toneBad, destroys), 1)
	}
	return text
}

// tally counts stacks by status: "2 applied, 1 failed".
func tally(stacks []api.Stack) string {
	totals := lo.CountValuesBy(stacks, shownStatus)
	order := slices.SortedFunc(maps.Keys(totals), func(a, b run.StackStatus) int {
		return cmp.Or(cmp.Compare(lookOf(a).rank, lookOf(b).rank), cmp.Compare(a, b))
	})
	parts := lo.Map(order, func(status run.StackStatus, _ int) string { return fmt.Sprint(totals[status], " ", words(status)) })
	return strings.Join(parts, ", ")
}
