package records

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// storedRun also reads a run of format 1, which had no phase. There is no bound
// on their number, so each is brought up to date as it is read.
type storedRun struct {
	run.Run
	WasSelected bool `json:"selected"`
}

func (s storedRun) current() run.Run {
	r := s.Run
	switch {
	case r.Phase != "" || r.ID == "":
	case r.Status.Ended():
		r.Phase = run.Closed
	case r.Selection != "" && !s.WasSelected:
		r.Phase = run.Selecting
	case r.Selection != "":
		r.Phase = run.Working
	case r.Abandoned != "":
		if r.Phase = run.Closing; r.CanceledBy == "" {
			r.Error = cmp.Or(r.Error, r.Abandoned)
		}
	default:
		r.Phase = run.CheckingOut
	}
	return r
}

// line was a repository's order and its lock. It is overwritten and not deleted,
// since on AWS a function of format 1 then refuses to go on.
type line struct {
	Holder  string `json:"holder,omitempty"`
	Order   int64  `json:"order,omitempty"`
	Commit  string `json:"commit,omitempty"`
	Covered string `json:"covered,omitempty"`
	Strayed bool   `json:"strayed,omitempty"`
}

func (db *DB) fromFormat1(ctx context.Context) error {
	lines, err := db.Records.Query(ctx, All(key("lines", "")))
	for _, l := range lines {
		name := l.Key.Sort
		if err := db.upgrade(ctx, func(tx Tx) error { return upgradeRepository(ctx, db, tx, name) }); err != nil {
			return err
		}
		if err := errors.Join(upgradeLedgers(ctx, db, name), upgradePulls(ctx, db, name)); err != nil {
			return err
		}
	}
	return cmp.Or(err, db.upgradeFreezes(ctx), db.upgradeOpenRuns(ctx))
}

func upgradeRepository(ctx context.Context, db *DB, tx Tx, name string) error {
	old, err := store.Get[line](ctx, tx, key("lines", name))
	if err != nil || old == (line{}) {
		return err
	}
	repository := run.Repository{Order: old.Order, Head: old.Commit, Covered: old.Covered, Attempted: old.Commit == old.Covered && !old.Strayed}
	holder, holderErr := db.FindRun(ctx, old.Holder)
	if holder.Selection != "" && holder.Phase != run.Closed {
		selection, err := store.ReadJSON[struct {
			run.Selection
			Whole bool `json:"whole"`
		}](ctx, db.Objects, holder.Selection)
		if selection.Complete = selection.Whole || repository.Covers(selection.Commit); err != nil {
			return err
		}
		if repository.Record(holder, selection.Selection, ""); holder.Phase != run.Selecting {
			repository.Pending = ""
		}
	}
	// A cancel used to be handed on from one try at a push to the next.
	branch, branchErr := store.GetOrZero[struct {
		Run, Commit string
		CanceledBy  string `json:"canceled_by"`
	}](ctx, db.Records, BranchKey(name))
	last, err := db.FindRun(ctx, branch.Run)
	if cmp.Or(last.CanceledBy, branch.CanceledBy) != "" && last.Selection == "" && !repository.Covers(branch.Commit) {
		repository.Canceled = branch.Run
	}
	tx.Put(RepositoryKey(name), repository)
	tx.Put(key("lines", name), line{})
	return cmp.Or(holderErr, branchErr, err)
}

// keyed gives format 1's plain hash of a state's outputs the key that every hash now has.
func keyed(ctx context.Context, db *DB, repository, stateID, hash string) (string, error) {
	if hash == "" || strings.HasPrefix(hash, "hmac:") {
		return hash, nil
	}
	hashKey, err := db.HashKey(ctx)
	plain, recoveries, stamped := strings.Cut(hash, "#")
	if hash = hashKey.Outputs(repository, stateID, plain); stamped {
		hash += "#" + recoveries
	}
	return hash, err
}

