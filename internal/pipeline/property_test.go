package pipeline_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	pt "github.com/stepform/stepform/internal/pipeline/pipelinetest"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// TestMain makes the property test seeded and short. For a longer search, give
// -rapid.checks and -rapid.seed=0.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"seed": "1", "checks": "12", "nofailfile": "true", "shrinktime": "1s"} {
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// storm is a deployment under random use and random faults. The seed fixes
// what people do, and the scheduler decides which operations the faults meet.
type storm struct {
	*pt.Rig
	t        *rapid.T
	versions map[string]string
	runs     []string

	mu   sync.Mutex
	dice *rand.Rand
}

var upstreams = map[string][]string{"a": nil, "b": {"a"}, "c": {"a", "b"}, "d": nil}

func (s *storm) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dice.IntN(n)
}

// faults fails one write in odds before it happens, and one after.
func (s *storm) faults(odds int) pt.Interceptor {
	return func(op pt.Op, do func() error) error {
		switch roll := s.roll(odds); {
		case roll == 0 && (op.Writes() || s.roll(5) == 0):
			return errOutage
		case roll == 1 && op.Writes():
			if err := do(); err != nil {
				return err
			}
			return errOutage
		case roll == 2:
			time.Sleep(2 * time.Millisecond)
		}
		return do()
	}
}

func (s *storm) runner(j *pt.Job) error {
	switch roll := s.roll(24); {
	case roll == 0:
		return pt.Vanish(j)
	case roll == 1:
		return pt.Exit(j)
	case roll == 2:
		return pt.Fail("by chance")(j)
	case roll == 3 && j.Kind == job.Apply:
		return pt.Stale(j)
	case roll < 12 && j.Claim() == nil:
		time.Sleep(20 * time.Millisecond)
	}
	return pt.Succeed(j)
}

func (s *storm) commit() {
	var stacks []stack.Stack
	for name, version := range s.versions {
		if version != "" {
			stacks = append(stacks, pt.Stack(name, version, upstreams[name]...))
		}
	}
	s.Commit(stacks...)
}

// act does one thing as a person would. A refusal or a fault is part of the storm.
func (s *storm) act() {
	ctx, client := context.Background(), s.Client(pt.Bob)
	start := func(started api.Run, err error) {
		if err == nil {
			s.runs = append(s.runs, started.ID)
		}
	}
	id := s.runs[max(0, len(s.runs)-1-rapid.IntRange(0, 2).Draw(s.t, "age"))]
	actions := []string{"push", "push", "push", "push", "approve", "approve", "approve", "approve", "reject", "cancel", "retry", "preview", "sweep", "abort", "expire", "freeze", "unfreeze"}
	switch action := actions[rapid.Uint64().Draw(s.t, "action")%uint64(len(actions))]; action {
	case "push":
		name, versions := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(s.t, "stack"), []string{"v1", "v2", "v3", ""}
		if name != "d" {
			versions = versions[:3]
		}
		s.versions[name] = rapid.SampledFrom(versions).Draw(s.t, "version")
		s.commit()
		start(client.Start(ctx, push))
	case "approve":
		for _, id := range s.runs {
			_, _ = client.Approve(ctx, id, api.Decide{})
		}
	case "reject":
		_, _ = client.Reject(ctx, id, api.Decide{})
	case "cancel":
		_, _ = client.Cancel(ctx, id, api.Cancel{})
	case "retry":
		start(client.Retry(ctx, id, api.Retry{}))
	case "preview":
		start(client.Start(ctx, run.Request{Kind: run.Preview, Select: run.All}))
	case "freeze":
		_, _ = client.Freeze(ctx, api.Freeze{Reason: "by chance"})
	case "unfreeze":
		_, _ = client.Unfreeze(ctx, api.Freeze{})
	case "abort":
		if s.Engine.Stop(ctx, id, "by chance") == nil {
			_ = s.Pipeline.Ended(ctx, id)
		}
	case "expire":
		// A live runner would be taken for lost across the jump.
		s.Quiet()
		s.Advance(25 * time.Hour)
	case "sweep":
		_ = s.Pipeline.Sweep(ctx)
	}
	if pause := rapid.IntRange(0, 3).Draw(s.t, "pause"); pause == 3 {
		s.Quiet()
	} else {
		time.Sleep(time.Duration(pause) * 15 * time.Millisecond)
	}
}

// drain approves and sweeps until every run has ended.
func (s *storm) drain() {
	_, _ = s.Client(pt.Admin).Unfreeze(context.Background(), api.Freeze{})
	for range 20 {
		s.Quiet()
		s.Sweep()
		open, err := s.Pipeline.OpenRuns(context.Background())
		if err != nil || len(open) == 0 {
			return
		}
		for _, id := range open {
			_, _ = s.Client(pt.Ann).Approve(context.Background(), id, api.Decide{})
		}
		s.Quiet()
		s.Advance(2 * time.Hour)
	}
	s.t.Fatalf("runs are left hanging\n%s", s.Describe())
}

// The rig itself checks that no plan is applied twice or unapproved, and that
// no two applies of a stack overlap.
func TestNothingHangsAndNoChangeIsForgottenInAStorm(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		yaml := rapid.SampledFrom([]string{pt.Deployment, unguarded}).Draw(t, "rules") + fmt.Sprintf("max_jobs: %d\n", rapid.IntRange(1, 3).Draw(t, "slots"))
		s := &storm{Rig: pt.New(t, yaml), t: t, versions: map[string]string{}, dice: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "dice"), 0))}
		for name := range upstreams {
			s.versions[name] = "v1"
			s.SetWorld(name, "v1")
		}
		s.commit()
		s.runs = append(s.runs, s.Deploy(push))

		s.Otherwise(s.runner)
		s.Intercept(s.faults(rapid.SampledFrom([]int{12, 30, 100}).Draw(t, "odds")))
		for range 14 {
			s.act()
		}
		s.Quiet()
		s.Intercept(nil)
		s.Otherwise(pt.Succeed)
		s.drain()

		// The next push finds whatever was missed. What it leaves must show as unapplied.
		s.Submit(push)
		s.drain()
		known, err := s.Client(pt.Ann).Stacks(context.Background(), "")
		if err != nil {
			t.Fatal(err)
		}
		for name, version := range s.versions {
			visible := slices.ContainsFunc(known.Stacks, func(k api.KnownStack) bool {
				return k.Path == name && (k.Status == run.StandsUnapplied || k.Status == run.StandsRemoved)
			})
			if s.World(name) != version && !visible {
				t.Fatalf("%s is at %q, not %q, and nothing shows it: %v\n%s", name, s.World(name), version, known, s.Describe())
			}
		}
		s.Deploy(run.Request{})
		for name, version := range s.versions {
			if s.World(name) != version {
				t.Fatalf("%s is at %q after a run of all that is unapplied, not %q\n%s", name, s.World(name), version, s.Describe())
			}
		}
		// One more job passes through the queue, and clears the tickets of stacks that have ended.
		s.Await(s.Submit(preview("a")), run.Succeeded)
		s.CheckIdle()
	})
}
