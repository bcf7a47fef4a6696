package pipelinetest

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/store"
)

// Verb is a kind of operation.
type Verb string

// What the control plane does outside itself, and Step for a whole handler.
const (
	Get       Verb = "get"
	Query     Verb = "query"
	Commit    Verb = "commit"
	GetObject Verb = "get object"
	PutObject Verb = "put object"
	Start     Verb = "start"
	Wake      Verb = "wake"
	Step      Verb = "step"
)

// Op is one operation. A record's Key is its partition, a space and its sort key.
type Op struct {
	Verb  Verb
	Key   string
	Value []byte
	// Parts are those of a commit, which has no Key or Value of its own.
	Parts []store.Op
}

// Changes reports whether the operation puts or deletes a record whose key starts with prefix.
func (o Op) Changes(prefix string) bool {
	return slices.ContainsFunc(o.Parts, func(part store.Op) bool { return part.Verb != store.Check && strings.HasPrefix(flat(part.Key), prefix) })
}

// Writes reports whether the operation changes anything.
func (o Op) Writes() bool { return o.Verb != Get && o.Verb != Query && o.Verb != GetObject }

// Interceptor stands in for an operation, which do carries out. It can fail
// before or after it, wait, or do something else first. Calls come concurrently.
type Interceptor func(op Op, do func() error) error

// Intercept puts an interceptor, or none, before every operation but those
// that the rig's own methods make.
func (r *Rig) Intercept(intercept Interceptor) { r.with(func() { r.intercept = intercept }) }

type unwatched struct{}

func (r *Rig) watch(ctx context.Context, op Op, do func() error) error {
	var intercept Interceptor
	r.with(func() { intercept = r.intercept })
	if op.Writes() {
		defer r.ring()
	}
	if intercept == nil || ctx.Value(unwatched{}) != nil {
		return do()
	}
	return intercept(op, do)
}

func flat(key store.Key) string { return key.Partition + " " + key.Sort }

type watchedRecords struct {
	rig *Rig
	store.Records
}

func (w watchedRecords) Get(ctx context.Context, key store.Key) (record store.Record, err error) {
	err = w.rig.watch(ctx, Op{Verb: Get, Key: flat(key)}, func() (err error) {
		record, err = w.Records.Get(ctx, key)
		return err
	})
	return record, err
}

func (w watchedRecords) Query(ctx context.Context, q store.Query) (records []store.Record, err error) {
	err = w.rig.watch(ctx, Op{Verb: Query, Key: q.Partition}, func() (err error) {
		records, err = w.Records.Query(ctx, q)
		w.rig.rows.Add(int64(len(records)))
		return err
	})
	return records, err
}

func (w watchedRecords) Commit(ctx context.Context, ops ...store.Op) error {
	return w.rig.watch(ctx, Op{Verb: Commit, Parts: ops}, func() error { return w.Records.Commit(ctx, ops...) })
}

// Rows counts the records that queries have returned.
func (r *Rig) Rows() int64 { return r.rows.Load() }

type watchedObjects struct {
	rig *Rig
	store.Objects
}

func (w watchedObjects) Open(ctx context.Context, key string) (body io.ReadCloser, err error) {
	err = w.rig.watch(ctx, Op{Verb: GetObject, Key: key}, func() (err error) {
		body, err = w.Objects.Open(ctx, key)
		return err
	})
	if err != nil && body != nil {
		body.Close()
	}
	return body, err
}

func (w watchedObjects) Put(ctx context.Context, key string, body []byte) error {
	return w.rig.watch(ctx, Op{Verb: PutObject, Key: key, Value: body}, func() error { return w.Objects.Put(ctx, key, body) })
}
