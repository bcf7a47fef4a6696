// Package store declares the two ports that separate AWS from the embedded
// engine: records, with transactions, and objects.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"
)

// Errors that callers branch on.
var (
	ErrNotFound = errors.New("not found")
	// ErrConflict means that a commit wrote nothing, because a record was not at
	// the expected version or another commit was touching it.
	ErrConflict = errors.New("the record has changed")
)

// Format is the version of what the records hold. A store writes it with them,
// and refuses to read a later one, which it could only damage.
const Format = 2

// CheckFormat returns an error for a later format.
func CheckFormat(format int) error {
	if format > Format {
		return fmt.Errorf("it has format %d, from a newer Stepform; this one reads up to %d", format, Format)
	}
	return nil
}

// MaxRecord bounds a record's value in bytes, under DynamoDB's 400 KB item.
const MaxRecord = 350 << 10

// Key locates a record. Neither part is empty.
type Key struct {
	Partition string
	Sort      string
}

type Record struct {
	Key Key
	// Version is 1 when the record is created and grows by one with each write.
	Version int64
	Value   []byte
}

// Query reads a partition in the byte order of its sort keys.
type Query struct {
	Partition string
	// After is the sort key at which the previous page ended.
	After      string
	Descending bool
	// Limit is the most records to return. Zero means all.
	Limit int
}

type Verb int

const (
	Check Verb = iota
	Put
	Delete
)

// AnyVersion is for a Delete that has no condition.
const AnyVersion = -1

// Op is one part of a commit.
type Op struct {
	Verb Verb
	Key  Key
	// Version is the one that the record must be at. Zero means absent.
	Version int64
	Value   []byte
}

// MaxOps is the most that DynamoDB takes in one transaction.
const MaxOps = 100

// CheckOps says why no store takes a commit.
func CheckOps(ops []Op) error {
	if len(ops) > MaxOps {
		return fmt.Errorf("a commit has %d parts, over the limit of %d", len(ops), MaxOps)
	}
	for i, op := range ops {
		if len(op.Value) > MaxRecord {
			return fmt.Errorf("the record %v has %d bytes, over the limit of %d", op.Key, len(op.Value), MaxRecord)
		}
		if slices.ContainsFunc(ops[:i], func(other Op) bool { return other.Key == op.Key }) {
			return fmt.Errorf("a commit names the record %v twice", op.Key)
		}
	}
	return nil
}

// Reader is the part of Records that a transaction has too.
type Reader interface {
	// Get returns ErrNotFound for a missing record.
	Get(ctx context.Context, key Key) (Record, error)
	Query(ctx context.Context, q Query) ([]Record, error)
}

// Records is a strongly consistent table.
type Records interface {
	Reader
	// Commit carries out all of the ops, or none. After an error other than
	// ErrConflict it may have been either.
	Commit(ctx context.Context, ops ...Op) error
}

// Objects holds files by slash-separated key.
type Objects interface {
	// Open returns ErrNotFound for a missing object.
	Open(ctx context.Context, key string) (io.ReadCloser, error)
	// Put replaces the object whole, or not at all.
	Put(ctx context.Context, key string, body []byte) error
	// Link returns a URL that allows method, GET or PUT, on that object alone
	// until ttl has passed, with no further header.
	Link(ctx context.Context, method, key string, ttl time.Duration) (string, error)
	// Prune deletes the objects below a prefix, which ends in a slash, that were
	// written before the given time. With the zero time it deletes them all.
	Prune(ctx context.Context, prefix string, before time.Time) error
}

// NoRoom is what a caller is told when IsFull. Its HTTP status is 507.
const NoRoom = "the disk is full, or refuses writes, under Stepform's data directory: make room there"

// sqliteFull has SQLITE_FULL, and the codes that a quota gives: SQLITE_IOERR_WRITE and SQLITE_IOERR_SHMSIZE.
var sqliteFull = []int{13, 778, 4874}

// IsFull reports whether a write to a file or a database failed for want of room.
func IsFull(err error) bool {
	var database interface{ Code() int }
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG) ||
		errors.As(err, &database) && slices.Contains(sqliteFull, database.Code())
}
