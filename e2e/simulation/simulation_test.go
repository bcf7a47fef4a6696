package simulation

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/stepform/stepform/internal/run"
)

// TestMain makes the run seeded and short. Flags make it longer.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"seed": "1", "checks": "100", "nofailfile": "true", "shrinktime": "10s"} {
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
	// Only one goroutine runs at a time, and little outlives a schedule.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(800)
	os.Exit(m.Run())
}

// schedule decides all that happens.
type schedule struct {
	// Dice seeds the latencies, the faults and the ids.
	Dice uint64
	// Odds is one in how many calls fail. With zero there are no faults and no sweeps.
	Odds             int
	Slow, Messages   string
	Slots, Approvals int
	// Embedded has one task worker that takes no lease, and never takes a silent runner for lost.
	Embedded, Remediate bool
	Shapes              map[string]string
	Moves               []move
}

type move struct {
	Action string
	Choice int
	// Repository is an index into repositories.
	Repository int
	Pause      time.Duration
}

// even undoes rapid's liking for small numbers, which would make most schedules alike.
func even(t *rapid.T, label string) int {
	return int(mix(rapid.Uint64().Draw(t, label), label, strconv.Itoa(rapid.IntRange(0, 1<<20).Draw(t, label))) >> 33)
}

var schedules = rapid.Custom(func(t *rapid.T) schedule {
	s := schedule{
		Dice: uint64(even(t, "dice")), Odds: pick([]int{0, 15, 40, 40, 150}, even(t, "odds")),
		Slow:     pick([]string{"nobody", "broker", "step", "person", "sweep"}, even(t, "slow")),
		Messages: pick([]string{"", "", "mail", "chat"}, even(t, "messages")),
		Slots:    1 + even(t, "slots")%3, Approvals: even(t, "approvals") % 3,
		Embedded: even(t, "embedded")%3 == 0, Remediate: even(t, "remediate")%2 == 0, Shapes: map[string]string{},
	}
	for _, name := range names {
		s.Shapes[name] = pick(shapes, even(t, name))
	}
	pauses := []time.Duration{0, time.Second, 5 * time.Second, 15 * time.Second, 40 * time.Second, 90 * time.Second, 3 * time.Minute}
	s.Moves = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) move {
		return move{pick(deck, even(t, "action")), even(t, "choice") % 10000, even(t, "repository") % 5 / 4, pick(pauses, even(t, "pause"))}
	}), 7, 30).Draw(t, "moves")
	return s
})

// counts is what a number of schedules have been through.
type counts struct {
	calls  tally
	events map[string]int
}

func newCounts() *counts { return &counts{tally{}, map[string]int{}} }

func (c *counts) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n%-18s %10s %13s %13s %13s %13s\n", "call", "unharmed", "error before", "error after", "crash before", "crash after")
	for _, kind := range slices.Sorted(maps.Keys(c.calls)) {
		n := c.calls[kind]
		fmt.Fprintf(&text, "%-18s %10d %13d %13d %13d %13d\n", kind, n[noFault], n[errorBefore], n[errorAfter], n[crashBefore], n[crashAfter])
	}
	for _, event := range slices.Sorted(maps.Keys(c.events)) {
		fmt.Fprintf(&text, "%s: %d; ", event, c.events[event])
	}
	return text.String()
}

// play returns a hash of every call that a schedule led to, and the first promise that was broken.
func play(t *testing.T, s schedule, c *counts) (trace uint64, err error) {
	synctest.Test(t, func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, s.Dice)
		var w *site
		if w, err = newSite(s, c); err != nil {
			return
		}
		defer func(network http.RoundTripper) { http.DefaultTransport = network }(http.DefaultTransport)
		http.DefaultTransport = chat{w}
		w.live()
		trace, err, w.over = w.trace, w.failure, true
		w.running.Wait()
	})
	return trace, err
}

