package console_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	ct "github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// withHistory returns a site with n ended runs and one that waits, and a way to count what a page reads.
func withHistory(t testing.TB, n int) (site *ct.Site, reads func(address string) int64) {
	site = ct.New(t, ct.Deployment)
	for i := range n {
		r := run.Run{Phase: run.Closed, Created: site.Now().Add(time.Duration(i-n-1) * time.Minute), Status: run.Succeeded}
		r.ID, r.Request = run.NewID(r.Created), run.Request{Repository: "infra", Kind: run.Deploy}
		if err := store.Ensure(t.Context(), site.DB.Records, store.Key{Partition: "runs", Sort: r.ID}, r); err != nil {
			t.Fatal(err)
		}
	}
	waiting(site, "github:pat")
	site.Quiet()
	var calls atomic.Int64
	site.Intercept(func(_ pipelinetest.Op, do func() error) error { calls.Add(1); return do() })
	return site, func(address string) int64 {
		before := calls.Load() + site.Rows()
		as(t, site, ct.Approver).get(address)
		return calls.Load() + site.Rows() - before
	}
}

func TestFirstPagesReadNoMoreAsRunsPileUp(t *testing.T) {
	t.Parallel()
	_, few := withHistory(t, 100)
	site, many := withHistory(t, 2100)
	for _, address := range []string{"/", "/runs", "/stacks"} {
		if a, b := few(address), many(address); a != b {
			t.Errorf("%s takes %d reads with 100 runs, and %d with 2,100", address, a, b)
		}
	}
	// A filter that keeps nothing gives up, and offers to go on.
	if n := many("/runs?kind=drift"); n > 1100 {
		t.Errorf("a filtered page takes %d reads", n)
	}
	as(t, site, ct.Approver).get("/runs?kind=drift").follow("Older")
}

func BenchmarkFirstPages(b *testing.B) {
	for _, n := range []int{100, 100_000} {
		_, reads := withHistory(b, n)
		for name, address := range map[string]string{"waiting": "/", "runs": "/runs"} {
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				for b.Loop() {
					b.ReportMetric(float64(reads(address)), "reads/page")
				}
			})
		}
	}
}
