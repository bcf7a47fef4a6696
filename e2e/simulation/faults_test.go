package simulation

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"
)

// beat is the grain of simulated time. Every wait ends early in a beat.
const beat = 64 * time.Millisecond

var (
	errInjected = errors.New("an injected error")
	errCrashed  = errors.New("the process has crashed")
)

// fault is what can happen to a call.
type fault int

const (
	noFault fault = iota
	errorBefore
	errorAfter
	crashBefore
	crashAfter
)

// tally counts each kind of call by what happened to it.
type tally map[string]*[crashAfter + 1]int

// weather decides how long everything takes, and what fails. The clock moves
// only when every goroutine waits, and no two wake at one instant. So the
// pauses alone decide the order of events, and one goroutine runs at a time.
type weather struct {
	seed uint64
	// odds is one in how many calls fail, and zero for none.
	odds int
	// slow begins the names of the processes that often stall.
	slow string
	// down begins the kinds of call that all fail until the time up.
	down string
	up   time.Time
	over bool

	tally     tally
	processes int
	// trace hashes every call, with its time.
	trace uint64

	running sync.WaitGroup
	mu      sync.Mutex
	alarms  map[int64]bool
}

func mix(sum uint64, parts ...string) uint64 {
	for _, part := range parts {
		for i := range len(part) {
			sum = (sum ^ uint64(part[i])) * 0x100000001b3
		}
		sum = (sum ^ sum>>31) * 0x9e3779b97f4a7c15
	}
	return sum ^ sum>>29
}

// roll depends on the beat and the labels, and not on who rolled before.
func (w *weather) roll(n int, labels ...string) int {
	return int(mix(w.seed^uint64(time.Now().UnixNano()/int64(beat))*0x9e3779b97f4a7c15, labels...) % uint64(n))
}

// alarm reserves an instant of its own, a little over d from now.
func (w *weather) alarm(d time.Duration, labels ...string) time.Duration {
	now := time.Now().UnixNano()
	at := (now/int64(beat)+int64(d/beat)+1)*int64(beat) + int64(w.roll(int(beat/4), labels...))
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.alarms[at] {
		at++
	}
	w.alarms[at] = true
	return time.Duration(at - now)
}

func (w *weather) sleep(d time.Duration, labels ...string) { time.Sleep(w.alarm(d, labels...)) }

// after runs do in a goroutine of its own, unless the schedule is over by then.
func (w *weather) after(d time.Duration, name string, do func()) {
	d = w.alarm(d, name)
	w.running.Go(func() {
		if time.Sleep(d); !w.over {
			do()
		}
	})
}

// process is one invocation of a handler.
type process struct {
	name    string
	crashed bool
}

type processKey struct{}

// invoke runs a handler. After a crash its calls have no effect, and its answer is lost.
func (w *weather) invoke(name string, handle func(context.Context) error) error {
	w.processes++
	p := &process{name: name + " " + strconv.Itoa(w.processes)}
	if err := handle(context.WithValue(context.Background(), processKey{}, p)); !p.crashed {
		return err
	}
	return errCrashed
}

// call stands between a handler and everything outside it. The simulation's own
// calls belong to no process, and pass straight through.
func (w *weather) call(ctx context.Context, kind, key string, do func() error) error {
	p, ok := ctx.Value(processKey{}).(*process)
	if !ok {
		return do()
	}
	w.sleep(w.latency(p, key), p.name, kind, key)
	if p.crashed || w.over {
		return errCrashed
	} else if err := ctx.Err(); err != nil {
		return err
	}
	f := w.fault(p, kind, key)
	if w.tally[kind] == nil {
		w.tally[kind] = new([crashAfter + 1]int)
	}
	w.tally[kind][f]++
	w.trace = mix(w.trace^uint64(time.Now().UnixNano()), p.name, kind, key)
	var err error
	if f != errorBefore && f != crashBefore {
		err = do()
	}
	if p.crashed = f >= crashBefore; f != noFault {
		return errInjected
	}
	return err
}

// latency has a long tail, so that one handler can do all its work between two calls of another.
func (w *weather) latency(p *process, key string) time.Duration {
	switch roll := w.roll(1000, "latency", p.name, key); {
	case roll < 3, roll < 100 && strings.HasPrefix(p.name, w.slow):
		return time.Duration(w.roll(25000, "stall", p.name)) * time.Millisecond
	case roll < 250:
		return time.Duration(roll%8) * beat
	}
	return 0
}

func (w *weather) fault(p *process, kind, key string) fault {
	odds := w.odds
	if odds == 0 {
		return noFault
	} else if time.Now().Before(w.up) && strings.HasPrefix(kind, w.down) {
		return errorBefore
	} else if kind == "record get" || kind == "record query" {
		// Reads are most of the calls, and would have most of the faults.
		odds *= 4
	}
	if roll := w.roll(4*odds, "fault", p.name, kind, key); roll < 4 {
		return errorBefore + fault(roll)
	}
	return noFault
}

// ask is call for one with a result.
func ask[T any](ctx context.Context, w *site, kind, key string, do func() (T, error)) (T, error) {
	var value, zero T
	err := w.call(ctx, kind, key, func() (err error) {
		value, err = do()
		return err
	})
	if err != nil {
		return zero, err
	}
	return value, nil
}
