package asl

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
)

// How many items Step Functions runs at once.
const (
	inlineWidth      = 40
	distributedWidth = 10000
)

// A fork counts the children of a Parallel or a Map, so that the end of one
// child never has to look at the others.
type fork struct {
	total, width, tolerated int
	ended, failed           int
}

func (t *txn) forkParallel(th *thread, input value) error {
	n := len(th.state.branches)
	return t.fork(th, fork{width: n}, slices.Repeat([]value{input}, n))
}

func (t *txn) forkMap(th *thread, env environment) error {
	s := th.state
	items, err := s.items(env)
	if err != nil {
		return err
	}
	f := fork{width: inlineWidth}
	if s.distributed {
		f.width = distributedWidth
		if f.tolerated, err = s.tolerance(env, len(items)); err != nil {
			return err
		}
	}
	concurrency, err := s.concurrency(env)
	if err != nil {
		return err
	}
	if concurrency > 0 {
		f.width = min(f.width, int(concurrency))
	}
	return t.fork(th, f, items)
}

// items returns the input of each child of a Map.
func (s *state) items(env environment) ([]value, error) {
	v, err := s.itemsPath.eval(env)
	if err != nil {
		return nil, err
	}
	items, ok := v.([]value)
	if !ok {
		return nil, errors.New("ItemsPath must give an array")
	}
	if s.itemSelector == nil {
		return items, nil
	}
	inputs := make([]value, len(items))
	for i, item := range items {
		inputs[i], err = s.itemSelector.eval(environment{input: env.input, context: func() value {
			context := env.context().(*object).clone()
			context.set("Map", newObject(member{"Item", newObject(member{"Index", number(int64(i))}, member{"Value", item})}))
			return context
		}})
		if err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

// tolerance returns how many children may fail: the stricter of the limits given, or none.
func (s *state) tolerance(env environment, total int) (int, error) {
	count, err := s.toleratedCount(env)
	if err != nil {
		return 0, err
	}
	percent, err := s.toleratedPercent(env)
	if share := percent * float64(total) / 100; percent >= 0 && (count < 0 || share < count) {
		count = share
	}
	return int(max(count, 0)), err
}

func (t *txn) fork(th *thread, f fork, inputs []value) error {
	s := th.state
	if len(inputs) == 0 {
		t.complete(th, []byte("[]"))
		return nil
	}
	payloads := make([][]byte, len(inputs))
	for i, input := range inputs {
		payloads[i] = encode(input)
		if err := checkSize("the input of a child", payloads[i]); err != nil {
			return err
		}
	}
	scope := &th.scope
	if s.distributed {
		scope = nil
	}
	for i, payload := range payloads {
		path := fmt.Sprintf("%s[%d]", s.name, i)
		if th.path != "" {
			path = th.path + "/" + path
		}
		id := t.exec("INSERT INTO threads (execution, parent, position, scope, path, state, phase, data) VALUES (?, ?, ?, ?, ?, ?, 'queued', ?)",
			th.execution.id, th.id, i, scope, path, s.branches[i%len(s.branches)], payload)
		if i < f.width {
			t.agenda = append(t.agenda, id)
		}
	}
	t.exec("INSERT INTO forks (thread, total, width, tolerated) VALUES (?, ?, ?, ?)", th.id, len(inputs), f.width, f.tolerated)
	th.await(joining, 0)
	return nil
}

// startChildren works through the agenda, which grows as children fork and end.
func (t *txn) startChildren() {
	for ; len(t.agenda) > 0 && t.err == nil; t.agenda = t.agenda[1:] {
		th := t.thread(t.agenda[0])
		if th == nil {
			continue
		}
		if th.scope == th.id {
			var name string
			t.one(into(&name), "SELECT state FROM threads WHERE id = ?", th.parent)
			if s := th.execution.definition.states[name]; s != nil {
				t.openScope(th, machineName+"/"+cmp.Or(s.label, s.name), uuid.NewString())
			}
		}
		th.phase = entering
		t.drive(th)
	}
}

// endChild starts the next child in line, or carries the parent on.
func (t *txn) endChild(th *thread) {
	var f fork
	if !t.one(into(&f.total, &f.width, &f.tolerated, &f.ended, &f.failed),
		"SELECT total, width, tolerated, ended, failed FROM forks WHERE thread = ?", th.parent) {
		return
	}
	f.ended++
	failure := th.failure
	if failure != nil && th.scope == th.id {
		th.data = t.failedChild(th)
		if f.failed++; f.failed <= f.tolerated {
			failure = nil
		} else {
			failure = &Error{
				Name:  "States.ExceedToleratedFailureThreshold",
				Cause: fmt.Sprintf("%d of %d items failed, the last with %v", f.failed, f.total, failure),
			}
		}
	}
	t.save(th)
	if failure != nil || f.ended == f.total {
		t.join(th.parent, failure)
		return
	}
	t.exec("UPDATE forks SET ended = ?, failed = ? WHERE thread = ?", f.ended, f.failed, th.parent)
	if next := f.width + f.ended - 1; next < f.total {
		t.agenda = append(t.agenda, list[int64](t, "SELECT id FROM threads WHERE parent = ? AND position = ?", th.parent, next)...)
	}
}

// failedChild is what stands for a tolerated failure in a Map's result.
func (t *txn) failedChild(th *thread) []byte {
	s := t.scope(th)
	result := th.failure.output()
	result.set("ExecutionArn", s.arn())
	result.set("Input", string(s.input))
	result.set("Name", s.name)
	result.set("Status", Failed)
	return encode(result)
}

// join removes a thread's children, stopping any that are left, and carries it on.
func (t *txn) join(id int64, failure *Error) {
	th := t.thread(id)
	if th == nil {
		return
	}
	if failure != nil {
		t.fail(th, failure)
	} else {
		outputs := list[[]byte](t, "SELECT data FROM threads WHERE parent = ? ORDER BY position", id)
		t.complete(th, slices.Concat([]byte("["), bytes.Join(outputs, []byte(",")), []byte("]")))
	}
	t.exec("DELETE FROM threads WHERE parent = ?", id)
	t.exec("DELETE FROM forks WHERE thread = ?", id)
	t.drive(th)
}
