package simulation

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/retention"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/followtest"
)

// actions is what can happen in a schedule. Each gets a number to choose by.
var actions = map[string]struct {
	weight int
	do     func(w *world, n int)
}{
	"push":             {8, (*world).push},
	"revert":           {2, func(w *world, n int) { w.land(w.commit(w.commits[w.earlier(n)]), nil) }},
	"force push":       {2, func(w *world, n int) { w.land(w.earlier(n), nil) }},
	"come and go":      {2, (*world).comeAndGo},
	"pull request":     {4, (*world).propose},
	"approve":          {10, func(w *world, _ int) { w.approveAll() }},
	"approve and push": {3, func(w *world, n int) { w.approveAll(); w.overtake(n) }},
	"decide":           {6, (*world).decideAny},
	"reject":           {1, (*world).reject},
	"cancel":           {2, (*world).cancel},
	"retry":            {2, (*world).retry},
	"abort":            {2, (*world).abort},
	"outage":           {2, (*world).outage},
	"sweep":            {3, func(w *world, _ int) { w.sweep() }},
	"poll":             {1, func(w *world, _ int) { w.start(0, "tick", w.follower.Tick) }},
	"signal":           {2, func(w *world, n int) { w.signal(n%4 != 0) }},
	"freeze":           {2, func(w *world, n int) { w.freeze(pick([]string{ann, bob}, n/2), n%2 == 0) }},
	"approve and freeze": {1, func(w *world, n int) {
		w.approveAll()
		w.sleep(time.Duration(n%9)*time.Second, "freeze")
		w.freeze(bob, true)
	}},
	"approve and cancel": {2, (*world).cancelAtClaim},
	"push and cancel":    {2, (*world).pushAndCancel},
	"deploy and push":    {2, (*world).deployAndPush},
	"unlock":             {1, func(w *world, _ int) { w.unlock() }},
	"drift check":        {2, (*world).checkDrift},
	"write state":        {3, func(w *world, n int) { w.cloud[pick([]string{"app", "web"}, n)].serial++ }},
	"a day passes":       {2, (*world).skipDay},
}

// deck has each action's name as often as its weight.
var deck = func() (all []string) {
	for _, name := range slices.Sorted(maps.Keys(actions)) {
		all = append(all, slices.Repeat([]string{name}, actions[name].weight)...)
	}
	return all
}()

func pick[T any](all []T, n int) T { return all[n%len(all)] }

// recent picks one of the last three.
func recent[T any](all []T, n int) T { return pick(all[max(0, len(all)-3):], n) }

func (w *world) actor(name string) access.Actor {
	actor, _ := access.ActorFor(w.control.Access.Config, name)
	return actor
}

func edit(name string, n int) tree {
	versions := []string{"v1", "v2", "v2", "v3", "v3", denied}
	if name == "web" {
		versions = append(versions, "", "")
	}
	return tree{name: pick(versions, n)}
}

func (w *world) earlier(n int) string { return recent(w.forge.History, n) }

func (w *world) push(n int) { w.land(w.commit(w.head().with(edit(pick(names, n), n/3))), nil) }

// overtake pushes to the stack whose apply is about to begin.
func (w *world) overtake(n int) {
	if len(w.plans) > 0 {
		w.land(w.commit(w.head().with(edit(w.plans[len(w.plans)-1].stack, n))), nil)
	}
}

// comeAndGo has a person deploy a commit whose event is lost, and then rewinds the branch.
func (w *world) comeAndGo(n int) {
	before, name := w.forge.Tip, pick(names, n)
	w.moveTo(w.commit(w.head().with(edit(name, n/3)).with(edit(pick(names, n+1), n/7))), nil)
	w.start(0, "person", func(ctx context.Context) error {
		_, err := w.control.Submit(ctx, w.actor(cy), run.Request{Repository: w.repository, Stacks: []string{name}[:min(n/30%3, 1)]}, run.Origin{})
		return err
	})
	w.sleep(time.Duration(n%60)*time.Second, "unseen")
	w.land(before, nil)
}

// deployAndPush has a push's deploy race a person's.
func (w *world) deployAndPush(n int) {
	w.start(0, "person", func(ctx context.Context) error {
		_, err := w.control.Submit(ctx, w.actor(cy), run.Request{Repository: w.repository}, run.Origin{})
		return err
	})
	w.sleep(time.Duration(n%15)*time.Second, "race")
	w.push(n)
}

