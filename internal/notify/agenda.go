package notify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/run"
)

// patience is how long news waits for more of its kind while a run still moves.
const patience = 3 * time.Minute

// told is what one audience has been sent of one run.
type told struct {
	Audience audience `json:"audience"`
	// Plans has the mark of the last plan that was put to it, by the stack's index.
	Plans map[int]string `json:"plans,omitempty"`
	// Asks counts the messages that those took.
	Asks     int       `json:"asks,omitempty"`
	Troubles []int     `json:"troubles,omitempty"`
	RunError bool      `json:"run_error,omitempty"`
	Warned   time.Time `json:"warned,omitzero"`
	// Posts are the chat messages whose plans have not all ended.
	Posts []post `json:"posts,omitempty"`
}

// reminded ends the mark of a plan that needs no further reminder.
const reminded = "r"

// mark is short, so that a record has room for every stack of a run.
func mark(s run.Stack) string { return fmt.Sprintf("%d.%d", s.Plan.Attempt, s.Gate.Passed) }

// agenda is what an audience is owed now.
type agenda struct {
	// waiting has all its plans, fresh those that it must hear of, and overdue those that it must hear of again.
	waiting, fresh, overdue []run.Stack
	troubled                []run.Stack
	runFailed               bool
	// next is when more will be due even if nothing moves.
	next time.Time
}

func (a agenda) warns() bool { return len(a.troubled) > 0 || a.runFailed }
func (a agenda) due() bool   { return len(a.fresh)+len(a.overdue) > 0 || a.warns() }

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// agenda gathers news, so that many stacks make one message.
func (c *concern) agenda(s *scene, t told) agenda {
	a := agenda{waiting: c.waiting, runFailed: c.runFailed && !t.RunError}
	come := func(at time.Time) bool {
		if at.After(s.now) {
			a.next = earliest(a.next, at)
		}
		return !at.After(s.now)
	}
	var ask, remind time.Time
	for _, stack := range c.waiting {
		switch gate := stack.Gate; t.Plans[stack.Index] {
		case mark(stack) + reminded:
		case mark(stack):
			if gate.Reminder > 0 {
				remind = earliest(remind, gate.Opened.Add(gate.Reminder))
			}
			// One reminder also serves the plans whose own would follow it.
			if gate.Reminder > 0 && s.now.Sub(gate.Opened) >= gate.Reminder/2 {
				a.overdue = append(a.overdue, stack)
			}
		default:
			// A long run's further messages come ever less often, and a short gate is not waited out.
			a.fresh = append(a.fresh, stack)
			ask = earliest(ask, gate.Opened.Add(min(patience<<min(t.Asks, 3), gate.Timeout/4)))
		}
	}
	if !s.parked && !come(ask) {
		a.fresh = nil
	}
	if !come(remind) {
		a.overdue = nil
	}
	a.troubled = slices.DeleteFunc(slices.Clone(c.troubled), func(stack run.Stack) bool { return slices.Contains(t.Troubles, stack.Index) })
	// The first trouble is told at once, and what follows it is gathered.
	if len(a.troubled) > 0 && !s.run.Status.Ended() && !come(t.Warned.Add(patience)) {
		a.troubled = nil
	}
	return a
}

// asked notes plans that were put to the audience for the first time.
func (t *told) asked(now time.Time, stacks []run.Stack) {
	if t.Plans == nil {
		t.Plans = map[int]string{}
	}
	for _, s := range stacks {
		// A message that was held up past the reminder's time stands for both.
		if t.Plans[s.Index] = mark(s); now.Sub(s.Gate.Opened) >= s.Gate.Reminder {
			t.Plans[s.Index] += reminded
		}
	}
	if len(stacks) > 0 {
		t.Asks++
	}
}

func (t *told) remindedOf(stacks []run.Stack) {
	for _, s := range stacks {
		t.Plans[s.Index] = mark(s) + reminded
	}
}

func (t *told) warned(now time.Time, a agenda) {
	for _, s := range a.troubled {
		t.Troubles = append(t.Troubles, s.Index)
	}
	t.RunError, t.Warned = t.RunError || a.runFailed, now
}

// unasked picks the plans that the audience has not heard of.
func (t *told) unasked(stacks []run.Stack) []run.Stack {
	return slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool {
		return strings.TrimSuffix(t.Plans[s.Index], reminded) == mark(s)
	})
}
