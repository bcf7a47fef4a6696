package asl

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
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
		t.close(th.execution.id, Failed, nil, *th.failure)
	default:
		t.close(th.execution.id, Succeeded, th.data, Error{})
	}
}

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

// fork starts a child for each of a Map's items. A row in forks counts
// them, so that the end of one child never has to look at the others.
func (t *txn) fork(th *thread) error {
	s := th.state
	array, err := s.ItemsPath.find(th.data)
	if err != nil {
		return err
	}
	var inputs []json.RawMessage
	if json.Unmarshal(array, &inputs) != nil || inputs == nil {
		return errors.New("ItemsPath must give an array")
	} else if len(inputs) == 0 {
		return t.complete(th, []byte("[]"))
	}
	for i, item := range inputs {
		if s.ItemSelector.tree != nil {
			if inputs[i], err = s.ItemSelector.fill(th.data, item); err != nil {
				return err
			}
		}
		if err := checkSize("the input of a child", inputs[i]); err != nil {
			return err
		}
	}
	for i, input := range inputs {
		path := strings.TrimPrefix(fmt.Sprintf("%s/%s[%d]", th.path, s.name, i), "/")
		t.starting = append(t.starting, t.addThread(th.execution.id, &th.id, i, path, s.ItemProcessor.StartAt, input))
	}
	t.exec("INSERT INTO forks (thread, total, tolerated) VALUES (?, ?, ?)", th.id, len(inputs), s.ToleratedFailureCount)
	th.await(joining, 0)
	return nil
}

// startThreads drives the new threads, of which each may add more.
func (t *txn) startThreads() {
	for ; len(t.starting) > 0 && t.err == nil; t.starting = t.starting[1:] {
		if th := t.thread(t.starting[0]); th != nil {
			t.drive(th)
		}
	}
}

// endChild carries the parent on after its last child, or after one failure too many.
func (t *txn) endChild(th *thread) {
	var total, tolerated, ended, failed int
	if !t.one(into(&total, &tolerated, &ended, &failed), "SELECT total, tolerated, ended, failed FROM forks WHERE thread = ?", th.parent) {
		return
	}
	if ended++; th.failure != nil {
		th.data = th.failure.output()
		failed++
	}
	t.save(th)
	if failed <= tolerated && ended < total {
		t.exec("UPDATE forks SET ended = ?, failed = ? WHERE thread = ?", ended, failed, th.parent)
		return
	}

	parent := t.thread(th.parent)
	if parent == nil {
		return
	}
	if failed > tolerated {
		t.fail(parent, &Error{
			Name:  "States.ExceedToleratedFailureThreshold",
			Cause: fmt.Sprintf("%d of %d items failed, the last with %v", failed, total, th.failure),
		})
	} else {
		outputs := list[json.RawMessage](t, "SELECT data FROM threads WHERE parent = ? ORDER BY position", parent.id)
		t.fail(parent, t.complete(parent, encode(outputs)))
	}
	// This also stops the children that are left.
	t.exec("DELETE FROM threads WHERE parent = ?", parent.id)
	t.exec("DELETE FROM forks WHERE thread = ?", parent.id)
	t.drive(parent)
}
