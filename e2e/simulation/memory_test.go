package simulation

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/testkit/storetest"
)

// table is a store.Records in memory.
type table struct {
	mu         sync.Mutex
	partitions map[string]map[string]store.Record
}

func newTable() *table { return &table{partitions: map[string]map[string]store.Record{}} }

func (t *table) Get(_ context.Context, key store.Key) (store.Record, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	record, ok := t.partitions[key.Partition][key.Sort]
	if !ok {
		return record, store.ErrNotFound
	}
	return record, nil
}

func (t *table) Commit(_ context.Context, ops ...store.Op) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := store.CheckOps(ops); err != nil {
		return err
	}
	for _, op := range ops {
		if op.Version != store.AnyVersion && op.Version != t.partitions[op.Key.Partition][op.Key.Sort].Version {
			return store.ErrConflict
		}
	}
	for _, op := range ops {
		switch op.Verb {
		case store.Put:
			if t.partitions[op.Key.Partition] == nil {
				t.partitions[op.Key.Partition] = map[string]store.Record{}
			}
			t.partitions[op.Key.Partition][op.Key.Sort] = store.Record{Key: op.Key, Version: op.Version + 1, Value: op.Value}
		case store.Delete:
			delete(t.partitions[op.Key.Partition], op.Key.Sort)
		}
	}
	return nil
}

func (t *table) Query(_ context.Context, q store.Query) (records []store.Record, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	keys := slices.Sorted(maps.Keys(t.partitions[q.Partition]))
	if q.Descending {
		slices.Reverse(keys)
	}
	for _, key := range keys {
		past := q.After == "" || key != q.After && key < q.After == q.Descending
		if past && (q.Limit == 0 || len(records) < q.Limit) {
			records = append(records, t.partitions[q.Partition][key])
		}
	}
	return records, nil
}

// under returns the records of every partition that starts with prefix.
func (t *table) under(prefix string) (records []store.Record) {
	var names []string
	for name := range t.partitions {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		some, _ := t.Query(context.Background(), store.Query{Partition: name})
		records = append(records, some...)
	}
	return records
}

// bucket is a store.Objects in memory. A link is its address and the escaped key.
type bucket struct {
	mu      sync.Mutex
	address string
	objects map[string]object
}

type object struct {
	body    []byte
	written time.Time
}

func newBucket() *bucket { return &bucket{objects: map[string]object{}} }

func (b *bucket) Open(_ context.Context, key string) (io.ReadCloser, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	o, ok := b.objects[key]
	if !ok {
		return nil, store.ErrNotFound
	}
	return io.NopCloser(bytes.NewReader(o.body)), nil
}

func (b *bucket) Put(_ context.Context, key string, body []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.objects[key] = object{body, time.Now()}
	return nil
}

func (b *bucket) Link(_ context.Context, _, key string, _ time.Duration) (string, error) {
	return b.address + "/" + url.PathEscape(key), nil
}

func (b *bucket) key(link string) string {
	key, _ := url.PathUnescape(strings.TrimPrefix(link, b.address+"/"))
	return key
}

func (b *bucket) Prune(_ context.Context, prefix string, before time.Time) error {
	if len(prefix) < 2 || !strings.HasSuffix(prefix, "/") {
		return fmt.Errorf("%q is no prefix", prefix)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.objects, func(key string, o object) bool {
		return strings.HasPrefix(key, prefix) && (before.IsZero() || o.written.Before(before))
	})
	return nil
}

func TestTheStoresInMemoryKeepTheContract(t *testing.T) {
	storetest.Records(t, newTable())
	b := newBucket()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if key := r.URL.Path[1:]; r.Method == http.MethodPut {
			body, _ := io.ReadAll(r.Body)
			_ = b.Put(r.Context(), key, body)
		} else if body, err := store.Read(r.Context(), b, key); err != nil {
			w.WriteHeader(http.StatusNotFound)
		} else {
			_, _ = w.Write(body)
		}
	}))
	defer server.Close()
	b.address = server.URL
	storetest.Objects(t, b)
}
