package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/kept"
)

// witness is what people and runners have done, as they saw it. The checks go
// by this, and read records only for what the deployment shows or has left.
type witness struct {
	cloud  map[string]*resources
	plans  []*saved
	states []savedState
	// pushes counts those that each run's checkout had seen.
	pushes map[string]int
	// planned has, for each stack, the deploys that have begun to plan it.
	planned map[string][]sighting
	// canceled has the time at which each run's cancel was acknowledged.
	canceled map[string]time.Time
}

type sighting struct {
	pushes int
	time   time.Time
}

func newWitness() witness {
	return witness{pushes: map[string]int{}, planned: map[string][]sighting{}, canceled: map[string]time.Time{}}
}

// lacks says what a plan still needs before it may be applied.
func (w *world) lacks(p *saved) string {
	approvers, needed := 0, w.Approvals
	for _, name := range []string{ann, bob, dee} {
		if p.approvers[name] && (name != dee || w.Approvals == 0) {
			approvers++
		}
	}
	checks := w.Shapes[p.stack] == "check"
	if p.risky || p.denied || checks {
		needed = max(needed, 1)
	}
	switch {
	case p.rejected:
		return "it was rejected"
	case approvers < needed:
		return fmt.Sprintf("it has %d of %d approvals", approvers, needed)
	case p.denied && !p.waived:
		return "nobody waived its denial"
	case checks && (!p.checked || !p.approvers[dee]):
		return "it has not passed its flow's check and second gate"
	}
	return ""
}

// mayApply is promise 1.
func (r *runner) mayApply(p *saved, real *resources) {
	canceled, ok := r.canceled[p.run]
	switch {
	case r.lacks(p) != "":
		r.broken(1, "%s of run %s is applied, and %s", p.stack, p.run, r.lacks(p))
	case p.played:
		r.broken(1, "a plan of %s in run %s is applied twice", p.stack, p.run)
	case real.applying != nil:
		r.broken(1, "runs %s and %s apply %s at once", real.applying.Run, p.run, p.stack)
	case ok && canceled.Before(r.asked):
		r.broken(1, "%s is applied after run %s was canceled", p.stack, p.run)
	case slices.ContainsFunc(r.planned[p.stack], func(s sighting) bool { return s.pushes > r.pushes[p.run] }):
		r.broken(1, "%s of run %s is applied after a newer commit has begun to plan it", p.stack, p.run)
	}
}

// checkLedger is for the moment between a newer commit's taking a stack and its
// plan, in which no runner could tell that an apply has come too late.
func (w *world) checkLedger(before run.Ledger) {
	now := w.ledgers()[before.Name]
	if now.Apply != nil && now.Apply.Ref != before.Owner && (before.Apply == nil || before.Apply.Ref != now.Apply.Ref) {
		w.broken(1, "run %s begins to apply %s after run %s has superseded it", now.Apply.Run, now.Name, before.Owner.Run)
	}
}

// mayWrite is promise 2.
func (r *runner) mayWrite(session awsutil.Session) {
	var last *saved
	for _, p := range r.plans[:r.earlier] {
		if p.run == session.Run && p.stack == session.Stack {
			last = p
		}
	}
	switch {
	case r.kind != job.Apply || last == nil:
		r.broken(2, "a %s job of %s gets the apply role", r.kind, session.Stack)
	case !r.merged(last.commit):
		r.broken(2, "the unmerged commit %.4s gets the apply role", last.commit)
	case r.lacks(last) != "":
		r.broken(2, "%s of run %s gets the apply role, and %s", last.stack, last.run, r.lacks(last))
	case r.secret != "" && r.Work == nil && !r.ledgers()[last.stack].Dirty && !last.played:
		r.broken(2, "%s of run %s gets the apply role before its apply is on record", last.stack, last.run)
	}
}

func (w *world) ledgers() map[string]run.Ledger {
	byName := map[string]run.Ledger{}
	for _, l := range read[run.Ledger](w, "ledger/") {
		byName[l.Name] = l
	}
	return byName
}

func read[T any](w *world, prefix string) (all []T) {
	for _, record := range w.table.under(prefix) {
		var value T
		if err := json.Unmarshal(record.Value, &value); err != nil {
			panic(err)
		}
		all = append(all, value)
	}
	return all
}

// output is the one that net's state really has.
func (w *world) output() string {
	head, _ := w.pipeline.Kept().Head(context.Background(), netState)
	return versionIn(w.bucket.objects[head.Current.Object].body)
}

// behind lists the stacks whose resources are not as the branch has them.
func (w *world) behind() []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		wants := w.head()[name]
		if name == "app" {
			wants += w.output()
		}
		return w.cloud[name].has == wants || w.cloud[name].has == tampered
	})
}

