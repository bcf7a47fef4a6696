package asl

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"time"

	"github.com/stepform/stepform/internal/store/sqlite"
)

// schemaVersion also changes when Load learns a feature, since every process
// on a directory must be able to run every definition in it.
const schemaVersion = 2

// Times are Unix milliseconds, and 0 means none. Threads and forks exist
// only while their execution runs.
const schema = `
CREATE TABLE engine (
	token_key TEXT NOT NULL,
	-- Counts the calls that lost their task, so that owners know when to look.
	voided INTEGER NOT NULL
);
CREATE TABLE definitions (hash TEXT PRIMARY KEY, text BLOB NOT NULL);
CREATE TABLE executions (
	id INTEGER PRIMARY KEY,
	name TEXT NOT NULL UNIQUE,
	definition TEXT NOT NULL REFERENCES definitions,
	status TEXT NOT NULL,
	started INTEGER NOT NULL,
	stopped INTEGER NOT NULL DEFAULT 0,
	error TEXT NOT NULL DEFAULT '',
	cause TEXT NOT NULL DEFAULT '',
	input BLOB NOT NULL,
	output BLOB
);
CREATE TABLE threads (
	id INTEGER PRIMARY KEY AUTOINCREMENT,
	execution INTEGER NOT NULL,
	parent INTEGER REFERENCES threads ON DELETE CASCADE,
	position INTEGER NOT NULL,
	path TEXT NOT NULL,
	state TEXT NOT NULL,
	phase TEXT NOT NULL,
	due INTEGER NOT NULL DEFAULT 0,
	resource TEXT NOT NULL DEFAULT '',
	attempt TEXT NOT NULL DEFAULT '',
	owner TEXT NOT NULL DEFAULT '',
	progress BLOB NOT NULL DEFAULT '{}',
	parameters BLOB,
	data BLOB NOT NULL
);
CREATE INDEX threads_parent ON threads (parent, position);
CREATE INDEX threads_execution ON threads (execution, phase, owner, due);
CREATE INDEX threads_due ON threads (due) WHERE due > 0;
CREATE INDEX threads_owner ON threads (owner, attempt) WHERE phase = 'running';
CREATE INDEX threads_unclaimed ON threads (resource) WHERE phase IN ('ready', 'orphaned');
CREATE TRIGGER threads_void AFTER DELETE ON threads WHEN old.phase = 'running'
BEGIN UPDATE engine SET voided = voided + 1; END;
CREATE TABLE forks (
	thread INTEGER PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
	total INTEGER NOT NULL,
	tolerated INTEGER NOT NULL,
	ended INTEGER NOT NULL DEFAULT 0,
	failed INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE events (
	id INTEGER PRIMARY KEY,
	execution INTEGER NOT NULL,
	time INTEGER NOT NULL,
	type TEXT NOT NULL,
	state TEXT NOT NULL,
	path TEXT NOT NULL,
	error TEXT NOT NULL,
	cause TEXT NOT NULL
);
CREATE INDEX events_execution ON events (execution);
`

// fromSchema1 drops what only the larger language of schema 1 needed.
const fromSchema1 = `
DROP TABLE scopes;
DROP INDEX executions_due;
ALTER TABLE executions DROP COLUMN due;
ALTER TABLE threads DROP COLUMN scope;
ALTER TABLE threads DROP COLUMN entered;
ALTER TABLE forks DROP COLUMN width;
`

// prepareDatabase creates or upgrades the schema if need be, and returns the key that signs tokens.
func prepareDatabase(db *sqlite.DB) (key string, err error) {
	version, err := db.Upgrade(schemaVersion, func(from int) string {
		if from == 0 {
			return fmt.Sprintf("%s INSERT INTO engine VALUES ('%s', 0);", schema, rand.Text())
		}
		return fromSchema1
	})
	if err := cmp.Or(err, checkVersion(version)); err != nil {
		return "", err
	}
	err = db.QueryRow("SELECT token_key FROM engine").Scan(&key)
	return key, err
}

