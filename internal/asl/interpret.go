package asl

import (
	"encoding/json"
	"fmt"
	"slices"
)

// maxEvents is the history limit of Step Functions. It also ends endless loops.
const maxEvents = 25000

// drive takes a thread through its states until it has to wait or has ended.
func (t *txn) drive(th *thread) {
	for th.phase == entering && t.err == nil {
		th.Retries = nil
		t.log(th, "StateEntered", nil)
		t.try(th)
	}
	switch {
	case th.phase != ended:
		t.save(th)
	case th.parent != 0:
		t.endChild(th)
	case th.failure != nil:
		t.close(th.execution.id, Failed, nil, th.failure)
	default:
		t.close(th.execution.id, Succeeded, th.data, nil)
	}
}

// try makes an attempt at the thread's state.
func (t *txn) try(th *thread) {
	if th.Events >= maxEvents {
		t.fail(th, fmt.Errorf("the execution reached the limit of %d history events", maxEvents))
	} else {
		t.fail(th, t.begin(th))
	}
}

func (t *txn) begin(th *thread) error {
	switch s := th.state; {
	case s.Type == "Task":
		return t.schedule(th)
	case s.Type == "Map":
		return t.fork(th)
	case s.Type == "Choice":
		next, err := s.choose(th.data)
		if err != nil {
			return err
		}
		return t.move(th, th.data, next)
	case s.Type == "Wait" && *s.Seconds > 0:
		th.await(sleeping, t.after(float64(*s.Seconds)))
		return nil
	case s.Result != nil:
		return t.move(th, encode(s.Result), s.Next)
	default:
		return t.move(th, th.data, s.Next)
	}
}

func (s *state) choose(input json.RawMessage) (next string, err error) {
	for _, c := range s.Choices {
		value, err := c.Variable.find(input)
		if err != nil {
			return "", err
		}
		var text any
		if json.Unmarshal(value, &text) == nil && text == *c.StringEquals {
			return c.Next, nil
		}
	}
	return s.Default, nil
}

// complete ends a Task or a Map with its result, by way of ResultPath and OutputPath.
func (t *txn) complete(th *thread, result []byte) error {
	if err := checkSize("the result", result); err != nil {
		return err
	}
	output, err := th.state.ResultPath.place(th.data, result)
	if err != nil {
		return err
	}
	if output, err = th.state.OutputPath.find(output); err != nil {
		return err
	}
	return t.move(th, output, th.state.Next)
}

func (t *txn) move(th *thread, data []byte, next string) error {
	if err := checkSize("the output", data); err != nil {
		return err
	}
	t.log(th, "StateExited", nil)
	th.data = data
	if next == "" {
		th.await(ended, 0)
		return nil
	}
	th.state = th.execution.definition.states[next]
	th.await(entering, 0)
	return nil
}

// fail applies Retry and Catch to an error, if there is one, or else ends the thread.
// An error with no name is a fault in the definition or the data, which neither handles.
func (t *txn) fail(th *thread, err error) {
	if err == nil {
		return
	}
	s := th.state
	named := func(err error) *Error { return asError(fmt.Errorf("state %q: %w", s.name, err), statesRuntime) }
	failure := named(err)
	if i := slices.IndexFunc(s.Retry, func(r retrier) bool { return r.ErrorEquals.match(failure) }); i >= 0 && th.Retries[i] < s.Retry[i].MaxAttempts {
		t.log(th, "RetryScheduled", failure)
		th.await(retrying, max(t.now, t.after(s.Retry[i].delay(th.Retries[i]))))
		if th.Retries == nil {
			th.Retries = map[int]int{}
		}
		th.Retries[i]++
		return
	}
	if i := slices.IndexFunc(s.Catch, func(c catcher) bool { return c.ErrorEquals.match(failure) }); i >= 0 {
		output, err := s.Catch[i].ResultPath.place(th.data, failure.output())
		if err == nil {
			t.log(th, "ErrorCaught", failure)
			err = t.move(th, output, s.Catch[i].Next)
		}
		if err == nil {
			return
		}
		failure = named(err)
	}
	t.log(th, "StateFailed", failure)
	th.failure = failure
	th.await(ended, 0)
}

// fireTimers handles every timer that is due.
func (t *txn) fireTimers() {
	for _, id := range list[int64](t, "SELECT id FROM threads WHERE due > 0 AND due <= ? ORDER BY due", t.now) {
		th := t.thread(id)
		if th == nil {
			continue
		}
		switch th.phase {
		case sleeping:
			t.fail(th, t.move(th, th.data, th.state.Next))
		case retrying:
			t.try(th)
		default:
			t.timeOut(th)
		}
		t.drive(th)
	}
}
