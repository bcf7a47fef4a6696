package follow_test

import (
	"encoding/json"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/forge"
	. "github.com/stepform/stepform/internal/testkit/followtest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestEventsShareWritesAndEachSenderLearnsOfItsOwn(t *testing.T) {
	r := New(t)
	var (
		senders      sync.WaitGroup
		writes, sent atomic.Int64
		stored       sync.Map
	)
	const events = 400
	r.Intercept(func(op pipelinetest.Op, do func() error) error {
		if op.Verb != pipelinetest.Put {
			return do()
		}
		switch writes.Add(1) {
		case 1:
			for sent.Load() < events {
				runtime.Gosched()
			}
		case 2:
			return errors.New("the disk is full")
		}
		var item struct{ Payload []forge.Event }
		err := errors.Join(do(), json.Unmarshal(op.Value, &item))
		for _, event := range item.Payload {
			stored.Store(event.Number, err == nil)
		}
		return err
	})
	for i := range events {
		senders.Go(func() {
			// As JSON these are too large for one record.
			comment := &forge.Comment{Body: "/stepform " + strings.Repeat("<", 70000)}
			sent.Add(1)
			err := r.Inbox.Take(t.Context(), forge.Event{Kind: forge.Commanded, Repository: "ACME/Infra", Number: strconv.Itoa(i), Comment: comment})
			if kept, _ := stored.Load(strconv.Itoa(i)); (kept == true) != (err == nil) {
				t.Errorf("event %d: stored %v, and its sender got %v", i, kept, err)
			}
		})
	}
	senders.Wait()
	if writes.Load() >= events/2 {
		t.Errorf("%d events took %d writes", events, writes.Load())
	}
}
