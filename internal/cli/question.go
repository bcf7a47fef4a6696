package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// answer is how a question ended.
type answer int

const (
	yes answer = iota
	no
	later
	oneByOne
	// gone is the end of input, or a signal: nothing more is asked.
	gone
	// overtaken says that the plans no longer wait as they were shown.
	overtaken
)

var answers = map[string]answer{
	"y": yes, "yes": yes, "n": no, "no": no, "l": later, "later": later,
	"o": oneByOne, "one": oneByOne, "one by one": oneByOne,
}

// question puts the waiting plans to the user, and reports whether to go on following.
func (f *follower) question(ctx context.Context) (bool, error) {
	if !f.ask || !f.view().terminal || !f.keyboard.Attended() {
		return false, nil
	}
	// A yes to a frozen stack would apply whenever the freeze is lifted, which "Apply?" does not say.
	held := frozenIn(ctx, f.session, f.run)
	open := slices.DeleteFunc(having(f.run, run.AwaitingApproval), func(s api.Stack) bool {
		return f.answered[planRef(s)] || !s.Approval.MayApprove || held.holds(s)
	})
	if len(open) == 0 {
		return false, nil
	}
	f.progress.clear()
	// A second yes, meant for an earlier question, must not approve plans that nobody has seen.
	if len(f.shown) > 0 {
		f.keyboard.Discard()
	}
	if err := f.showPlans(ctx, open); err != nil {
		return f.forgive(ctx, open, err)
	}
	recap(f.view(), f.run, open)
	// Here someone is reading, and may have asked for an older commit.
	if reverted := checkAgainstHead(ctx, f.session, f.run, open); reverted != nil {
		f.warnf("%s", text.FirstLine(reverted.Error()))
	}
	got, err := f.prompt(ctx, open)
	if err != nil || got == gone {
		return false, err
	}
	if got != oneByOne {
		return f.decide(ctx, map[answer][]api.Stack{got: open})
	}

	// The answers are sent together, so that no apply runs behind an open question.
	each := map[answer][]api.Stack{}
	for _, s := range open {
		if got, err = f.prompt(ctx, []api.Stack{s}); err != nil {
			return false, err
		}
		if got == gone {
			f.view().Linef("Nothing was decided.")
			return false, nil
		}
		each[got] = append(each[got], s)
	}
	return f.decide(ctx, each)
}

// recap brings back what has scrolled away: failures, cautions and, nearest to the question, destroys.
func recap(v *screen, r api.Run, stacks []api.Stack) {
	if failed := having(r, run.Failed, run.Blocked); len(failed) > 0 {
		v.Linef("\n%s %s", v.Paint(toneBad, "Already failed in this run:"), safe(text.List(paths(failed), 5)))
	}
	if denied, _ := splitDenied(having(r, run.AwaitingApproval)); len(denied) > 0 {
		v.Linef("\n%s %s", v.Paint(toneBad, "Denied by policy, and not part of this question:"), safe(text.List(paths(denied), 5)))
	}
	if len(r.Changes) > 0 {
		v.Linef("")
		writeOrigin(v, r)
	}
	if len(stacks) == 1 {
		return
	}
	var rows [][]string
	for _, s := range slices.SortedStableFunc(slices.Values(stacks), func(a, b api.Stack) int { return a.Counts.Destroy - b.Counts.Destroy }) {
		cautions := ""
		if s.Approval != nil && len(s.Approval.Cautions) > 0 {
			cautions = v.Paint(toneCaution, text.Plural(len(s.Approval.Cautions), "caution"))
		}
		if verdict := s.Policy.Verdict(); verdict.Denials+verdict.Warnings > 0 {
			cautions = strings.TrimSpace(cautions + " " + v.Paint(toneCaution, "policies: "+verdict.Tally()))
		}
		rows = append(rows, []string{"  " + safe(s.Path), paintedDetail(v, api.Stack{Counts: s.Counts}), cautions})
	}
	v.Linef("\n%s\n%s", v.Paint(toneStrong, "Waiting for you:"), strings.Join(columns(rows), "\n"))
	for _, c := range view.GroupCautions(stacks, func(s api.Stack) (string, []string) { return s.Path, s.Approval.Cautions }) {
		v.Linef("%s %s", v.Paint(toneCaution, "Caution for "+safe(c.Where())+":"), safe(c.Text))
	}
}