func checkVersion(version int) error {
	if version > schemaVersion {
		return fmt.Errorf("the database is from a newer release (schema %d, and this one reads %d): upgrade this program", version, schemaVersion)
	}
	return nil
}

// A txn is one transaction. After its first error, of storage or a refusal, every
// statement does nothing and the whole is rolled back, so the interpreter has
// only the state machine's own errors to handle.
type txn struct {
	engine *Engine
	sql    *sql.Tx
	now    int64
	err    error
	wrote  bool

	// starting lists the threads that were added, and are yet to be driven.
	starting []int64
	// statements and executions save looking the same thing up again.
	statements map[string]*sql.Stmt
	executions map[int64]*execution
}

func (e *Engine) read(ctx context.Context, body func(*txn)) error {
	return e.transact(ctx, &sql.TxOptions{ReadOnly: true}, body)
}

// write runs body and every state that it makes runnable, commits, and wakes the other processes.
func (e *Engine) write(ctx context.Context, body func(*txn)) error {
	// Writers of one process queue here, because SQLite would make them sleep.
	select {
	case e.writing <- struct{}{}:
		defer func() { <-e.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return e.transact(ctx, nil, func(t *txn) {
		// Another process may have upgraded the database since it was opened.
		var version int
		t.one(into(&version), "SELECT user_version FROM pragma_user_version")
		t.ok(checkVersion(version))
		body(t)
		t.startThreads()
	})
}

func (e *Engine) transact(ctx context.Context, options *sql.TxOptions, body func(*txn)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Once begun it is not interrupted, so an error always means no change.
	tx, err := e.db.BeginTx(context.WithoutCancel(ctx), options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	t := &txn{
		engine:     e,
		sql:        tx,
		now:        time.Now().UnixMilli(),
		statements: map[string]*sql.Stmt{},
		executions: map[int64]*execution{},
	}
	if body(t); t.err == nil && t.ok(tx.Commit()) && t.wrote {
		sqlite.Wake(e.wakeupDir)
		e.Wake()
	}
	return t.err
}

// ok keeps err if it is the first, and reports whether all is well.
func (t *txn) ok(err error) bool {
	t.err = cmp.Or(t.err, err)
	return t.err == nil
}

func (t *txn) statement(query string) *sql.Stmt {
	if t.statements[query] == nil && t.err == nil {
		if shared, err := t.engine.db.Statement(context.Background(), query); t.ok(err) {
			t.statements[query] = t.sql.Stmt(shared)
		}
	}
	return t.statements[query]
}

// exec runs a statement, and returns the id of the row that it inserted.
func (t *txn) exec(query string, args ...any) (id int64) {
	t.wrote = true
	if statement := t.statement(query); t.err == nil {
		if result, err := statement.Exec(args...); t.ok(err) {
			id, err = result.LastInsertId()
			t.ok(err)
		}
	}
	return id
}

// each scans every row into columns and calls visit, which must not use the database.
func (t *txn) each(columns []any, visit func(), query string, args ...any) {
	statement := t.statement(query)
	if t.err != nil {
		return
	}
	rows, err := statement.Query(args...)
	if !t.ok(err) {
		return
	}
	defer rows.Close()
	for rows.Next() && t.ok(rows.Scan(columns...)) {
		visit()
	}
	t.ok(rows.Err())
}

// one scans a row into columns, and reports whether there was one.
func (t *txn) one(columns []any, query string, args ...any) (found bool) {
	t.each(columns, func() { found = true }, query, args...)
	return found && t.err == nil
}

func into(columns ...any) []any { return columns }

// list returns the only column of every row.
func list[T any](t *txn, query string, args ...any) (all []T) {
	var v T
	t.each(into(&v), func() { all = append(all, v) }, query, args...)
	return all
}

// after returns the time that is some seconds away, or none for 0 seconds.
func (t *txn) after(seconds float64) int64 {
	if seconds == 0 {
		return 0
	}
	return t.now + int64(seconds*1000)
}

func (t *txn) passed(due int64) bool { return due != 0 && due <= t.now }
