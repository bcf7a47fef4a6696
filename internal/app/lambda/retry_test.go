package lambda

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/store"
)

// With the SDK's own retryer, the third refusal of a call would end it, and the hundredth retry all of them.
func TestOutlastsThrottling(t *testing.T) {
	const reads, refusals = 60, 3
	var tries sync.Map
	d := start(t, func(w http.ResponseWriter, r *http.Request) {
		count, _ := tries.LoadOrStore(r.Header.Get("Amz-Sdk-Invocation-Id"), new(atomic.Int32))
		if count.(*atomic.Int32).Add(1) <= refusals {
			http.Error(w, `{"__type": "ProvisionedThroughputExceededException"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, "{}")
	})
	var all sync.WaitGroup
	for range reads {
		all.Go(func() {
			if _, err := d.db.Records.Get(t.Context(), store.Key{Partition: "run", Sort: "1"}); !errors.Is(err, store.ErrNotFound) {
				t.Error(err)
			}
		})
	}
	all.Wait()
}
