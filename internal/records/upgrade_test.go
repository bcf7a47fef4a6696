package records_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/sqlite"
)

// The journal has every write that the release of format 1 made while the script
// was played. A test stops that release after some write, upgrades, and plays
// the rest. Wherever that was, the script must come to this.
const outcome = `succeeded app:applied cache:applied db:applied network:applied web:applied
failed app:applied cache:failed db:rejected network:applied web:applied
succeeded cache:unchanged
superseded app:superseded
canceled app:canceled
rejected web:rejected
app is v2 and stands unapplied, last canceled
cache is v1 and stands unapplied, last failed
db is v1 and stands unapplied, last rejected
network is v2 and stands applied
web is changed by hand and stands applied, last rejected
`

// audited counts the script's entries in the audit trail.
var audited = map[string]int{"run": 5, "approve": 7, "reject": 2, "apply": 9, "freeze": 2, "unfreeze": 2, "state-unlock": 1, "cancel": 1}

var readJournal = sync.OnceValues(func() (journal []write, err error) {
	file, err := os.Open("testdata/format-1.json.gz")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err == nil {
		err = json.NewDecoder(unzipped).Decode(&journal)
	}
	return journal, err
})

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// moment is what format 1 has left after some writes.
type moment struct {
	journal []write
	records map[store.Key]store.Record
}

func after(t *testing.T, writes int) moment {
	m := moment{must(readJournal())(t)[:writes], map[store.Key]store.Record{}}
	for _, line := range m.journal {
		if delete(m.records, line.Key); line.Version > 0 {
			m.records[line.Key] = store.Record{Key: line.Key, Version: line.Version, Value: line.Value}
		}
	}
	return m
}

// resume puts today's control plane, over a table that has the moment's records, in the moment's world.
func (m moment) resume(t *testing.T, table store.Records) (*world, *records.DB) {
	w := &world{t: t, objects: &objects{}, mayRepeat: true}
	w.check(json.Unmarshal(m.journal[len(m.journal)-1].Scene, &w.scene))
	for _, line := range m.journal {
		w.objects.content.Store(line.Object, line.Content)
	}
	db := records.Open(table, w.objects, slog.New(slog.DiscardHandler))
	db.Clock = w.Now
	authorizer := &access.Authorizer{Config: must(deployment.Parse("deployment.yaml", []byte(config)))(t)}
	c := control.New(db, authorizer, w)
	w.release = release{
		handle: c.Steps.Handle, sweep: c.Steps.Sweep, gone: steps.ErrTokenGone, unknown: steps.ErrNoExecution,
		api: &api.Server{DB: db, Access: authorizer, Control: c, Authenticate: func(r *http.Request) (access.Actor, error) {
			actor, _ := access.ActorFor(authorizer.Config, r.Header.Get("Person"))
			return actor, nil
		}},
		broker: &broker.Broker{DB: db, Access: authorizer, SharesProviders: true, Caller: func(r *http.Request) (broker.Caller, error) {
			return broker.Caller{Kind: job.Kind(r.Header.Get("Runner")), Session: "session"}, nil
		}},
		notify: func(do func(string)) error {
			_, err := db.Outbox.Work(t.Context(), map[outbox.Kind]outbox.Handler{
				outbox.Notify: func(_ context.Context, key string, _ []json.RawMessage) error { do(key); return nil },
			})
			return err
		},
	}
	return w, db
}

// finish plays the rest of the script, and checks all that it leaves.
func (m moment) finish(t *testing.T, w *world, db *records.DB) {
	w.play()
	ctx := t.Context()
	var got strings.Builder
	for _, id := range w.Runs {
		fmt.Fprintln(&got, w.statuses(id))
	}
	ledgers := must(db.Ledgers(ctx, "infra"))(t)
	standings := run.Standings(must(db.Catalog(ctx, "infra"))(t), ledgers)
	for _, l := range ledgers {
		if fmt.Fprintf(&got, "%s is %s and stands %s", l.Name, w.Cloud[l.Name], standings[l.Name]); l.Stopped != nil {
			fmt.Fprintf(&got, ", last %s", l.Stopped.Status)
		}
		fmt.Fprintln(&got)
	}
	if got.String() != outcome {
		t.Fatalf("the script came to\n%s", &got)
	}
	repository := must(db.Repository(ctx, "infra"))(t)
	if !repository.Covers(fmt.Sprintf("%040d", len(commits))) || repository.Pending != "" || repository.Order != 5 {
		t.Errorf("the repository is at %+v", repository)
	}
	slots := must(store.Get[run.Slots](ctx, db.Records, records.SlotsKey("deployment")))(t)
	queue := must(db.Records.Query(ctx, records.All(records.QueueKey("deployment", ""))))(t)
	if open, freezes := must(db.OpenRuns(ctx))(t), must(db.Freezes(ctx))(t); len(open)+len(freezes)+len(slots.Leases)+len(queue)+len(w.Threads) > 0 {
		t.Errorf("there are runs %v, freezes %v, leases %v, a queue %v or executions %v left", open, freezes, slots.Leases, queue, w.Threads)
	}
	m.checkAudit(t, db)

	w.check(db.UpgradeHistory(ctx))
	for key := range m.records {
		if record, _ := db.Records.Get(ctx, key); strings.Contains(string(record.Value), "plain-hash") {
			t.Errorf("%v still has a hash without a key", key)
		}
	}
	// A push of the same commit finds nothing new, whatever was stopped or has had its hashes keyed.
	w.start(len(w.Runs), "runs", `{"select": "changed"}`)
	w.settle()
	if got := w.statuses(w.Runs[len(w.Runs)-1]); got != "succeeded" {
		t.Errorf("a deploy of what has changed came to %q", got)
	}
}

