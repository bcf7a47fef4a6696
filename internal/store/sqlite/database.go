package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	driver "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const busyTimeout = time.Minute

// DB is a database that compiles each query once.
type DB struct {
	*sql.DB
	statements sync.Map
}

// Statement returns a compiled query, which callers share and do not close.
func (db *DB) Statement(ctx context.Context, query string) (*sql.Stmt, error) {
	if statement, ok := db.statements.Load(query); ok {
		return statement.(*sql.Stmt), nil
	}
	statement, err := db.PrepareContext(ctx, query)
	if err == nil {
		db.statements.Store(query, statement)
	}
	return statement, err
}

// Upgrade raises the schema's version, by the statements that changes gives for its
// present one. It returns the version that the database then has, which may be a later one.
func (db *DB) Upgrade(to int, changes func(from int) string) (version int, err error) {
	if err := db.QueryRow(`PRAGMA user_version`).Scan(&version); err != nil || version >= to {
		return version, err
	}
	tx, err := db.Begin()
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()
	// Another process may have had the write lock first.
	if err := tx.QueryRow(`PRAGMA user_version`).Scan(&version); err != nil || version >= to {
		return version, err
	}
	if _, err := tx.Exec(fmt.Sprintf(`%s PRAGMA user_version = %d`, changes(version), to)); err != nil {
		return 0, err
	}
	return to, tx.Commit()
}

// OpenDB opens a database that several processes share, creating it and its
// directory for the owner alone.
//
// A commit is on disk when it returns. A transaction takes the write lock as
// it begins, unless it is read-only, and waits up to a minute for it.
func OpenDB(path string) (*DB, error) {
	db, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("opening database %s: %w", path, err)
	}
	return &DB{DB: db}, nil
}

func open(path string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := create(path); err != nil {
		return nil, err
	}
	options := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {
			fmt.Sprintf("busy_timeout(%d)", busyTimeout.Milliseconds()),
			"synchronous(FULL)",
			"fullfsync(ON)", // On macOS a plain fsync stops at the drive's cache.
			"foreign_keys(ON)",
		},
	}
	name := url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}
	db, err := sql.Open("sqlite", name.String())
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(8)
	if err := useWAL(db); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

var creating sync.Mutex

// create fixes the file's mode, which SQLite copies to its journals. Closing
// any descriptor drops all of a process's POSIX locks on a file, so it never
// opens one that exists, and no other OpenDB proceeds until it has closed it.
func create(path string) error {
	creating.Lock()
	defer creating.Unlock()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

// useWAL retries by itself because SQLite ignores the busy timeout when two
// connections both try to convert a new file.
func useWAL(db *sql.DB) error {
	deadline := time.Now().Add(busyTimeout)
	for {
		var mode string
		err := db.QueryRow("PRAGMA journal_mode = WAL").Scan(&mode)
		if err == nil && mode != "wal" {
			return errors.New("its file system does not support write-ahead logging: use a local disk")
		}
		if failure, ok := errors.AsType[*driver.Error](err); !ok || failure.Code()&0xff != sqlite3.SQLITE_BUSY || time.Now().After(deadline) {
			return err
		}
		time.Sleep(time.Millisecond + rand.N(10*time.Millisecond))
	}
}
