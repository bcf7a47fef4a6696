package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/store/sqlite"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

// rig is a queue whose clock stands still, with one kind of task.
type rig struct {
	*Outbox
	t     *testing.T
	since atomic.Int64
}

func open(t *testing.T) *rig {
	t.Parallel()
	records, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { records.Close() })
	r := &rig{t: t}
	r.Outbox = &Outbox{Records: records, Log: slog.New(slog.DiscardHandler), Clock: func() time.Time { return noon.Add(time.Duration(r.since.Load())) }}
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Error(err)
	}
}

func (r *rig) add(key string, payloads ...int) {
	for _, payload := range payloads {
		r.since.Add(1)
		r.must(r.Add(r.t.Context(), "mail", key, fmt.Append(nil, payload)))
	}
}

// work does what is due, and checks the calls and the time until the next task.
func (r *rig) work(then func() error, calls string, wait time.Duration) {
	r.t.Helper()
	var got []string
	next, err := r.Work(r.t.Context(), map[Kind]Handler{"mail": func(_ context.Context, key string, payloads []json.RawMessage) error {
		got = append(got, fmt.Sprintf("%s%s", key, payloads))
		return then()
	}})
	r.must(err)
	left := time.Duration(0)
	if !next.IsZero() {
		left = next.Sub(r.Clock())
	}
	if strings.Join(got, " ") != calls || left != wait {
		r.t.Errorf("got the calls %q and %s to wait, want %q and %s", got, left, calls, wait)
	}
}

func succeed() error { return nil }

func TestTasksOfOneKeyAreDoneTogetherAndNoneAddedMeanwhileIsLost(t *testing.T) {
	r := open(t)
	r.add("a", 1, 2, 3)
	r.must(r.Add(t.Context(), "mail", "a", nil))
	r.must(r.Add(t.Context(), "another kind", "a", nil))
	var once sync.Once
	r.work(func() error { once.Do(func() { r.add("a", 4) }); return nil }, "a[1 2 3] a[4]", 0)
	r.work(succeed, "", 0)
}

func TestAFailedTaskBacksOffAndHoldsUpNoOtherKey(t *testing.T) {
	r := open(t)
	r.add("a", 1)
	for pause := 2 * time.Second; pause < 3*time.Hour; pause *= 2 {
		wait := min(pause, mostBackoff)
		r.work(func() error { return errors.New("away") }, "a[1]", wait)
		r.work(succeed, "", wait)
		r.since.Add(int64(wait))
	}
	r.work(func() error { return &forge.Throttled{After: time.Hour, Err: errors.New("rate limit")} }, "a[1]", time.Hour)
	r.add("b", 2)
	r.work(succeed, "b[2]", time.Hour-1)
	r.since.Add(int64(time.Hour))
	r.work(func() error { return &Later{After: time.Second} }, "a[1]", time.Second)
	r.since.Add(int64(time.Second))
	r.work(succeed, "a[1]", 0)

	// A success forgives the failures.
	r.add("a", 3)
	r.work(func() error { return errors.New("away") }, "a[3]", 2*time.Second)
}

func TestATaskForLater(t *testing.T) {
	r := open(t)
	wakeups := 0
	r.Wakeup = func() { wakeups++ }
	for range 2 {
		r.must(r.AddAt(t.Context(), "mail", "a", noon.Add(time.Hour)))
	}
	r.must(r.Add(t.Context(), "mail", "a", nil))
	r.work(succeed, "a[]", time.Hour)
	r.since.Add(int64(time.Hour))
	r.work(succeed, "a[]", 0)
	if wakeups != 1 {
		t.Errorf("%d wakeups", wakeups)
	}
}

func TestTwoTimesWithinOneSecondAreBothKept(t *testing.T) {
	r := open(t)
	const gap = 400 * time.Millisecond
	for _, due := range []time.Time{noon, noon.Add(gap)} {
		r.must(r.AddAt(t.Context(), "mail", "a", due))
	}
	r.work(succeed, "a[]", gap)
}