func (m moment) checkAudit(t *testing.T, db *records.DB) {
	counts := map[string]int{}
	for _, event := range must(audit.List(t.Context(), db.Records, access.Actor{Admin: true}, "", 0))(t) {
		counts[event.Action]++
	}
	for key, old := range m.records {
		if key.Partition == "audit" && string(must(db.Records.Get(t.Context(), key))(t).Value) != string(old.Value) {
			t.Errorf("the audit entry %s has changed", key.Sort)
		}
	}
	// Format 1 wrote an entry ahead of all but a decision. What was cut off after that is done, and audited, again.
	for _, line := range slices.Backward(m.journal[max(0, len(m.journal)-2):]) {
		var event audit.Event
		if line.Key.Partition == "audit" && json.Unmarshal(line.Value, &event) == nil && event.Action != "approve" && event.Action != "reject" {
			counts[event.Action] = min(counts[event.Action], max(counts[event.Action]-1, audited[event.Action]))
		}
	}
	if !maps.Equal(counts, audited) {
		t.Errorf("the audit trail has %v, want %v", counts, audited)
	}
}

// has reports whether one record of the partition has all of the texts.
func (m moment) has(partition string, texts ...string) bool {
	for key, record := range m.records {
		lacks := func(text string) bool { return !bytes.Contains(record.Value, []byte(text)) }
		if strings.HasPrefix(key.Partition, partition) && !slices.ContainsFunc(texts, lacks) {
			return true
		}
	}
	return false
}

// landmarks name the first moments of which something holds.
type landmarks map[string]func(moment) bool

// busy are those that a real table and interruptions meet too.
var busy = landmarks{
	"a selection half made": func(m moment) bool { return m.has("ledger/", `"wanted":"v2"`) },
	"a plan waits, a stack is queued, and a plan and an apply are under way": func(m moment) bool {
		return m.has("run/", `"awaiting_approval"`) && m.has("run/", `"planning"`) && m.has("queue/") && m.has("ledger/", `"dirty":true`)
	},
	"an unlock under way in a freeze": func(m moment) bool { return m.has("run/", `"kind":"unlock"`, `"applying"`) },
}

// brief are those between two writes of one handler.
var brief = landmarks{
	"an apply claimed and not begun":       func(m moment) bool { return m.has("job/", `"kind":"apply"`, `"proof"`) },
	"an approval not yet audited":          func(m moment) bool { return m.has("run/", `"approve":true`) },
	"a rejection not yet announced":        func(m moment) bool { return m.has("run/", `"rejected"`) },
	"a run that has ended and is open":     func(m moment) bool { return m.has("runs", `"succeeded"`) },
	"a selection at a commit that is done": func(m moment) bool { return m.has("runs", `"stacks":["web"]`, `"selection"`) },
	"the end":                              func(m moment) bool { return m.has("runs", `"status":"rejected"`) && !m.has("open") },
}

func (l landmarks) each(t *testing.T, test func(*testing.T, moment)) {
	for name, holds := range l {
		t.Run(name, func(t *testing.T) {
			for writes := range must(readJournal())(t) {
				if m := after(t, writes+1); holds(m) {
					test(t, m)
					return
				}
			}
			t.Fatal("the journal has no such moment")
		})
	}
}

var every = flag.Int("every", 20, "upgrade after every `nth` write of format 1")

func TestAnUpgradeAfterAnyWrite(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, m moment) {
		w, db := m.resume(t, m.inMemory())
		m.finish(t, w, db)
	}
	brief.each(t, test)
	for writes := *every; writes <= len(must(readJournal())(t)); writes += *every {
		t.Run(fmt.Sprint(writes), func(t *testing.T) { test(t, after(t, writes)) })
	}
}

