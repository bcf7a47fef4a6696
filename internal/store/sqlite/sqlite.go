// Package sqlite keeps records in a file that many processes can share, and
// wakes those processes when it changes.
package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/stepform/stepform/internal/store"
)

const schema = `CREATE TABLE IF NOT EXISTS records (
	pk TEXT NOT NULL, sk TEXT NOT NULL, version INTEGER NOT NULL, value BLOB,
	PRIMARY KEY (pk, sk));`

// Records implements store.Records.
type Records struct {
	db      *DB
	changed func()
	// writing queues this process's writers, which SQLite would put to sleep.
	writing sync.Mutex
}

// Open opens or creates the database. It calls changed after every write.
func Open(path string, changed func()) (*Records, error) {
	db, err := OpenDB(path)
	if err != nil {
		return nil, err
	}
	version, err := db.Upgrade(store.Format, func(int) string { return schema })
	if err := cmp.Or(err, store.CheckFormat(version)); err != nil {
		db.Close()
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return &Records{db: db, changed: changed}, nil
}

// Outdated reports whether the database is known to have an earlier format, which Open would raise.
func Outdated(path string) bool {
	db, err := OpenDB(path)
	if err != nil {
		return false
	}
	defer db.Close()
	var version int
	return db.QueryRow(`PRAGMA user_version`).Scan(&version) == nil && version < store.Format
}

func (r *Records) Close() error { return r.db.Close() }

func (r *Records) Get(ctx context.Context, key store.Key) (store.Record, error) {
	record := store.Record{Key: key}
	statement, err := r.db.Statement(ctx, `SELECT version, value FROM records WHERE pk = ? AND sk = ?`)
	if err == nil {
		err = statement.QueryRowContext(ctx, key.Partition, key.Sort).Scan(&record.Version, &record.Value)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return store.Record{}, store.ErrNotFound
	}
	return record, err
}

func (r *Records) Commit(ctx context.Context, ops ...store.Op) error {
	if err := store.CheckOps(ops); err != nil {
		return err
	}
	if err := r.commit(ctx, ops); err != nil {
		return err
	}
	r.changed()
	return nil
}

func (r *Records) commit(ctx context.Context, ops []store.Op) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	tx, err := r.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, op := range ops {
		if err := r.apply(ctx, tx, op); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func (r *Records) apply(ctx context.Context, tx *sql.Tx, op store.Op) error {
	read, err := r.db.Statement(ctx, `SELECT coalesce(max(version), 0) FROM records WHERE pk = ? AND sk = ?`)
	if err != nil {
		return err
	}
	var version int64
	if err := tx.StmtContext(ctx, read).QueryRowContext(ctx, op.Key.Partition, op.Key.Sort).Scan(&version); err != nil {
		return err
	} else if version != op.Version && op.Version != store.AnyVersion {
		return store.ErrConflict
	}
	query, args := `DELETE FROM records WHERE pk = ? AND sk = ?`, []any{op.Key.Partition, op.Key.Sort}
	switch op.Verb {
	case store.Check:
		return nil
	case store.Put:
		query, args = `REPLACE INTO records VALUES (?, ?, ?, ?)`, append(args, version+1, op.Value)
	}
	write, err := r.db.Statement(ctx, query)
	if err == nil {
		_, err = tx.StmtContext(ctx, write).ExecContext(ctx, args...)
	}
	return err
}

func (r *Records) Query(ctx context.Context, q store.Query) ([]store.Record, error) {
	rest := `AND sk > ?2 ORDER BY sk`
	switch {
	case q.Descending && q.After == "":
		rest = `AND sk > ?2 ORDER BY sk DESC`
	case q.Descending:
		rest = `AND sk < ?2 ORDER BY sk DESC`
	}
	statement, err := r.db.Statement(ctx, `SELECT sk, version, value FROM records WHERE pk = ?1 `+rest+` LIMIT ?3`)
	if err != nil {
		return nil, err
	}
	rows, err := statement.QueryContext(ctx, q.Partition, q.After, cmp.Or(q.Limit, -1))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var records []store.Record
	for rows.Next() {
		record := store.Record{Key: store.Key{Partition: q.Partition}}
		if err := rows.Scan(&record.Key.Sort, &record.Version, &record.Value); err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, rows.Err()
}