func (s *site) live() {
	s.each(func(w *world) { w.land(w.commit(tree{"app": "v1", "net": "v1", "web": "v1"}), nil) })
	s.rest()
	s.odds = s.Odds
	s.each(func(w *world) { w.ready = s.Dice%2 == 0 })
	s.worlds[repositories[0]].push(int(s.Dice))
	for _, m := range s.Moves {
		if s.sleep(m.Pause, "pause"); s.failure != nil {
			return
		}
		s.note("%s in %s", m.Action, repositories[m.Repository])
		actions[m.Action].do(s.worlds[repositories[m.Repository]], m.Choice)
	}
	s.sleep(4*time.Minute, "storm")
	s.note("the faults end")
	s.odds = 0
	s.each(func(w *world) {
		w.beforeClaim = nil
		w.freeze(ann, false)
		w.freeze(bob, false)
		w.signal(true)
	})
	s.rest()
	s.each((*world).catchUp)
	s.each((*world).checkStates)
	s.each((*world).checkAudit)
	s.checkEnded()
}

// catchUp shows that whatever is shown as unapplied, a person can apply.
func (w *world) catchUp() {
	if len(w.behind()) == 0 {
		return
	}
	w.note("a person deploys what is unapplied in %s", w.repository)
	w.unlock()
	w.signal(true)
	w.start(time.Minute, "person", func(ctx context.Context) error {
		_, err := w.control.Submit(ctx, w.actor(cy), run.Request{Repository: w.repository}, run.Origin{})
		return err
	})
	if w.rest(); len(w.behind()) > 0 {
		w.broken(3, "%v differ from the branch, %v, after a deploy of all that is unapplied", w.behind(), w.head())
	}
}

// first returns the first thing that find says of a repository.
func (s *site) first(find func(*world) string) (found string) {
	s.each(func(w *world) { found = cmp.Or(found, find(w)) })
	return found
}

// rest approves what is asked for, and sweeps and polls, until nothing is left to do.
func (w *site) rest() {
	// Waits come round by themselves after a day, which must not be what ends one.
	const mostBusy = 4 * time.Hour
	// A deploy whose checkout keeps failing is tried again after a day.
	const mostIdle = 26 * time.Hour
	var busy, idle time.Duration
	for round := 0; w.failure == nil; round++ {
		w.each((*world).approveAll)
		if round%4 == 1 {
			w.sweep()
		}
		if round%8 == 1 && w.Odds > 0 {
			w.start(0, "tick", w.follower.Tick)
		}
		pause := 3*time.Minute + busy/8
		if busy == 0 {
			pause += idle / 4
		}
		w.sleep(pause, "rest")
		if hanging := w.first((*world).hanging); hanging != "" {
			if busy += pause; busy > mostBusy {
				w.broken(4, "%s is left hanging", hanging)
			}
			continue
		}
		busy, idle = 0, idle+pause
		switch leftover, forgotten := w.leftover(), w.first((*world).forgotten); {
		case leftover != "" && idle > mostIdle:
			w.broken(6, "at rest there is still %s", leftover)
		case forgotten != "" && (idle > mostIdle || w.Odds == 0):
			w.broken(3, "%s", forgotten)
		case leftover == "" && forgotten == "":
			return
		}
	}
}

func TestThePromisesHoldInEverySchedule(t *testing.T) {
	c, played := newCounts(), 0
	rapid.Check(t, func(rt *rapid.T) {
		played++
		if _, err := play(t, schedules.Draw(rt, "schedule"), c); err != nil {
			rt.Fatal(err)
		}
	})
	if t.Log(c); t.Failed() || played < 100 {
		return
	}
	// Schedules in which nothing happens would keep every promise.
	for _, kind := range []string{"record get", "record commit", "token"} {
		if n := c.calls[kind]; n == nil || slices.Contains(n[:], 0) {
			t.Errorf("no %s call has met every fault", kind)
		}
	}
	for _, event := range []string{"comment", "mail", "chat message", "event repeated", "commits collided", "script failed", "stack applied", "stack superseded", "stack expired", "stack canceled"} {
		if c.events[event] == 0 {
			t.Errorf("no schedule had any %q", event)
		}
	}
}

func TestAScheduleRepeatsCallForCall(t *testing.T) {
	for seed := range 10 {
		// Goroutines that start together can be preempted before their first pause, so one try may differ.
		traces := map[uint64]int{}
		for try := 0; len(traces) == try; try++ {
			if try == 3 {
				t.Fatalf("schedule %d goes another way each time: does something make calls in a map's order?", seed)
			}
			trace, err := play(t, schedules.Example(seed), newCounts())
			if err != nil {
				t.Fatal(err)
			}
			traces[trace]++
		}
	}
}