// forgotten is promise 3. It returns a stack that is behind, and is not shown so.
func (w *world) forgotten() string {
	for name, l := range w.ledgers() {
		if wants := w.head()[name]; wants != l.Wanted && (wants != "" || l.Wanted != run.Gone) {
			return fmt.Sprintf("no deploy has taken %s to %q", name, wants)
		}
	}
	standings := run.Standings(read[run.Ledger](w, "ledger/"))
	for _, name := range w.behind() {
		// Until net is applied, nobody can know what its outputs will be.
		waits := name == "app" && standings["net"] == run.StandsUnapplied && strings.HasPrefix(w.cloud[name].has, w.head()[name])
		if standings[name] != run.StandsUnapplied && standings[name] != run.StandsRemoved && !waits {
			return fmt.Sprintf("%s has %q and is shown as %q, but the branch has %v", name, w.cloud[name].has, standings[name], w.head())
		}
	}
	return ""
}

// checkStates is the first half of promise 4.
func (w *world) checkStates() {
	_, versions, _ := w.pipeline.Kept().History(context.Background(), netState)
	newer := -1
	for _, state := range slices.Backward(w.states) {
		at := slices.IndexFunc(versions, func(v kept.Version) bool { return v.Object == state.key })
		if !bytes.Equal(w.bucket.objects[state.key].body, state.body) || !state.errored && at <= newer {
			w.broken(4, "the state %s is lost, or out of order", state.key)
		} else if !state.errored {
			newer = at
		}
	}
}

// hanging is the second half of promise 4. It returns something that has not ended.
func (w *world) hanging() string {
	for _, name := range w.runs {
		if !w.executions[name].ended {
			return "the execution " + name
		}
	}
	if open := w.table.under("open"); slices.ContainsFunc(open, func(r store.Record) bool { return r.Key.Partition == "open" }) {
		return "the open run " + open[0].Key.Sort
	}
	for _, r := range read[run.Run](w, "runs") {
		if r.Status == run.Running {
			return "run " + r.ID
		}
	}
	for _, s := range read[run.Stack](w, "run/") {
		if slices.Contains([]run.StackStatus{run.Queued, run.Planning, run.AwaitingApproval, run.Applying}, s.Status) {
			return s.Name() + " of run " + s.Run
		}
	}
	for number, pull := range w.forge.Pulls {
		if verdict := w.forge.Checks[pull.Head].Verdict; pull.State == forge.Open && (verdict == "" || verdict == forge.Pending) {
			return "the check of pull request " + number
		}
	}
	return ""
}

// published is promise 5.
func (w *world) published(where string, texts ...string) {
	w.seen[where]++
	for _, text := range texts {
		if strings.Contains(text, canary) {
			w.broken(5, "a %s shows a value: %s", where, text)
		}
	}
}

// leftover is promise 6. It returns something that would cost money or hold up the next run.
func (w *world) leftover() string {
	if w.builds+len(w.tokens) > 0 {
		return fmt.Sprintf("%d runners and %d token waits", w.builds, len(w.tokens))
	}
	for _, c := range read[struct {
		Kind, Key string
		Due       time.Time
	}](w, "chores/") {
		if !c.Due.After(time.Now()) {
			return fmt.Sprintf("a %s chore for %q", c.Kind, c.Key)
		}
	}
	for _, pool := range read[run.Slots](w, "slots") {
		if len(pool.Leases) > 0 {
			return fmt.Sprint("the leases ", pool.Leases)
		}
	}
	if queue := read[run.Ticket](w, "queue/"); len(queue) > 0 {
		return fmt.Sprint("the tickets ", queue)
	}
	return ""
}

func (w *world) describe() string {
	var text strings.Builder
	for _, r := range read[run.Run](w, "runs") {
		fmt.Fprintf(&text, "%s %s of %.4s: %s %q\n", r.ID, r.Request.Kind, r.Commit, r.Status, r.Error)
		for _, s := range read[run.Stack](w, "run/"+r.ID) {
			fmt.Fprintf(&text, "  %d %s at %s: %s %q, %d jobs, %q in %q\n", s.Index, s.Name(), s.Source.Spec.Fingerprint, s.Status, s.Detail, len(s.Jobs), s.Token, s.WaitingIn)
		}
	}
	for _, l := range read[run.Ledger](w, "ledger/") {
		fmt.Fprintf(&text, "%s has %q; wanted %q, applied %q, dirty %t, outputs %q, upstream %v, owner %s\n",
			l.Name, w.cloud[l.Name].has, l.Wanted, l.Applied, l.Dirty, l.Outputs, l.Upstream, l.Owner)
	}
	return text.String()
}