func (f *follower) decide(ctx context.Context, each map[answer][]api.Stack) (bool, error) {
	for _, got := range []answer{no, yes, later} {
		decision := api.Decide{Plans: planRefs(each[got])}
		send := lo.Ternary(got == yes, f.client.Approve, f.client.Reject)
		if got != later && len(decision.Plans) > 0 {
			if _, err := send(ctx, f.run.ID, decision); err != nil {
				return f.forgive(ctx, each[got], err)
			}
		}
		for _, ref := range decision.Plans {
			f.answered[ref] = true
		}
	}
	return true, nil
}

// forgive goes on after a refusal that came of someone else deciding first.
func (f *follower) forgive(ctx context.Context, stacks []api.Stack, refused error) (bool, error) {
	if r, err := f.client.Run(ctx, f.run.ID); err != nil || stillWaiting(r, stacks) {
		return false, refused
	}
	f.warnf("%v", refused)
	return true, nil
}

func stillWaiting(r api.Run, stacks []api.Stack) bool {
	return lo.Every(planRefs(having(r, run.AwaitingApproval)), planRefs(stacks))
}

// prompt asks until it gets an answer, and meanwhile watches for one from elsewhere.
func (f *follower) prompt(ctx context.Context, stacks []api.Stack) (answer, error) {
	v := f.view()
	v.Linef("")
	ask := func() { _, _ = fmt.Fprint(v, wording(v, stacks)) }
	ask()
	every := lo.Ternary(f.host == nil, slowestPoll, time.Second)
	for checked := time.Now(); ; {
		line, typed, ended := f.keyboard.Line(frame)
		got, known := answers[strings.ToLower(strings.TrimSpace(line))]
		switch {
		case len(f.signals.arrived) > 0:
			<-f.signals.arrived
			f.leaving()
			fallthrough
		case ended != nil:
			v.Linef("")
			return gone, nil
		case known && (got != oneByOne || len(stacks) > 1):
			return got, nil
		case typed:
			v.Linef("yes applies, no rejects, and later leaves the run waiting.")
			ask()
		case time.Since(checked) > every:
			// A server that does not answer leaves the question open.
			brief, cancel := context.WithTimeout(ctx, slowestPoll)
			r, err := f.client.Run(brief, f.run.ID)
			cancel()
			if checked = time.Now(); err == nil && !stillWaiting(r, stacks) {
				v.Linef("\nThe question is withdrawn: this was settled elsewhere.")
				return overtaken, nil
			}
		}
	}
}

func wording(v *screen, stacks []api.Stack) string {
	var total plan.Counts
	for _, s := range stacks {
		total = total.Plus(s.Counts)
	}
	verb, what, choices := "Apply ", safe(stacks[0].Path), "[yes/no/later]"
	if slices.ContainsFunc(stacks, func(s api.Stack) bool {
		return s.Approval != nil && (s.Approval.Needed > 1 || s.Approval.Gate < s.Approval.Gates)
	}) {
		verb = "Approve "
	}
	if len(stacks) > 1 {
		what, choices = "these "+text.Plural(len(stacks), "plan"), "[yes/no/later/one by one]"
	}
	return fmt.Sprintf("%s (%s)? %s ", v.Paint(toneStrong, verb+what), paintedDetail(v, api.Stack{Counts: total}), choices)
}

// confirm takes anything but a yes for a no.
func confirm(ctx context.Context, v *screen, keys *keyboard, question string) bool {
	_, _ = fmt.Fprintf(v, "%s [yes/no] ", v.Paint(toneStrong, question))
	for ctx.Err() == nil {
		if line, typed, ended := keys.Line(frame); typed || ended != nil {
			got, known := answers[strings.ToLower(strings.TrimSpace(line))]
			return known && got == yes
		}
	}
	return false
}
