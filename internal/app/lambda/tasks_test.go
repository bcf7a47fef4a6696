package lambda

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store/sqlite"
)

// worker is a deployment with real records, a clock that stands still, and a queue that notes each message's delay.
type worker struct {
	*Deployment
	now time.Time

	mu     sync.Mutex
	delays []int
}

func newWorker(t *testing.T) *worker {
	w := &worker{now: time.Now()}
	w.Deployment = start(t, func(out http.ResponseWriter, r *http.Request) {
		var message struct {
			QueueURL, MessageBody string
			DelaySeconds          int
		}
		if err := json.NewDecoder(r.Body).Decode(&message); err != nil || message.QueueURL != "queue" || message.MessageBody != tasksMessage {
			t.Errorf("%s got %+v, %v", r.Header.Get("X-Amz-Target"), message, err)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.delays = append(w.delays, message.DelaySeconds)
		fmt.Fprint(out, "{}")
	})
	table, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { table.Close() })
	db := records.New(table, nil, nil)
	w.db, w.wakeup.records, db.Clock, db.Outbox.Wakeup = db, table, func() time.Time { return w.now }, w.wakeup.request
	w.control.DB, w.control.Steps.DB, w.service.DB = db, db, db
	return w
}

// sent fails unless the messages since the last call had these delays.
func (w *worker) sent(t *testing.T, delays ...int) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(w.delays, delays) {
		t.Errorf("messages were sent with the delays %v, want %v", w.delays, delays)
	}
	w.delays = nil
}

// invoke runs do as one invocation of a function.
func (w *worker) invoke(ctx context.Context, do func(context.Context) error) error {
	_, err := handler(w.Deployment, func(*Deployment) func(context.Context, struct{}) (struct{}, error) {
		return func(ctx context.Context, in struct{}) (struct{}, error) { return in, do(ctx) }
	})(ctx, struct{}{})
	return err
}

func (w *worker) do(ctx context.Context, t *testing.T, handle outbox.Handler) {
	t.Helper()
	if err := w.invoke(ctx, func(ctx context.Context) error {
		return w.work(ctx, inTime(map[outbox.Kind]outbox.Handler{"kind": handle}))
	}); err != nil {
		t.Error(err)
	}
}

func (w *worker) add(t *testing.T, key string, after time.Duration) {
	if err := w.db.Outbox.AddAt(t.Context(), "kind", key, w.now.Add(after)); err != nil {
		t.Error(err)
	}
}

func TestAnInvocationsChoresShareOneMessage(t *testing.T) {
	w := newWorker(t)
	_ = w.invoke(t.Context(), func(context.Context) error {
		w.add(t, "a", 0)
		w.add(t, "b", 0)
		return errors.New("a failure after the tasks were stored")
	})
	w.sent(t, 0)
	_ = w.invoke(t.Context(), func(context.Context) error { return nil })
	w.sent(t)
}

func TestPutOffChoresKeepOneMessageOnItsWay(t *testing.T) {
	w := newWorker(t)
	var done []string
	note := func(_ context.Context, key string, _ []json.RawMessage) error { done = append(done, key); return nil }
	crowd := func() {
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() { w.do(t.Context(), t, note) })
		}
		all.Wait()
	}
	w.add(t, "reminder", 100*time.Second)
	crowd()
	w.sent(t)

	w.add(t, "late", 30*time.Second)
	crowd()
	w.sent(t, 31)
	w.add(t, "soon", 4500*time.Millisecond)
	crowd()
	w.sent(t, 5)

	for _, step := range []struct{ wait, next int }{{5, 26}, {26, 0}, {29, 41}, {41, 0}} {
		w.now = w.now.Add(time.Duration(step.wait) * time.Second)
		if crowd(); step.next == 0 {
			w.sent(t)
		} else {
			w.sent(t, step.next)
		}
	}
	if !slices.Equal(done, []string{"soon", "late", "reminder"}) {
		t.Errorf("did %v", done)
	}
}

func TestAChoreAddedByAFailingOneIsDone(t *testing.T) {
	w, followed := newWorker(t), false
	w.add(t, "first", 0)
	w.do(t.Context(), t, func(_ context.Context, key string, _ []json.RawMessage) error {
		if followed = key == "second"; followed {
			return nil
		}
		w.add(t, "second", 0)
		return errors.New("the forge is down")
	})
	if w.sent(t, 3); !followed {
		t.Error("the second task waits")
	}
}

func TestAChoreStartsOnlyWithAllItsTime(t *testing.T) {
	w, calls := newWorker(t), 0
	count := func(context.Context, string, []json.RawMessage) error { calls++; return nil }
	w.add(t, "mail", 0)
	w.do(context.WithValue(t.Context(), endKey{}, time.Now().Add(outbox.Limit/2)), t, count)
	w.sent(t, 1)
	over, cancel := context.WithCancel(t.Context())
	cancel()
	w.do(over, t, count)
	if w.sent(t, 0); calls != 0 {
		t.Error("it was started late")
	}
	w.do(context.WithValue(t.Context(), endKey{}, time.Now().Add(time.Hour)), t, count)
	if w.sent(t); calls != 1 {
		t.Errorf("it was done %d times", calls)
	}
}

func TestSecretsAreRememberedForAWhile(t *testing.T) {
	now, reads := time.Now(), 0
	resolve := remember(func(context.Context, deployment.Secret) (string, error) {
		if reads++; reads == 1 {
			return "", errors.New("it does not exist yet")
		}
		return fmt.Sprint(reads), nil
	}, func() time.Time { return now })
	var got []string
	for _, wait := range []time.Duration{0, 0, secretLife - time.Second, time.Second} {
		now = now.Add(wait)
		value, _ := resolve(t.Context(), "ssm:token")
		got = append(got, value)
	}
	if !slices.Equal(got, []string{"", "2", "2", "3"}) {
		t.Errorf("got %q", got)
	}
}
