package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

const mostWarnings = 20

type runPage struct {
	Run      run.Run
	Label    string
	Took     string
	Warnings []string
	Form     approvalForm
	Rows     []stackRow
	Pager    view.Pager
	// Hidden counts the stacks on which the actor has no role.
	Hidden              int
	MayCancel, MayRetry bool
	// Focus is the stack whose steps and log are shown. It is nil for the checkout.
	Focus *stackRow
	Steps []event
	Log   logView
}

type stackRow struct {
	Stack               run.Stack
	Label, Note         string
	Bars                []bar
	Focused             bool
	MayCancel, MayRetry bool
}

func (r stackRow) HasPlan() bool { return r.Stack.Plan != nil && r.Stack.Kind != run.Unlock }

func (v runPages) run() error {
	r, all, err := v.Control.Open(v.ctx, v.actor, v.r.PathValue("run"), nil)
	if err != nil {
		return err
	}
	progress, err := v.Control.Progress(v.ctx, r, all)
	if err != nil {
		return err
	}
	stacks := v.seen(all)
	slices.SortStableFunc(stacks, view.ByUrgency)
	data := runPage{Run: r, Label: progress.Label(), Took: took(r.Created, r.Ended), Hidden: len(all) - len(stacks)}
	data.Warnings = text.Some(append(view.Undelivered(r), r.Warnings...), mostWarnings)
	data.MayCancel, data.MayRetry = v.mayRepeat(r, all)
	row := func(s run.Stack) stackRow {
		planner := v.has(deployment.Planner, s.Repository, s.Name())
		return stackRow{
			Stack: s, Label: progress.LabelOf(s), Note: cmp.Or(progress.Behind[s.Index], s.Detail), Bars: bars(r, s, v.DB.Now()),
			MayCancel: planner && !s.Status.Ended() && s.CanceledBy == "" && r.CanceledBy == "",
			MayRetry:  planner && unsettled(s) && (r.Origin.Pull == nil || r.Status.Ended()),
		}
	}
	focus, err := v.focus(r, stacks)
	if err != nil {
		return err
	}
	if focus != nil {
		data.Focus = new(row(*focus))
	}
	stacks, data.Pager = view.Paged(v.r.URL, stacks, stacksInPage)
	for _, s := range stacks {
		data.Rows = append(data.Rows, row(s))
		data.Rows[len(data.Rows)-1].Focused = focus != nil && focus.Ref == s.Ref
	}
	data.Steps = events(r, focus)
	if data.Log, err = v.logView(r, focus); err != nil {
		return err
	}
	if data.Form, err = v.approvalForm(r, stacks, true); err != nil {
		return err
	}
	return v.show("run", view.Frame{Title: title(r), Live: !r.Status.Ended()}, data)
}

// focus returns the stack that the address names, or else the most urgent one that has a log.
func (v runPages) focus(r run.Run, stacks []run.Stack) (*run.Stack, error) {
	if v.param("stack") != "" {
		_, s, err := v.namedStack()
		if i := slices.IndexFunc(stacks, func(other run.Stack) bool { return other.Ref == s.Ref }); i >= 0 {
			s = stacks[i] // This copy knows whether it is overdue.
		}
		return &s, err
	}
	if i := slices.IndexFunc(stacks, func(s run.Stack) bool { return len(s.Jobs) > 0 }); i >= 0 && !v.r.Form.Has("checkout") && r.Error == "" {
		return &stacks[i], nil
	}
	return nil, nil
}

func (v runPages) namedStack() (run.Run, run.Stack, error) {
	if v.param("stack") == "" {
		return run.Run{}, run.Stack{}, access.Refuse(access.Invalid, "the address names no stack")
	}
	r, stacks, err := v.Control.Open(v.ctx, v.actor, v.r.PathValue("run"), []string{v.param("stack")})
	return r, lo.FirstOrEmpty(stacks), err
}

func unsettled(s run.Stack) bool {
	return s.Status.Ended() && !s.Status.Clean() && s.Status != run.Planned && s.Status != run.Drifted
}

// mayRepeat says whether to offer a cancel and a retry of the whole run.
func (v runPages) mayRepeat(r run.Run, all []run.Stack) (cancel, retry bool) {
	if !v.has(deployment.Planner, r.Request.Repository, "") {
		return false, false
	}
	cancel = !r.Status.Ended() && r.CanceledBy == ""
	retry = r.Status.Ended() && (!r.Selected() || r.Origin.Pull != nil)
	for _, s := range all {
		planner := v.has(deployment.Planner, s.Repository, s.Name())
		cancel = cancel && (planner || s.Status.Ended())
		retry = retry || planner && unsettled(s) && r.Origin.Pull == nil
	}
	return cancel, retry
}

