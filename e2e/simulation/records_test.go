package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
)

func decode[T any](raw []byte) (value T) {
	if raw != nil {
		if err := json.Unmarshal(raw, &value); err != nil {
			panic(err)
		}
	}
	return value
}

// record and read look at the table behind the weather's back.
func record[T any](s *site, key store.Key) T {
	return decode[T](s.table.partitions[key.Partition][key.Sort].Value)
}

func read[T any](s *site, prefix string) (all []T) {
	for _, stored := range s.table.under(prefix) {
		all = append(all, decode[T](stored.Value))
	}
	return all
}

func (w *world) ledgers() map[string]run.Ledger {
	byName := map[string]run.Ledger{}
	for _, l := range read[run.Ledger](w.site, "ledger/"+w.repository) {
		byName[l.Name] = l
	}
	return byName
}

// open lists the repository's runs that are on the list of open ones.
func (w *world) open() (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(w.table.partitions["open"])) {
		if e := w.executions[id]; e == nil || e.world == w {
			ids = append(ids, id)
		}
	}
	return ids
}

func (w *world) stacks(runs []string) (all []run.Stack) {
	for _, id := range runs {
		all = append(all, read[run.Stack](w.site, "run/"+id)...)
	}
	return all
}

// committed sees every commit, with its records as they were before. It is for
// moments that no person or runner could see.
func (s *site) committed(ops []store.Op, before []store.Record) {
	for i, op := range ops {
		partition := op.Key.Partition
		switch {
		case op.Verb == store.Check && partition == "runs" && strings.HasPrefix(ops[0].Key.Partition, "run/"):
			s.broken(4, "a stack's commit checks its run, which on DynamoDB would cancel those of the other stacks")
		case op.Verb != store.Put:
		case strings.HasPrefix(partition, "chores/"):
			kind := outbox.Kind(strings.TrimPrefix(partition, "chores/"))
			s.work(kind, time.Duration(s.roll(20, "wakeup", partition))*time.Second)
		case partition == "repositories":
			s.worlds[op.Key.Sort].checkOrder(decode[run.Repository](before[i].Value), decode[run.Repository](op.Value))
		case strings.HasPrefix(partition, "ledger/"):
			s.worlds[strings.TrimPrefix(partition, "ledger/")].checkLedger(before[i].Value, op.Value)
		case strings.HasPrefix(partition, "run/") && before[i].Value != nil:
			s.executions[strings.TrimPrefix(partition, "run/")].sawStack(before[i].Value, op.Value)
		}
	}
}

// checkOrder is for the moment at which a deploy is selected.
func (w *world) checkOrder(before, now run.Repository) {
	if now.Order == before.Order {
		return
	}
	if w.pushes[now.Pending] < w.selected && now.Head != before.Head {
		w.broken(1, "run %s takes the repository back from %.4s to %.4s", now.Pending, before.Head, now.Head)
	}
	// The branch may have left that commit and come back to it.
	w.selected = max(w.selected, w.pushes[now.Pending])
	w.pushes[now.Pending] = w.selected
}

// checkLedger is for the moment at which an apply begins, or failed scripts are waived.
func (w *world) checkLedger(old, stored []byte) {
	type ledger struct {
		Owner run.Ref
		Apply struct {
			run.Ref
			Attempt int
		}
		Name          string
		FailedScripts run.FailedScripts `json:"failed_scripts"`
	}
	before, now := decode[ledger](old), decode[ledger](stored)
	if before.FailedScripts.Ref == now.FailedScripts.Ref && before.FailedScripts.WaivedBy == "" && now.FailedScripts.WaivedBy != "" {
		w.least["decision"]++
		w.cloud[now.Name].untested = false
	}
	switch {
	case now.Apply == before.Apply:
	case now.Apply.Ref != before.Owner:
		w.broken(1, "%s begins to apply after run %s has superseded it", now.Apply.Ref, before.Owner.Run)
	case len(w.frozen) > 0:
		w.broken(1, "%s begins to apply after the freeze of %v was acknowledged", now.Apply.Ref, w.frozen)
	case !w.canceled[now.Apply.Run].IsZero():
		w.broken(1, "%s begins to apply after its cancel was acknowledged", now.Apply.Ref)
	}
}

// sawStack counts a stack's new decisions, and notices when its change fails or is stopped.
func (w *world) sawStack(before, after []byte) {
	decisions := func(value []byte) int { return bytes.Count(value, []byte(`"approve":`)) }
	w.least["decision"] += max(0, decisions(after)-decisions(before))
	stopped := func(value []byte) bool {
		_, rest, _ := bytes.Cut(value, []byte(`"status":"`))
		status, _, _ := bytes.Cut(rest, []byte(`"`))
		return slices.Contains([]string{"failed", "canceled", "rejected", "expired"}, string(status))
	}
	if !stopped(after) || stopped(before) {
		return
	}
	s := decode[run.Stack](after)
	if version := s.Source.Spec.Fingerprint; s.Kind == run.Deploy && w.ledgers()[s.Name()].Attempted == version {
		w.stop(s.Name(), version)
	}
}