// pushAndCancel may also abort the run, so that it never learns its stacks.
func (w *world) pushAndCancel(n int) {
	w.push(n)
	w.sleep(time.Duration(n%50)*time.Second, "cancel")
	last := w.runs[len(w.runs)-1]
	if w.cancelRun(last, nil); n/50%2 == 0 {
		w.sleep(2*time.Second, "abort")
		w.abortRun(last, false)
	}
}

// cancelAtClaim aims a cancel at the moment when the next apply is claimed.
func (w *world) cancelAtClaim(int) {
	w.approveAll()
	w.beforeClaim = func(id string) { w.beforeClaim = nil; w.cancelRun(id, nil) }
}

// propose opens a pull request, or updates, merges or closes the open one.
func (w *world) propose(n int) {
	pull, change := w.forge.Pulls[strconv.Itoa(len(w.forge.Pulls))], tree{pick(names, n): pick([]string{"v2", "v3", denied}, n/3)}
	switch choice := n / 9 % 5; {
	case pull == nil || pull.State != forge.Open:
		pull = &forge.Pull{Number: strconv.Itoa(len(w.forge.Pulls) + 1), Author: followtest.Author, State: forge.Open, Branch: "main", Head: w.commit(change)}
		w.forge.Pulls[pull.Number] = pull
	case choice == 0:
		pull.Head = w.commit(change)
	case choice == 1:
		pull.State = forge.Closed
	default:
		pull.State = forge.Merged
		w.land(w.commit(w.head().with(w.commits[pull.Head])), pull)
	}
	w.changed(pull)
}

// decide counts an approval from when it is sent, since one that seems to fail may have been stored.
func (w *world) decide(delay time.Duration, p *saved, name string, waive bool) {
	plans := []run.PlanRef{{Stack: p.stack, Digest: p.digest}}
	w.start(delay, "person", func(ctx context.Context) error {
		w.note("%s decides on %s of run %s, %.14s", name, p.stack, p.run, p.digest)
		if waive {
			p.waived = p.waived || name == dee
			return w.control.Waive(ctx, w.actor(name), p.run, plans, "it is needed")
		}
		p.approvers[name] = true
		return w.control.Decide(ctx, w.actor(name), p.run, true, plans, "")
	})
}

// approveAll has the right people answer whatever the deployment asks for. Some answers come again later.
func (w *world) approveAll() {
	again := time.Duration(w.roll(3, "again")) * time.Minute
	for _, s := range w.stacks(w.open()) {
		i := slices.IndexFunc(w.plans, func(p *saved) bool { return s.Status == run.AwaitingApproval && p.digest == s.Plan.Digest })
		switch {
		case i < 0:
		case slices.Contains(s.Gate.Teams, "security"):
			w.decide(0, w.plans[i], dee, s.Gate.Waiver)
		default:
			for _, name := range []string{ann, bob}[:s.Gate.Needed] {
				if w.decide(0, w.plans[i], name, false); again > 0 {
					w.decide(again, w.plans[i], name, false)
				}
			}
		}
	}
}

// decideAny sends anybody's answer to a plan that may be long gone, and sends it twice.
func (w *world) decideAny(n int) {
	for _, delay := range []time.Duration{0, pick([]time.Duration{0, time.Minute, 3 * time.Minute}, n/60)} {
		if len(w.plans) > 0 {
			w.decide(delay, recent(w.plans, n), pick([]string{ann, ann, bob, cy, dee}, n/3), n/15%4 == 0)
		}
	}
}

func (w *world) reject(n int) {
	if len(w.plans) == 0 {
		return
	}
	p := recent(w.plans, n)
	w.after(0, "reject", func() {
		err := w.invoke("person", func(ctx context.Context) error {
			return w.control.Decide(ctx, w.actor(bob), p.run, false, []run.PlanRef{{Stack: p.stack, Digest: p.digest}}, "")
		})
		p.rejected = p.rejected || err == nil
	})
}

func (w *world) cancel(n int) {
	w.cancelRun(recent(w.runs, n), pick([][]string{nil, nil, {pick(names, n/9)}}, n/3))
}

func (w *world) cancelRun(id string, only []string) {
	w.start(0, "person", func(ctx context.Context) error {
		if only != nil {
			// Only the first cancel of a stack is an event.
			w.most[fmt.Sprint("cancel ", id, " ", only[0], " ")] = 1
		}
		err := w.control.Cancel(ctx, w.actor(ann), id, only)
		if err == nil && only == nil {
			w.canceled[id] = time.Now()
			w.canceledEarly(id)
		}
		return err
	})
}

