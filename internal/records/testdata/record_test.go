// This made format-1.json.gz, and compiles only with the release that wrote format 1.
// After a change to the script, copy it and ../upgrade_world_test.go to
// internal/records in a checkout of 763d5b9, run go test there, and copy the journal back.
package records_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/sqlite"
)

// recorded makes one write at a time, so that the journal has their true order.
type recorded struct {
	store.Records
	mu    *sync.Mutex
	wrote func(write)
}

func (r recorded) Put(ctx context.Context, key store.Key, version int64, value []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.Records.Put(ctx, key, version, value)
	if err == nil {
		r.wrote(write{Key: key, Version: version + 1, Value: value})
	}
	return err
}

func (r recorded) Delete(ctx context.Context, key store.Key) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wrote(write{Key: key})
	return r.Records.Delete(ctx, key)
}

func TestRecord(t *testing.T) {
	w := &world{scene: newScene(), t: t, objects: &objects{}}
	var journal []write
	w.wrote = func(line write) {
		w.mu.Lock()
		defer w.mu.Unlock()
		line.Scene = encode(w.scene)
		journal = append(journal, line)
	}
	w.objects.wrote = w.wrote
	// An invocation that has made its last write goes on to answer, whatever is deployed meanwhile.
	w.answered = func() { journal[len(journal)-1].Scene = encode(w.scene) }

	table, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	w.check(err)
	p := &pipeline.Pipeline{Records: recorded{table, new(sync.Mutex), w.wrote}, Objects: w.objects, Machine: w, Clock: w.Now}
	p.Chores = &chore.Queue{Records: p.Records, Clock: w.Now}
	p.Config, err = deployment.Parse("deployment.yaml", []byte(config))
	w.check(err)
	w.release = release{
		handle: p.Handle, sweep: p.Sweep, gone: pipeline.ErrTokenGone, unknown: pipeline.ErrNoExecution,
		api: &api.Server{Pipeline: p, Authenticate: func(r *http.Request) (pipeline.Actor, error) {
			actor, _ := pipeline.ActorFor(p.Config, r.Header.Get("Person"))
			return actor, nil
		}},
		broker: &broker.Broker{Pipeline: p, SharesProviders: true, Caller: func(r *http.Request) (broker.Caller, error) {
			return broker.Caller{Kind: job.Kind(r.Header.Get("Runner")), Session: "session"}, nil
		}},
		notify: func(do func(string)) error {
			_, err := p.Chores.Work(t.Context(), map[string]chore.Handler{
				pipeline.ChoreNotify: func(_ context.Context, key string, _ []json.RawMessage) error { do(key); return nil },
			})
			return err
		},
	}
	w.play()
	for _, id := range w.Runs {
		t.Log(w.statuses(id))
	}
	t.Log(len(journal), "writes")

	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	w.check(json.NewEncoder(zipper).Encode(journal))
	w.check(zipper.Close())
	w.check(os.WriteFile("format-1.json.gz", packed.Bytes(), 0o644))
}

func newScene() scene {
	return scene{Time: time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC), Cloud: map[string]string{}, Notified: map[string]string{}}
}