// canceledEarly is for a push's deploy that has been canceled before it knows its stacks.
func (w *world) canceledEarly(id string) {
	if r := record[run.Run](w.site, records.RunKey(id)); r.Origin.Pushed != "" && r.CanceledBy != "" && r.Selection == "" {
		pending := record[run.Repository](w.site, records.RepositoryKey(w.repository)).Pending != ""
		for name, ledger := range w.ledgers() {
			if version := w.commits[r.Origin.Pushed][name]; ledger.Attempted != version && !pending && r.Origin.Pushed == w.forge.Tip {
				w.stop(name, version)
			}
		}
	}
}

func (w *world) stop(name, version string) {
	if real := w.cloud[name]; version == w.head()[name] && real.has != tampered && !strings.HasPrefix(real.has, version) && w.stops[name].IsZero() {
		w.stops[name] = time.Now()
	}
}

func (w *world) stoppedBefore(name string, p *saved) bool {
	since, stopped := w.stops[name]
	return stopped && since.Before(p.begun) && w.commits[p.commit][name] == w.head()[name]
}

// count bounds the audit entries of an action: a call that failed may have left one, and one that succeeded has.
func (w *world) count(action string, do func() error) error {
	w.most[action]++
	err := do()
	if err == nil {
		w.least[action]++
	}
	return err
}

// checkAudit requires one entry for everything that happened, and none for anything else.
func (w *world) checkAudit() {
	got, want := map[string]int{}, map[string]int{"decision": w.least["decision"]}
	for _, e := range read[audit.Event](w.site, "audit") {
		switch {
		case e.Repository != w.repository || e.Action == "state-unlock":
		case e.Action == "approve" || e.Action == "reject" || e.Action == "waive":
			got["decision"]++
		case e.Action == "run" || e.Action == "cancel" || e.Action == "apply":
			got[fmt.Sprint(e.Action, " ", e.Run, " ", e.Stack, " ", e.Digest)]++
		default:
			got[e.Action]++
		}
	}
	for _, r := range read[run.Run](w.site, "runs") {
		if r.Request.Repository == w.repository {
			if want["run "+r.ID+"  "] = 1; r.CanceledBy != "" {
				want["cancel "+r.ID+"  "] = 1
			}
		}
	}
	_, versions, _ := state.Store{DB: w.db}.History(context.Background(), w.netState())
	for _, v := range versions {
		if v.Actor != "" {
			want["state-push"]++
		}
	}
	for _, p := range w.plans {
		// A runner that never got the answer to its claim has begun all the same.
		if what := fmt.Sprint("apply ", p.run, " ", p.stack, " ", p.digest); p.played || got[what] > 0 {
			want[what] = 1
		}
	}
	for what, n := range got {
		if n >= w.least[what] && n <= w.most[what] {
			want[what] = n
		}
	}
	for what, n := range w.least {
		want[what] = max(want[what], n)
	}
	for _, what := range slices.Concat(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got))) {
		if got[what] != want[what] {
			w.broken(1, "the audit trail has %d entries for %q, and not %d", got[what], what, want[what])
		}
	}
}

func (s *site) describe() string {
	var text strings.Builder
	for _, r := range read[run.Run](s, "runs") {
		fmt.Fprintf(&text, "%s %s of %s at %.4s by %s: %s %q\n", r.ID, r.Request.Kind, r.Request.Repository, r.Commit, r.Actor, r.Status, r.Error)
		for _, s := range read[run.Stack](s, "run/"+r.ID) {
			fmt.Fprintf(&text, "  %d %s at %s: %s %q, %d jobs, %q in %q\n", s.Index, s.Name(), s.Source.Spec.Fingerprint, s.Status, s.Detail, len(s.Jobs), s.Token, s.WaitingIn)
		}
	}
	s.each(func(w *world) {
		fmt.Fprintf(&text, "%s: %+v\n", w.repository, record[run.Repository](s, records.RepositoryKey(w.repository)))
		for _, l := range read[run.Ledger](s, "ledger/"+w.repository) {
			fmt.Fprintf(&text, "  %s has %q; attempted %q, applied %q, dirty %t, outputs %q, upstream %v, owner %s, stopped %v\n",
				l.Name, w.cloud[l.Name].has, l.Attempted, l.Applied, l.Dirty, l.Outputs, l.Upstream, l.Owner, l.Stopped)
		}
	})
	return text.String()
}