func (w *world) retry(n int) {
	id := recent(w.runs, n)
	w.start(0, "person", func(ctx context.Context) error {
		_, err := w.control.Retry(ctx, w.actor(cy), id, nil, false)
		return err
	})
}

func (w *world) abort(n int) { w.abortRun(recent(w.runs, n), n/3%3 == 0) }

// abortRun stops an execution, and may lose the event that says so.
func (w *world) abortRun(id string, lost bool) {
	if e := w.executions[id]; !e.ended && w.odds > 0 {
		w.seen["execution aborted"]++
		w.note("%s is aborted", e.name)
		if (machine{w.site}).abort(e); !lost {
			w.start(0, "event", func(ctx context.Context) error { return w.control.Steps.Ended(ctx, e.name) })
		}
	}
}

// outage can outlast a step's retries, and a runner's patience.
func (w *world) outage(n int) {
	w.down = pick([]string{"record", "record commit", "record query", "object", "token", "execution", "forge"}, n)
	w.up = time.Now().Add(pick([]time.Duration{20 * time.Second, 3 * time.Minute, 6 * time.Minute}, n/7))
	w.note("%s calls fail until %s", w.down, w.up.UTC().Format(time.TimeOnly))
}

// sweep is left out in fair weather, where everything must work without it.
func (w *site) sweep() {
	if w.Odds > 0 {
		w.start(0, "sweep", w.control.Steps.Sweep)
	}
}

func (w *world) signal(raise bool) {
	w.ready = raise
	w.start(0, "person", func(ctx context.Context) error {
		return w.count(map[bool]string{true: "signal", false: "signal-clear"}[raise], func() error {
			_, err := w.control.Signal(ctx, w.actor(cy), w.repository, "built", raise)
			return err
		})
	})
}

// freeze holds from when it is acknowledged until its owner first tries to lift it.
func (w *world) freeze(name string, on bool) {
	w.start(0, "person", func(ctx context.Context) error {
		if !on {
			w.lifting[name]++
			defer func() { w.lifting[name]--; w.lifted[name] = time.Now() }()
			delete(w.frozen, name)
			return w.count("unfreeze", func() error { return w.control.Unfreeze(ctx, w.actor(name), w.repository, "", name, "") })
		}
		sent := time.Now()
		// The same freeze again would change nothing, and leave no entry.
		reason := fmt.Sprint("incident ", w.most["freeze"])
		err := w.count("freeze", func() error { return w.control.Freeze(ctx, w.actor(name), w.repository, "", reason) })
		if err == nil && w.lifting[name] == 0 && w.lifted[name].Before(sent) {
			w.frozen[name] = true
		}
		return err
	})
}

// unlock also pushes an errored state.
func (w *world) unlock() {
	w.start(0, "person", func(ctx context.Context) error {
		kept, err := w.control.State(ctx, w.actor(ann), w.repository, "net")
		if err == nil {
			_, err = kept.Unlock(ctx, "")
		}
		real := w.cloud["net"]
		errored := real.errored
		if err != nil || errored == nil {
			return err
		}
		upload, link, err := kept.Upload(ctx)
		if err == nil {
			real.pushing = true
			_ = w.bucket.Put(context.Background(), w.bucket.key(link), errored)
			_, err = kept.Push(ctx, upload, true)
		}
		if err == nil && bytes.Equal(real.errored, errored) {
			real.errored = nil
		}
		return err
	})
}

func (w *world) checkDrift(n int) {
	if real := w.cloud[pick(names, n)]; real.applying == nil && real.has != "" && real.has != halfApplied {
		real.has = tampered
	}
	at := time.Now()
	for _, delay := range []time.Duration{0, time.Duration(n/3%30) * time.Second} {
		w.start(delay, "event", func(ctx context.Context) error { return w.control.Drift().Fire(ctx, w.repository, "**", at) })
	}
}

// skipDay lets approvals and conditions time out, and runs pass retention.
func (w *world) skipDay(int) {
	w.sleep(25*time.Hour, "day")
	w.start(0, "tick", func(ctx context.Context) error {
		return w.db.Outbox.Every(ctx, outbox.Prune, "", retention.Every)
	})
}
