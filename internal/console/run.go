package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/notify/link"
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
	// Scripts are those that failed after the apply of Focus.
	Scripts *scriptsView
	// Done is set on the page that follows an action, in place of its buttons.
	Done *doneView
}

type scriptsView struct {
	run.FailedScripts
	MayWaive bool
	Reason   string
}

type doneView struct {
	// Plans says what became of those that the actor decided on, and Waiting counts those that wait for the actor.
	Plans   []view.Link
	Waiting int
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
	shown, err := control.As(v.Control, v.actor).Read(v.ctx, v.r.PathValue("run"))
	if err != nil {
		return err
	}
	r, stacks, progress := shown.Run, shown.Stacks, shown.Progress
	slices.SortStableFunc(stacks, view.ByUrgency)
	data := runPage{Run: r, Label: progress.Label(), Took: took(r.Created, r.Ended), Hidden: shown.Hidden}
	data.Warnings = text.Some(append(view.Undelivered(r), r.Warnings...), mostWarnings)
	data.MayCancel, data.MayRetry = v.mayRepeat(r, stacks)
	data.MayCancel = data.MayCancel && !shown.HiddenOpen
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
	if data.Scripts, err = v.scripts(focus); err != nil {
		return err
	}
	if v.param("done") != "" {
		data.Done = v.done(stacks)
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
	frame := view.Frame{Title: title(r), Live: !r.Status.Ended()}
	if data.Done != nil {
		return v.show("run", frame, data)
	}
	if data.Form, err = v.approvalForm(r, stacks, true); err != nil {
		return err
	}
	if err := v.watch(&frame, data.Form); err != nil {
		return err
	}
	if view.Refreshing(v.r) && r.Status.Ended() && data.MayRetry {
		frame.News = append(frame.News, view.Link{Text: "The run has ended as " + string(r.Status) + ", and can be retried."})
	}
	return v.show("run", frame, data)
}

func (v runPages) scripts(s *run.Stack) (*scriptsView, error) {
	if s == nil {
		return nil, nil
	}
	failed, mayWaive, err := v.forms().FailedScripts(v.ctx, *s)
	if failed == nil {
		return nil, err
	}
	return &scriptsView{*failed, mayWaive, v.typed(runURL(s.Run, "") + "/waive").Get("comment")}, err
}

// done goes by the records, so that it is as true when it is reloaded.
func (v runPages) done(stacks []run.Stack) *doneView {
	done, indexes := &doneView{Waiting: lo.CountBy(stacks, v.isAsked)}, strings.Split(v.param("done"), ".")
	for _, s := range stacks {
		if !slices.Contains(indexes, strconv.Itoa(s.Index)) {
			continue
		}
		line := view.Link{URL: runURL(s.Run, s.Name())}
		own, _, decided := lo.FindLastIndexOf(lo.FromPtr(s.Gate).Decisions, func(d approval.Decision) bool { return d.Actor == v.actor.Name })
		switch {
		case decided && s.Kind != run.Deploy:
			line.Text = s.Name() + ": waived by " + own.Actor
		case decided:
			line.Text = link.Item{RequestedPlan: link.RequestedPlan{Digest: own.Digest, Stage: own.Stage, Round: s.Round}, Stack: s}.News(v.DB.Now())
		case s.Stales+s.Round > 0:
			// A stack forgets its decisions with the plan that they were for.
			line.Text = s.Name() + ": has gone on to a newer plan"
		default:
			continue
		}
		done.Plans = append(done.Plans, line)
	}
	return done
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
	// Diff is nil in a refresh, which leaves the plan on the page alone.
	Diff *view.Diff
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
	if s.Overdue(v.DB.Now()) {
		s.End(run.Expired, "nobody decided in time")
	}
	data, frame := planPage{Run: r, Stack: s}, view.Frame{Title: "Plan of " + s.Name(), Live: s.Status == run.AwaitingApproval}
	switch {
	case view.Refreshing(v.r):
		frame.Live = !s.Status.Ended()
	case v.param("plan") != "" && v.param("plan") != pin(s):
		m := view.Message{Title: "This plan has been replaced", Text: "Read the newer one from its start.", Link: view.Link{Text: "Open the newer plan", URL: planURL(s)}}
		return v.show("message", view.Frame{Title: m.Title, Status: http.StatusConflict, Narrow: true}, m)
	case s.Plan == nil || s.Kind == run.Unlock:
		// Links to a plan are sent before it exists, and outlive one that went stale.
		return v.then(runURL(r.ID, s.Name()), nil)
	default:
		if data.Diff, err = v.diff(s); err != nil {
			return err
		}
	}
	if data.Form, err = v.approvalForm(r, []run.Stack{s}, false); err != nil {
		return err
	}
	if run.AwaitsApply(s) {
		freezes, err := v.Control.Freezes(v.ctx, v.actor)
		if data.Freeze = s.Frozen(freezes); err != nil {
			return err
		}
	}
	if s.Gate, err = v.Control.PreviewGate(v.actor, r, s); err == nil {
		data.Waive, data.Form.Comment = planID(s), v.typed(decideURL(r.ID)).Get("comment")
	}
	if err := v.watch(&frame, data.Form); err != nil {
		return err
	}
	if data.Diff == nil && !slices.ContainsFunc(v.shownPlans(), func(p shownPlan) bool { return p.pin == pin(s) }) {
		return v.show("replaced-plan", frame, nil)
	}
	return v.show("plan", frame, data)
}

// diff keeps its searches and further pages to this very plan, so that nobody reads half of each of two.
func (v runPages) diff(s run.Stack) (*view.Diff, error) {
	summary, err := v.DB.Summary(v.ctx, s)
	if errors.Is(err, store.ErrNotFound) {
		return nil, access.Refuse(access.NotFound, "the plan of %s is no longer stored", s.Name())
	} else if err != nil {
		return nil, err
	}
	return new(view.NewDiff(summary, &url.URL{RawQuery: view.LinkWith(v.r.URL, "plan", pin(s))[1:]})), nil
}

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
	query := url.Values{"checkout": {"1"}}
	if s != nil {
		query = url.Values{"stack": {s.Name()}}
	}
	address := runURL(r.ID, "")
	piece := logView{Key: query.Encode(), More: address + "/log?" + query.Encode()}
	if view.Refreshing(v.r) {
		// The script has the log already.
		return piece, nil
	}
	part, done, err := control.As(v.Control, v.actor).Log(v.ctx, r, s, v.param("cursor"))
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