func keyUpstreams(ctx context.Context, db *DB, repository string, outputs map[string]string) error {
	for name, hash := range outputs {
		upstream, err := db.Ledger(ctx, repository, name)
		if err == nil {
			outputs[name], err = keyed(ctx, db, repository, upstream.StateID(name), hash)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func upgradeLedgers(ctx context.Context, db *DB, repository string) error {
	ledgers, err := db.Ledgers(ctx, repository)
	return cmp.Or(err, store.Each(ledgers, func(listed run.Ledger) error {
		return db.upgrade(ctx, func(tx Tx) error {
			l, err := tx.Ledger(ctx, repository, listed.Name)
			if err == nil {
				l.Outputs, err = keyed(ctx, db, repository, l.StateID(l.Name), l.Outputs)
			}
			err = cmp.Or(err, keyUpstreams(ctx, db, repository, l.Upstream), recallStop(ctx, db, &l))
			tx.Put(LedgerKey(repository, listed.Name), l)
			return err
		})
	}))
}

// recallStop puts in a ledger how its last deploy ended, which format 1 left in the run alone.
func recallStop(ctx context.Context, db *DB, l *run.Ledger) error {
	if l.Dirty && l.Apply != nil && l.FailedScripts == nil {
		s, err := db.Stack(ctx, l.Apply.Ref)
		if err != nil {
			return err
		} else if l.Last != nil && (s.Status.Stopped() || s.Status == run.Applying) {
			l.FailScripts(s)
		}
	}
	if l.Owner.Run == "" {
		return nil
	}
	s, err := db.Stack(ctx, l.Owner)
	if err == nil && s.Status.Stopped() {
		l.Stop(s, s.Status, time.Time{})
	}
	return err
}

// upgradePulls has a pull request read afresh if its preview was decided on, and may not have started.
func upgradePulls(ctx context.Context, db *DB, repository string) error {
	pulls, err := db.Records.Query(ctx, All(PullKey(repository, "")))
	for _, stored := range pulls {
		var pull struct {
			Run      string
			Starting json.RawMessage
		}
		if json.Unmarshal(stored.Value, &pull) != nil || pull.Starting == nil {
			continue
		}
		err := db.upgrade(ctx, func(tx Tx) error {
			fields, err := store.Get[map[string]json.RawMessage](ctx, tx, stored.Key)
			started, runErr := db.FindRun(ctx, pull.Run)
			if delete(fields, "starting"); started.ID == "" {
				delete(fields, "pull")
				delete(fields, "run")
			}
			tx.Put(stored.Key, fields)
			return cmp.Or(err, runErr)
		})
		if err != nil {
			return err
		}
	}
	return err
}

func (db *DB) upgradeFreezes(ctx context.Context) (err error) {
	for more := true; more && err == nil; {
		err = db.upgrade(ctx, func(tx Tx) error {
			all, err := store.GetOrZero[[]run.Freeze](ctx, tx, key("freezes", "all"))
			if more = len(all) > 0; !more {
				return err
			}
			tx.Put(key("freezes", "all"), all[1:])
			return tx.SetFreeze(ctx, all[0], true)
		})
	}
	return err
}

// upgradeOpenRuns finishes whatever a handler of format 1 left between two writes.
func (db *DB) upgradeOpenRuns(ctx context.Context) error {
	ids, err := db.OpenRuns(ctx)
	if err != nil {
		return err
	}
	leases := map[string][]run.Ref{run.Run{}.Pool(): nil}
	for _, id := range ids {
		r, err := db.FindRun(ctx, id)
		if err != nil {
			return err
		}
		stacks, err := db.Stacks(ctx, r)
		err = cmp.Or(err, db.upgrade(ctx, func(tx Tx) error { return upgradeRun(ctx, db, tx, id) }), store.Each(stacks, func(s run.Stack) error {
			return db.upgrade(ctx, func(tx Tx) error { return upgradeStack(ctx, db, tx, s.Ref) })
		}))
		if err != nil {
			return err
		}
		refs := leases[r.Pool()]
		for _, s := range stacks {
			if s.Status.InJob() {
				refs = append(refs, s.Ref)
			}
		}
		leases[r.Pool()] = refs
	}
	for pool, refs := range leases {
		err = cmp.Or(err, db.upgrade(ctx, func(tx Tx) error {
			slots, err := store.GetOrZero[run.Slots](ctx, tx, SlotsKey(pool))
			if len(slots.Leases)+len(refs) > 0 {
				tx.Put(SlotsKey(pool), run.Slots{Leases: refs})
			}
			return err
		}))
	}
	return err
}

func upgradeRun(ctx context.Context, db *DB, tx Tx, id string) error {
	r, err := tx.FindRun(ctx, id)
	if err != nil || r.ID == "" {
		tx.Delete(OpenKey(id))
		return err
	}
	if r.Phase == run.Closed {
		// What follows from its end came in later writes, so it is closed again.
		r.Phase = run.Closing
	}
	if tx.PutRun(r); len(r.Checkouts) > 0 {
		err = store.Create(ctx, tx.Tx, JobKey(r.CurrentCheckout().ID), r.CurrentCheckout())
	}
	if r.Local() {
		return err
	}
	// Its last move may not have been announced. Neither task says anything twice.
	return cmp.Or(err, db.Outbox.PutAt(ctx, tx.Tx, outbox.Report, id, r.Created), db.Outbox.PutAt(ctx, tx.Tx, outbox.Notify, id, r.Created))
}

func upgradeStack(ctx context.Context, db *DB, tx Tx, ref run.Ref) error {
	s, err := tx.Stack(ctx, ref)
	if err != nil {
		return err
	}
	if s.Kind == run.Unlock {
		// It was an apply, with an invented plan.
		s.Plan, s.Gate = nil, nil
		for i := range s.Jobs {
			s.Jobs[i].Kind = job.Unlock
		}
	}
	mayFork := func(caution string) bool {
		return strings.HasPrefix(caution, "the stack's backend has changed") || strings.HasPrefix(caution, "the last apply of this stack did not finish")
	}
	if s.Gate != nil && !s.Status.InJob() && slices.ContainsFunc(s.Gate.Cautions, mayFork) {
		// No approval passes another state. This makes the plan stale, so that the next one is checked for that.
		s.Basis.Migrations = -1
	}
	for _, d := range s.Gate.DecisionsSince(nil) {
		// A decision was stored before its entry, which had this id.
		event := audit.Decided(s, d).Tagged(fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, s.Ref, d.Actor, d.Approve, d.Digest))))
		if s.Kind == run.Deploy {
			err = cmp.Or(err, store.Create(ctx, tx.Tx, event.Key(), event))
		}
	}
	err = cmp.Or(err, keyUpstreams(ctx, db, s.Repository, s.Basis.Outputs))
	if tx.Put(StackKey(ref), s); err != nil || !s.Status.InJob() {
		return err
	}
	j, jobErr := store.GetOrZero[run.Job](ctx, tx, JobKey(s.Job().ID))
	ledger, err := db.Ledger(ctx, s.Repository, s.Name())
	if j.JobRef, j.Ref, j.Attempt = s.Job(), s.Ref, len(s.Jobs); j.Kind == job.Apply && !ledger.Began(s) {
		// It was claimed and had not begun. Its runner, if there is one, is still asking.
		j.Proof, j.Session = "", ""
	}
	if j.Result != nil && err == nil {
		j.Result.Outputs, err = keyed(ctx, db, s.Repository, s.StateID, j.Result.Outputs)
	}
	tx.Put(JobKey(j.ID), j)
	return cmp.Or(jobErr, err)
}

