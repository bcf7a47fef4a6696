package asl

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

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