func TestAnUpgradeOnSQLite(t *testing.T) {
	t.Parallel()
	busy.each(t, func(t *testing.T, m moment) {
		path := filepath.Join(t.TempDir(), "records.db")
		file := must(sqlite.OpenDB(path))(t)
		must(file.Exec(`CREATE TABLE records (pk TEXT NOT NULL, sk TEXT NOT NULL, version INTEGER NOT NULL, value BLOB,
			PRIMARY KEY (pk, sk)); PRAGMA user_version = 1`))(t)
		for key, record := range m.records {
			must(file.Exec(`INSERT INTO records VALUES (?, ?, ?, ?)`, key.Partition, key.Sort, record.Version, record.Value))(t)
		}
		table := must(sqlite.Open(path, func() {}))(t)
		defer table.Close()
		must(0, file.Close())(t)
		m.upgradeInACrowd(t, table)
	})
}

// upgradeInACrowd has several processes find format 1 at once.
func (m moment) upgradeInACrowd(t *testing.T, table store.Records) {
	w, db := m.resume(t, table)
	w.check(store.Each(make([]int, 3), func(int) error {
		_, err := records.Open(table, w.objects, nil).OpenRuns(t.Context())
		return err
	}))
	m.finish(t, w, db)
}

// meddled calls before ahead of the nth commit, and fails that if it returns an error.
type meddled struct {
	store.Records
	left   atomic.Int64
	before func() error
}

func (m *meddled) Commit(ctx context.Context, ops ...store.Op) error {
	if m.left.Add(-1) == 0 {
		if err := m.before(); err != nil {
			return err
		}
	}
	return m.Records.Commit(ctx, ops...)
}

// eachInterruption has before called at each commit of an upgrade in turn. The upgrade's error goes to then.
func eachInterruption(t *testing.T, before func(*world) error, then func(*testing.T, error)) {
	busy.each(t, func(t *testing.T, m moment) {
		for n := int64(1); !t.Failed(); n++ {
			table := m.inMemory()
			w, db := m.resume(t, table)
			first := &meddled{Records: table, before: func() error { return before(w) }}
			first.left.Store(n)
			_, err := records.Open(first, w.objects, nil).OpenRuns(t.Context())
			if first.left.Load() > 0 {
				return
			}
			then(t, err)
			m.finish(t, w, db)
		}
	})
}

func TestAnInterruptedUpgradeIsRepeated(t *testing.T) {
	t.Parallel()
	timeout := errors.New("the function has timed out")
	eachInterruption(t, func(*world) error { return timeout }, func(t *testing.T, err error) {
		if !errors.Is(err, timeout) {
			t.Errorf("the upgrade gave %v", err)
		}
	})
}

func TestASlowUpgradeUndoesNothing(t *testing.T) {
	t.Parallel()
	// Meanwhile another process upgrades, and the runs go on.
	eachInterruption(t, func(w *world) error { w.settle(); return nil }, func(t *testing.T, err error) {
		if err != nil {
			t.Error(err)
		}
	})
}

// memory is a store.Records, and is quick enough to meet every moment.
type memory struct {
	mu      sync.Mutex
	records map[store.Key]store.Record
}

func (m moment) inMemory() *memory { return &memory{records: maps.Clone(m.records)} }

func (m *memory) Get(_ context.Context, key store.Key) (store.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if record, ok := m.records[key]; ok {
		return record, nil
	}
	return store.Record{}, store.ErrNotFound
}

func (m *memory) Query(_ context.Context, q store.Query) (found []store.Record, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	order := 1
	if q.Descending {
		order = -1
	}
	for key, record := range m.records {
		if key.Partition == q.Partition && (q.After == "" || cmp.Compare(key.Sort, q.After) == order) {
			found = append(found, record)
		}
	}
	slices.SortFunc(found, func(a, b store.Record) int { return order * cmp.Compare(a.Key.Sort, b.Key.Sort) })
	return found[:min(len(found), cmp.Or(q.Limit, len(found)))], nil
}

func (m *memory) Commit(_ context.Context, ops ...store.Op) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := store.CheckOps(ops); err != nil {
		return err
	}
	if slices.ContainsFunc(ops, func(op store.Op) bool {
		return op.Version != store.AnyVersion && op.Version != m.records[op.Key].Version
	}) {
		return store.ErrConflict
	}
	for _, op := range ops {
		switch op.Verb {
		case store.Put:
			m.records[op.Key] = store.Record{Key: op.Key, Version: op.Version + 1, Value: op.Value}
		case store.Delete:
			delete(m.records, op.Key)
		}
	}
	return nil
}