type planPage struct {
	Run   run.Run
	Stack run.Stack
	Form  approvalForm
	Diff  view.Diff
	// Freeze holds the apply of the plan, which is approved.
	Freeze *run.Freeze
	// Waive names a preview's denied plan in a form, if the actor may waive that.
	Waive string
}

func (v runPages) plan() error {
	r, s, err := v.namedStack()
	if err != nil {
		return err
	}
	if s.Plan == nil || s.Kind == run.Unlock {
		// Links to a plan are sent before it exists, and outlive one that went stale.
		return v.then(runURL(r.ID, s.Name()), nil)
	}
	summary, err := v.DB.Summary(v.ctx, s)
	if errors.Is(err, store.ErrNotFound) {
		return access.Refuse(access.NotFound, "the plan of %s is no longer stored", s.Name())
	} else if err != nil {
		return err
	}
	if s.Overdue(v.DB.Now()) {
		s.End(run.Expired, "nobody decided in time")
	}
	data := planPage{Run: r, Stack: s, Diff: view.NewDiff(summary, v.r.URL)}
	if data.Form, err = v.approvalForm(r, []run.Stack{s}, false); err != nil {
		return err
	}
	if run.AwaitsApply(s) {
		freezes, err := v.DB.FreezesOf(v.ctx, s.Repository)
		if data.Freeze = s.Frozen(freezes); err != nil {
			return err
		}
	}
	if s.Gate, err = v.Control.PreviewGate(v.actor, r, s); err == nil {
		data.Waive = planID(s)
	}
	return v.show("plan", view.Frame{Title: "Plan of " + s.Name()}, data)
}

// refreshHeader marks the script's fetch of a page whose log it already has.
const refreshHeader = "Stepform-Refresh"

// maxLog keeps a piece of a log inside a response, though escaping can make it six times as long.
const maxLog = 384 << 10

// colours matches what provisioners print even when the engine is told not to.
var colours = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")

// logView is a piece of a log, in a page or for the script.
type logView struct {
	Text string `json:"text"`
	// More is where the script gets the rest. It is empty at the end of a log that will not grow.
	More string `json:"more,omitempty"`
	// Next is the page with the rest, if that is written already.
	Next string `json:"next,omitempty"`
	// Key says whose log this is.
	Key string `json:"-"`
}

// logView reads a stack's log or, without one, the checkout's.
func (v runPages) logView(r run.Run, s *run.Stack) (logView, error) {
	jobs, done := view.LogJobs(r, s)
	query := url.Values{"checkout": {"1"}}
	if s != nil {
		query = url.Values{"stack": {s.Name()}}
	}
	address := runURL(r.ID, "")
	piece := logView{Key: query.Encode(), More: address + "/log?" + query.Encode()}
	if v.r.Header.Get(refreshHeader) != "" {
		return piece, nil
	}
	part, err := v.DB.ReadLog(v.ctx, jobs, v.param("cursor"))
	skip, _ := strconv.Atoi(v.param("skip"))
	skip = max(0, min(skip, len(part.Text)))
	if part.Text = part.Text[skip:]; len(part.Text) > maxLog {
		// A cursor cannot point inside a chunk, so the same part is read again.
		cut := cmp.Or(strings.LastIndexByte(part.Text[:maxLog], '\n')+1, maxLog)
		part.Text, part.Cursor, part.More = part.Text[:cut], v.param("cursor"), true
		query.Set("skip", strconv.Itoa(skip+cut))
	}
	query.Set("cursor", part.Cursor)
	piece.Text, piece.More = text.SafeLines(colours.ReplaceAllString(part.Text, "")), address+"/log?"+query.Encode()
	if part.More {
		piece.Next = address + "?" + query.Encode() + "#log"
	} else if done {
		piece.More = ""
	}
	return piece, err
}

func (v runPages) logPart() error {
	r, _, err := v.Control.Open(v.ctx, v.actor, v.r.PathValue("run"), nil)
	if err != nil {
		return err
	}
	s, err := v.focus(r, nil)
	if err != nil {
		return err
	}
	piece, err := v.logView(r, s)
	if err == nil {
		v.w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(v.w).Encode(piece)
	}
	return err
}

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
