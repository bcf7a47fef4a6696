package notify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/run"
)

// batchDelay is how long news waits for more of its kind while a run still moves.
const batchDelay = 3 * time.Minute

// sent is what one recipient has been sent of one run.
type sent struct {
	Recipient recipient `json:"audience"`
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

// due is what a recipient is owed now.
type due struct {
	// waiting has all its plans, fresh those that it must hear of, and overdue those that it must hear of again.
	waiting, fresh, overdue []run.Stack
	troubled                []run.Stack
	runFailed               bool
	// next is when more will be due even if nothing moves.
	next time.Time
}

func (work due) warns() bool { return len(work.troubled) > 0 || work.runFailed }
func (work due) any() bool   { return len(work.fresh)+len(work.overdue) > 0 || work.warns() }

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// dueWork gathers news, so that many stacks make one message.
func (c *interest) dueWork(s *snapshot, t sent) due {
	work := due{waiting: c.waiting, runFailed: c.runFailed && !t.RunError}
	come := func(at time.Time) bool {
		if at.After(s.now) {
			work.next = earliest(work.next, at)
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
				work.overdue = append(work.overdue, stack)
			}
		default:
			// A long run's further messages come ever less often, and a short gate is not waited out.
			work.fresh = append(work.fresh, stack)
			ask = earliest(ask, gate.Opened.Add(min(batchDelay<<min(t.Asks, 3), gate.Timeout/4)))
		}
	}
	if !s.parked && !come(ask) {
		work.fresh = nil
	}
	if !come(remind) {
		work.overdue = nil
	}
	work.troubled = slices.DeleteFunc(slices.Clone(c.troubled), func(stack run.Stack) bool { return slices.Contains(t.Troubles, stack.Index) })
	// The first trouble is told at once, and what follows it is gathered.
	if len(work.troubled) > 0 && !s.run.Status.Ended() && !come(t.Warned.Add(batchDelay)) {
		work.troubled = nil
	}
	return work
}

// asked notes plans that were put to the recipient for the first time.
func (t *sent) asked(now time.Time, stacks []run.Stack) {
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

func (t *sent) remindedOf(stacks []run.Stack) {
	for _, s := range stacks {
		t.Plans[s.Index] = mark(s) + reminded
	}
}

func (t *sent) warned(now time.Time, work due) {
	for _, s := range work.troubled {
		t.Troubles = append(t.Troubles, s.Index)
	}
	t.RunError, t.Warned = t.RunError || work.runFailed, now
}

// unasked picks the plans that the recipient has not heard of.
func (t *sent) unasked(stacks []run.Stack) []run.Stack {
	return slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool {
		return strings.TrimSuffix(t.Plans[s.Index], reminded) == mark(s)
	})
}