// UpgradeHistory keys the hashes in the jobs of format 1's runs, which nothing reads
// any more. There may be any number, so it goes on from where its last call ended.
func (db *DB) UpgradeHistory(ctx context.Context) error {
	const finished = "~"
	at := key("format", "history")
	after, err := store.GetOrZero[string](ctx, db.Records, at)
	for err == nil && after != finished {
		runs, err := db.ListRuns(ctx, store.Query{After: after, Limit: 1})
		if err != nil {
			return err
		}
		if after = finished; len(runs) > 0 {
			after, err = runs[0].ID, upgradeJobs(ctx, db, runs[0])
		}
		if err == nil {
			err = store.Set(ctx, db.Records, at, after)
		}
		if err != nil {
			return err
		}
	}
	return err
}

func upgradeJobs(ctx context.Context, db *DB, r run.Run) error {
	stacks, err := db.Stacks(ctx, r)
	return cmp.Or(err, store.Each(stacks, func(s run.Stack) (err error) {
		if len(s.Basis.Outputs) > 0 {
			_, err = store.Update(ctx, db.Records, StackKey(s.Ref), func(s *run.Stack) error { return keyUpstreams(ctx, db, s.Repository, s.Basis.Outputs) })
		}
		for _, ref := range s.Jobs {
			_, failure := store.Upsert(ctx, db.Records, JobKey(ref.ID), func(j *run.Job) (err error) {
				if j.Result == nil {
					return store.ErrKeep
				}
				j.Result.Outputs, err = keyed(ctx, db, s.Repository, s.StateID, j.Result.Outputs)
				return err
			})
			err = cmp.Or(err, failure)
		}
		return err
	}))
}