func TestEvery(t *testing.T) {
	r := open(t)
	for _, tick := range []struct {
		after time.Duration
		calls string
	}{{0, "a[]"}, {time.Second, ""}, {58 * time.Second, "a[]"}, {30 * time.Second, ""}, {-time.Hour, "a[]"}} {
		r.since.Add(int64(tick.after))
		r.must(r.Every(t.Context(), "mail", "a", time.Minute))
		r.work(succeed, tick.calls, 0)
	}
}

func TestAWorkersLeaseHoldsUntilItRunsOutUnlessNoOtherCanLive(t *testing.T) {
	for _, sole := range []bool{false, true} {
		t.Run(fmt.Sprint("sole ", sole), func(t *testing.T) {
			r := open(t)
			r.Sole = sole
			r.add("a", 1)
			r.work(func() error {
				if !sole {
					r.work(succeed, "", leaseFor)
					r.since.Add(int64(leaseFor))
				}
				r.work(succeed, "a[1]", 0)
				return nil
			}, "a[1]", 0)
		})
	}
}

func TestATaskCutShortByAShutdownIsDueAtOnce(t *testing.T) {
	r := open(t)
	r.add("a", 1)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	_, _ = r.Work(ctx, map[Kind]Handler{"mail": func(ctx context.Context, _ string, _ []json.RawMessage) error {
		stop()
		return ctx.Err()
	}})
	r.work(succeed, "a[1]", 0)
}

func TestManyWorkersDoEachTaskOnceAndOneCallAtATime(t *testing.T) {
	r := open(t)
	var running [3]atomic.Bool
	var done atomic.Int64
	handlers := map[Kind]Handler{"mail": func(_ context.Context, key string, payloads []json.RawMessage) error {
		if busy := &running[key[0]-'0']; busy.Swap(true) {
			t.Errorf("two calls at once for %s", key)
		} else {
			defer busy.Store(false)
		}
		time.Sleep(time.Millisecond)
		done.Add(int64(len(payloads)))
		return nil
	}}
	r.add("0", make([]int, batch+10)...)
	var workers sync.WaitGroup
	for i := range 12 {
		workers.Go(func() {
			r.add(fmt.Sprint(i%3), i)
			_, err := r.Work(t.Context(), handlers)
			r.must(err)
		})
	}
	workers.Wait()
	if done.Load() != batch+22 {
		t.Errorf("%d tasks were done", done.Load())
	}
}

func TestASoleWorkerIsToldOfATaskAndStillBacksOff(t *testing.T) {
	r := open(t)
	r.Sole = true
	mail, chat := r.Added("mail"), r.Added("chat")
	r.add("a", 1)
	if len(mail) != 1 || len(chat) != 0 {
		t.Errorf("%d signals for mail and %d for chat", len(mail), len(chat))
	}
	r.work(func() error { return errors.New("down") }, "a[1]", 2*time.Second)
	r.since.Add(int64(2 * time.Second))
	r.work(func() error { return nil }, "a[1]", 0)
}

func TestASilentHostHoldsUpNoOtherRepository(t *testing.T) {
	r := open(t)
	for n := range 3 * perLane {
		r.must(r.Add(t.Context(), Pull, fmt.Sprint("silent#", n), nil))
	}
	var hung atomic.Int64
	full, answered := make(chan struct{}), make(chan struct{})
	go func() {
		<-full
		r.must(r.Add(t.Context(), Pull, "healthy#1", nil))
	}()
	_, err := r.Work(t.Context(), map[Kind]Handler{Pull: func(_ context.Context, key string, _ []json.RawMessage) error {
		if key == "healthy#1" {
			if n := hung.Load(); n != perLane {
				t.Errorf("%d calls are waiting for one host", n)
			}
			close(answered)
		} else if hung.Add(1) == perLane {
			close(full)
		}
		<-answered
		return nil
	}})
	r.must(err)
}
