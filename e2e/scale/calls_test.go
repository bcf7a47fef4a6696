package scale

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/asltest"
	"github.com/stepform/stepform/internal/testkit/followtest"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// calls is what one run asks of AWS, and how near it comes to the limits.
type calls struct {
	mu   sync.Mutex
	verb map[pt.Verb]int
	// reads and writes are DynamoDB's units, and waiting the calls of one sweep while every stack waits.
	reads, writes, waiting int
	transitions, jobs      int
	// The largest record and payload in bytes, and the longest history in events.
	record, payload, history int
}

func (c *calls) count(op pt.Op, do func() error) error {
	c.mu.Lock()
	switch c.verb[op.Verb]++; op.Verb {
	case pt.Get, pt.Query:
		c.reads++
	case pt.Commit:
		// A transaction costs twice for each of its parts, checks included.
		for _, part := range op.Parts {
			c.writes += 2 * (1 + len(part.Value)>>10)
			c.record = max(c.record, len(part.Value))
		}
	case pt.Step, pt.Wake, pt.Start:
		c.payload = max(c.payload, len(op.Value))
	}
	c.mu.Unlock()
	return do()
}

// deploy takes n stacks to their approval, approves them in one call, and counts.
func deploy(t testing.TB, n int) *calls {
	rig := pt.New(t, pt.Deployment)
	stacks := make([]stack.Stack, n)
	for i := range stacks {
		stacks[i] = pt.Stack(fmt.Sprintf("services/service-%04d/production", i), strings.Repeat("f", 64))
	}
	rig.Commit(stacks...)
	c := &calls{verb: map[pt.Verb]int{}}
	rig.Intercept(c.count)
	id := rig.Submit(run.Request{})
	rig.Quiet()

	swept := &calls{verb: map[pt.Verb]int{}}
	rig.Intercept(swept.count)
	if err := rig.Steps.Sweep(t.Context()); err != nil {
		t.Fatal(err)
	}
	c.waiting = swept.reads + swept.writes
	if leases, queue := rig.Slots(); len(leases)+len(queue)+swept.writes > 0 || strings.Count(rig.Statuses(id), ":awaiting_approval") != n {
		t.Fatalf("the stacks do not all wait, holding nothing\n%s", rig.Describe())
	}

	rig.Intercept(c.count)
	ann, _ := access.ActorFor(rig.Access.Config, pt.Ann)
	if err := rig.Control.Decide(t.Context(), ann, id, true, nil, ""); err != nil {
		t.Fatal(err)
	}
	rig.CheckIdle()
	rig.Await(id, run.Succeeded)

	histories := map[string]int{}
	for _, event := range asltest.History(t, rig.Dir, id) {
		histories[event.Path]++
		if c.history = max(c.history, histories[event.Path]); event.Type == "StateEntered" {
			c.transitions++
		}
	}
	c.jobs = len(rig.Jobs(id))
	if c.record > 400<<10 || c.payload > 256<<10 || c.history > 25_000 {
		t.Errorf("a record of %d bytes, a payload of %d or a history of %d events is over its limit", c.record, c.payload, c.history)
	}
	return c
}

func TestCallsGrowInStepWithStacks(t *testing.T) {
	few, many := deploy(t, 20), deploy(t, 120)
	// Conditional writes that lose a race add a varying few.
	if a, b := few.reads+few.writes, many.reads+many.writes; b > 6*a*3/2 {
		t.Errorf("20 stacks take %d units, and 120 take %d", a, b)
	}
	if many.history > few.history+10 || many.record > 2*few.record || many.waiting > 120+20 {
		t.Errorf("120 stacks have a history of %d, a record of %d and a sweep of %d; 20 have %d, %d and %d",
			many.history, many.record, many.waiting, few.history, few.record, few.waiting)
	}
}

// The idle table in docs/cost.md rests on these allowances.
func TestAnIdleTickStaysWithinItsAllowance(t *testing.T) {
	rig, c := followtest.New(t), &calls{verb: map[pt.Verb]int{}}
	handlers := rig.Follower.Tasks()
	for _, kind := range []outbox.Kind{outbox.Show, outbox.Notify, outbox.Email, outbox.Chat, outbox.Click, outbox.Prune} {
		handlers[kind] = func(context.Context, string, []json.RawMessage) error { return nil }
	}
	rig.After(time.Hour)
	rig.Advance(time.Hour)
	rig.Intercept(c.count)
	if err := rig.Follower.Tick(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := rig.DB.Outbox.Work(t.Context(), handlers); err != nil {
		t.Fatal(err)
	}
	// They are a poll and a reconcile task.
	if tasks := 2; c.writes != 10*tasks || c.reads > 16+8*tasks {
		t.Errorf("a tick takes %d reads and %d write units", c.reads, c.writes)
	}
	t.Log(c.reads, "reads")
}

// BenchmarkCalls gives the counts of the model in docs/cost.md.
func BenchmarkCalls(b *testing.B) {
	for _, n := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				c := deploy(b, n)
				for unit, value := range map[string]int{
					"transitions": c.transitions, "jobs": c.jobs, "steps": c.verb[pt.Step], "table-reads": c.reads, "table-writes": c.writes,
					"object-reads": c.verb[pt.GetObject], "object-writes": c.verb[pt.PutObject], "sweep-calls": c.waiting,
					"max-record-B": c.record, "max-payload-B": c.payload, "max-history": c.history,
				} {
					b.ReportMetric(float64(value), unit)
				}
			}
		})
	}
}
