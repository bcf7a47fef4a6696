package asl

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// maxEvents is the history limit of Step Functions. It also ends endless loops.
const maxEvents = 25000

// drive takes a thread through its states until it has to wait or has ended.
func (t *txn) drive(th *thread) {
	for th.phase == entering && t.err == nil {
		th.entered, th.Retries = t.now, nil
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
	if t.historyLength(th.scope) >= maxEvents {
		t.fail(th, fmt.Errorf("the execution reached the limit of %d history events", maxEvents))
	} else if err := t.begin(th); err != nil {
		t.fail(th, err)
	}
}

func (t *txn) begin(th *thread) error {
	s := th.state
	if s.kind == "Task" {
		return t.schedule(th)
	}
	raw := t.environment(th)
	env, err := s.effectiveInput(raw)
	if err != nil {
		return err
	}
	switch s.kind {
	case "Choice":
		next, err := s.choose(env)
		if err != nil {
			return err
		}
		return t.leave(th, env, next)
	case "Wait":
		return t.sleep(th, env)
	case "Succeed":
		return t.leave(th, env, "")
	case "Fail":
		return s.raise(env)
	case "Map":
		return t.forkMap(th, env)
	}
	input, err := s.parameters.eval(env)
	if err != nil {
		return err
	}
	if s.kind == "Parallel" {
		return t.forkParallel(th, input)
	}
	return t.deliver(th, raw, input)
}

func (s *state) effectiveInput(raw environment) (environment, error) {
	input, err := s.inputPath.filter(raw)
	return raw.with(input), err
}

// raise returns the error of a Fail state.
func (s *state) raise(env environment) error {
	texts, err := arrayTemplate{s.errorName, s.cause}.evalEach(env)
	if err != nil {
		return err
	}
	name, okName := texts[0].(string)
	cause, okCause := texts[1].(string)
	if !okName || !okCause {
		return errors.New("ErrorPath and CausePath must give strings")
	}
	return &Error{Name: name, Cause: cause}
}

func (t *txn) sleep(th *thread, env environment) error {
	s := th.state
	var due int64
	if s.timestamp == nil {
		seconds, err := s.seconds(env)
		if err != nil {
			return err
		}
		due = t.after(seconds)
	} else {
		v, err := s.timestamp.eval(env)
		if err != nil {
			return err
		}
		when, ok := asTime(v)
		if !ok {
			return errors.New("TimestampPath must give a time like 2016-03-14T01:59:00Z")
		}
		due = when.UnixMilli()
	}
	if due <= t.now {
		return t.leave(th, env, s.next)
	}
	if due > t.after(math.MaxInt32) {
		return errors.New("the wait is too long")
	}
	th.await(sleeping, due)
	return nil
}

// complete ends a Task, Parallel or Map with its result.
func (t *txn) complete(th *thread, result []byte) {
	err := checkSize("the result", result)
	if err == nil {
		err = t.deliver(th, t.environment(th), t.decode(result))
	}
	if err != nil {
		t.fail(th, err)
	}
}

// deliver applies ResultSelector and ResultPath, and leaves the state.
func (t *txn) deliver(th *thread, raw environment, result value) error {
	s := th.state
	result, err := s.resultSelector.eval(raw.with(result))
	if err != nil {
		return err
	}
	output, err := s.resultPath.place(raw.input, result)
	if err != nil {
		return err
	}
	return t.leave(th, raw.with(output), s.next)
}

// leave applies OutputPath, and moves on.
func (t *txn) leave(th *thread, env environment, next string) error {
	output, err := th.state.outputPath.filter(env)
	if err != nil {
		return err
	}
	return t.move(th, output, next)
}

func (t *txn) move(th *thread, output value, next string) error {
	data := encode(output)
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

// fail applies Retry and Catch, or else ends the thread. An error with no name
// is a fault in the definition or the data, which neither of them handles.
func (t *txn) fail(th *thread, err error) {
	s := th.state
	named := func(err error) *Error { return asError(fmt.Errorf("state %q: %w", s.name, err), statesRuntime) }
	failure := named(err)
	if i := slices.IndexFunc(s.retriers, func(r retrier) bool { return r.errors.match(failure) }); i >= 0 && th.Retries[i] < s.retriers[i].attempts {
		t.log(th, "RetryScheduled", failure)
		th.await(retrying, max(t.now, t.after(s.retriers[i].delay(th.Retries[i]))))
		if th.Retries == nil {
			th.Retries = map[int]int{}
		}
		th.Retries[i]++
		return
	}
	if i := slices.IndexFunc(s.catchers, func(c catcher) bool { return c.errors.match(failure) }); i >= 0 {
		output, err := s.catchers[i].resultPath.place(t.decode(th.data), failure.output())
		if err == nil {
			t.log(th, "ErrorCaught", failure)
			err = t.move(th, output, s.catchers[i].next)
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
	for _, id := range list[int64](t, "SELECT id FROM executions WHERE due > 0 AND due <= ?", t.now) {
		t.close(id, TimedOut, nil, &Error{Name: statesTimeout, Cause: "the execution reached its TimeoutSeconds"})
	}
	for _, id := range list[int64](t, "SELECT id FROM threads WHERE due > 0 AND due <= ? ORDER BY due", t.now) {
		th := t.thread(id)
		if th == nil {
			continue
		}
		switch th.phase {
		case sleeping:
			env, err := th.state.effectiveInput(t.environment(th))
			if err == nil {
				err = t.leave(th, env, th.state.next)
			}
			if err != nil {
				t.fail(th, err)
			}
		case retrying:
			t.try(th)
		default:
			t.timeOut(th)
		}
		t.drive(th)
	}
}
