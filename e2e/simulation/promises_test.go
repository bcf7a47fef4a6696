package simulation

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
)

// witness is what people and runners have done, as they saw it. The checks go
// by this, and read records only for what the deployment shows or has left.
type witness struct {
	cloud  map[string]*resources
	plans  []*saved
	states []savedState
	// pushes counts those that each run's checkout had seen, and selected those of the last deploy to be selected.
	pushes   map[string]int
	selected int
	// planned has, for each stack, the deploys that have begun to plan it.
	planned map[string][]sighting
	// canceled has the time at which each run's cancel was acknowledged.
	canceled map[string]time.Time
	// stops says since when each stack's change on the branch has stood failed or stopped.
	stops map[string]time.Time
	// frozen has the people whose freeze must hold. lifting counts their tries to lift it, and lifted is when the last ended.
	frozen  map[string]bool
	lifting map[string]int
	lifted  map[string]time.Time
	// least and most bound the number of audit entries, by action.
	least, most map[string]int
}

type sighting struct {
	pushes int
	time   time.Time
}

func newWitness() witness {
	return witness{
		pushes: map[string]int{}, planned: map[string][]sighting{}, canceled: map[string]time.Time{}, stops: map[string]time.Time{},
		frozen: map[string]bool{}, lifting: map[string]int{}, lifted: map[string]time.Time{}, least: map[string]int{}, most: map[string]int{},
	}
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
	case real.errored != nil && !real.pushing:
		r.broken(4, "%s of run %s is applied, and an errored state has not been pushed", p.stack, p.run)
	case ok && canceled.Before(r.asked):
		r.broken(1, "%s is applied after run %s was canceled", p.stack, p.run)
	case slices.ContainsFunc(r.planned[p.stack], func(s sighting) bool { return s.pushes > r.pushes[p.run] }):
		r.broken(1, "%s of run %s is applied after a newer commit has begun to plan it", p.stack, p.run)
	case len(p.approvers) > 0:
	case r.stoppedBefore(p.stack, p) && record[run.Run](r.site, records.RunKey(p.run)).Actor == access.Itself.Name:
		r.broken(3, "%s of run %s had failed or been stopped, and is applied unasked", p.stack, p.run)
	case p.stack == "app" && r.stoppedBefore("net", p):
		r.broken(3, "app of run %s is applied unasked, while net stands failed or stopped", p.run)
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

// output is the one that net's state really has.
func (w *world) output() string { return versionIn(w.keptState()) }

func (w *world) keptState() []byte {
	head, _ := state.Store{DB: w.db}.Head(context.Background(), w.netState())
	return w.bucket.objects[head.Current.Object].body
}

// behind lists the stacks whose resources are not as the branch has them.
func (w *world) behind() []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		wants := w.head()[name]
		if name == "app" {
			wants += w.output()
		}
		return (w.cloud[name].has == wants || w.cloud[name].has == tampered) && (!w.cloud[name].untested || wants == "")
	})
}

// forgotten is promise 3. It returns a stack that is behind, and is not shown so.
func (w *world) forgotten() string {
	ledgers := w.ledgers()
	for name, l := range ledgers {
		if wants := w.head()[name]; wants != l.Attempted && (wants != "" || l.Attempted != run.Gone) {
			return fmt.Sprintf("no deploy has taken %s to %q", name, wants)
		}
	}
	standings, _ := w.control.Standings(context.Background(), w.repository, slices.Collect(maps.Values(ledgers)))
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
	_, versions, _ := state.Store{DB: w.db}.History(context.Background(), w.netState())
	newer := -1
	for _, kept := range slices.Backward(w.states) {
		at := slices.IndexFunc(versions, func(v state.Version) bool { return v.Object == kept.key })
		if !bytes.Equal(w.bucket.objects[kept.key].body, kept.body) || !kept.errored && at <= newer {
			w.broken(4, "the state %s is lost, or out of order", kept.key)
		} else if !kept.errored {
			newer = at
		}
	}
}

// published is promise 5.
func (w *site) published(where string, texts ...string) {
	w.seen[where]++
	for _, text := range texts {
		if strings.Contains(text, canary) {
			w.broken(5, "a %s shows a value: %s", where, text)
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
	if open := w.open(); len(open) > 0 {
		return "the open run " + open[0]
	}
	for number, pull := range w.forge.Pulls {
		if verdict := w.forge.Checks[pull.Head].Verdict; pull.State == forge.Open && (verdict == "" || verdict == forge.Pending) {
			return "the check of pull request " + number
		}
	}
	return ""
}

// checkEnded is for a site at rest, with no run listed as open.
func (s *site) checkEnded() {
	for _, r := range read[run.Run](s, "runs") {
		if r.Status == run.Running || r.Phase != run.Closed {
			s.broken(4, "run %s is left hanging", r.ID)
		}
	}
	for _, stack := range read[run.Stack](s, "run/") {
		if s.seen["stack "+string(stack.Status)]++; slices.Contains([]run.StackStatus{run.Queued, run.Planning, run.AwaitingApproval, run.Applying}, stack.Status) {
			s.broken(4, "%s of run %s is left hanging", stack.Name(), stack.Run)
		}
	}
}

// leftover is promise 6. It returns something that would cost money or hold up the next run.
func (s *site) leftover() string {
	if s.builds+len(s.tokens) > 0 {
		return fmt.Sprintf("%d runners and %d token waits", s.builds, len(s.tokens))
	}
	for _, c := range read[struct {
		Kind, Key string
		Due       time.Time
	}](s, "chores/") {
		if !c.Due.After(time.Now()) {
			return fmt.Sprintf("a %s task for %q", c.Kind, c.Key)
		}
	}
	for _, pool := range read[run.Slots](s, "slots") {
		if len(pool.Leases) > 0 {
			return fmt.Sprint("the leases ", pool.Leases)
		}
	}
	if queue := read[run.Ref](s, "queue/"); len(queue) > 0 {
		return fmt.Sprint("the queue ", queue)
	}
	return ""
}
