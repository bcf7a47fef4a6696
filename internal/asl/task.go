package asl

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// schedule records a new attempt at a Task, for some process to claim.
func (t *txn) schedule(th *thread) (err error) {
	s := th.state
	th.await(ready, 0)
	th.attempt = rand.Text()
	if s.waitsForToken() {
		th.Token = t.engine.signToken(th.id, rand.Text())
	}
	if s.TimeoutSecondsPath != nil {
		seconds, err := s.TimeoutSecondsPath.find(th.data)
		if err != nil {
			return err
		}
		if json.Unmarshal(seconds, &th.Timeout) != nil || th.Timeout < 1 || th.Timeout > maxSeconds {
			return fmt.Errorf("TimeoutSecondsPath must give a whole number from 1 to %d", maxSeconds)
		}
	}
	if th.parameters, err = s.Parameters.fill(th.data, th.Token); err != nil {
		return err
	}
	if err := checkSize("the task's input", th.parameters); err != nil {
		return err
	}
	t.log(th, "TaskScheduled", nil)
	return nil
}

// A pendingTask is one that no process held when it was read.
type pendingTask struct {
	thread int64
	call   Call
	// orphan is true if the task was started before.
	orphan bool
}

// pending lists up to limit unclaimed tasks, from the thread after the one given.
func (t *txn) pending(resource string, after int64, limit int) (tasks []pendingTask) {
	task := pendingTask{call: Call{Resource: resource}}
	t.each(into(&task.thread, &task.call.ID, &task.call.Execution, &task.call.State, (*[]byte)(&task.call.Parameters)),
		func() { tasks = append(tasks, task) },
		`SELECT t.id, attempt, name, state, parameters
		FROM threads t INDEXED BY threads_unclaimed CROSS JOIN executions x ON x.id = execution
		WHERE phase IN ('ready', 'orphaned') AND resource = ? AND t.id > ? ORDER BY t.id LIMIT ?`,
		resource, after, limit)
	return tasks
}

// claim records that owner is about to make the call, unless another was first.
func (t *txn) claim(task *pendingTask, owner string) bool {
	th := t.thread(task.thread)
	if th == nil || th.attempt != task.call.ID || th.phase != ready && th.phase != orphaned {
		return false
	}
	if task.orphan = th.phase == orphaned; task.orphan {
		t.log(th, "TaskRecovering", nil)
	} else {
		t.log(th, "TaskStarted", nil)
		th.due = t.after(float64(th.Timeout))
	}
	th.phase, th.owner = running, owner
	t.save(th)
	return true
}

// returned records the end of a call, if the task is still waiting for it.
func (t *txn) returned(task pendingTask, owner string, result outcome) {
	th := t.thread(task.thread)
	if th == nil || th.attempt != task.call.ID || th.owner != owner {
		return
	}
	switch {
	case th.Answer != nil:
		t.settle(th, *th.Answer)
	case result.Error != nil || th.Token == "":
		t.settle(th, result)
	default:
		t.log(th, "TaskSubmitted", nil)
		th.phase, th.owner, th.parameters = parked, "", nil
	}
	t.drive(th)
}

func (t *txn) settle(th *thread, result outcome) {
	if result.Error != nil {
		t.log(th, "TaskFailed", result.Error)
		t.fail(th, result.Error)
		return
	}
	t.log(th, "TaskSucceeded", nil)
	t.fail(th, t.complete(th, result.Output))
}

func (t *txn) timeOut(th *thread) {
	if th.phase == running {
		t.exec("UPDATE engine SET voided = voided + 1")
	}
	if th.Answer != nil {
		t.settle(th, *th.Answer)
		return
	}
	failure := &Error{Name: statesTimeout, Cause: "the task reached its TimeoutSeconds"}
	t.log(th, "TaskTimedOut", failure)
	t.fail(th, failure)
}

// release frees the tasks of an owner that has gone.
func (t *txn) release(owner string) {
	for _, id := range list[int64](t, "SELECT id FROM threads WHERE phase = 'running' AND owner = ?", owner) {
		th := t.thread(id)
		if th == nil {
			continue
		}
		th.phase, th.owner = orphaned, ""
		if th.Answer != nil {
			t.settle(th, *th.Answer)
		}
		t.drive(th)
	}
}

// outcomeOf reads what an integration returned.
func outcomeOf(output json.RawMessage, err error) outcome {
	switch {
	case err != nil:
		return outcome{Error: asError(err, statesTaskFailed)}
	case len(output) == 0:
		return outcome{Output: []byte("null")}
	case !json.Valid(output):
		return outcome{Error: &Error{Name: statesTaskFailed, Cause: "the task's result is not JSON"}}
	}
	return outcome{Output: output}
}

var (
	// ErrTaskTimedOut means that a token has expired or has been answered.
	ErrTaskTimedOut = errors.New("the task has timed out or has already been answered")
	// ErrInvalidToken means that a token was not issued on this directory.
	ErrInvalidToken = errors.New("the task token is not valid")
)

// SendTaskSuccess answers a token with the task's result.
//
// The answer is durable when it returns. If the token's own call is still
// running, the execution moves on when that call returns, whatever it returns.
func (e *Engine) SendTaskSuccess(ctx context.Context, token string, output json.RawMessage) error {
	if err := checkPayload("the output", output); err != nil {
		return fmt.Errorf("answering a task: %w", err)
	}
	return e.answer(ctx, token, outcome{Output: output})
}

// SendTaskFailure answers a token with an error, as SendTaskSuccess does with a result.
func (e *Engine) SendTaskFailure(ctx context.Context, token, name, cause string) error {
	return e.answer(ctx, token, outcomeOf(nil, &Error{Name: name, Cause: cause}))
}

func (e *Engine) answer(ctx context.Context, token string, answer outcome) error {
	thread, rest, _ := strings.Cut(token, ".")
	nonce, _, _ := strings.Cut(rest, ".")
	id, err := strconv.ParseInt(thread, 10, 64)
	if err != nil || !hmac.Equal([]byte(token), []byte(e.signToken(id, nonce))) {
		return ErrInvalidToken
	}
	err = e.write(ctx, func(t *txn) {
		// A token expires on time even if no process has been there to fire its timer.
		th := t.thread(id)
		if th == nil || th.Token != token || th.Answer != nil || t.passed(th.due) {
			t.ok(ErrTaskTimedOut)
			return
		}
		if th.phase == running {
			th.Answer = &answer
		} else {
			t.settle(th, answer)
		}
		t.drive(th)
	})
	return during("answering a task", err)
}

// signToken lets a spent token be told from a false one without keeping either.
func (e *Engine) signToken(thread int64, nonce string) string {
	text := fmt.Sprintf("%d.%s", thread, nonce)
	mac := hmac.New(sha256.New, []byte(e.tokenKey))
	mac.Write([]byte(text))
	return fmt.Sprintf("%s.%x", text, mac.Sum(nil)[:16])
}
