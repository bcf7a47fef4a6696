package bounded

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestASilentServerIsGivenUp(t *testing.T) {
	for name, begin := range map[string]func(http.ResponseWriter){
		"before its answer": func(http.ResponseWriter) {},
		"within its answer": func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() },
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			begin(w)
			<-r.Context().Done()
		}))
		client := http.Client{Transport: Deadlines{Stall: 100 * time.Millisecond, Total: time.Hour}.Transport(nil)}
		response, err := client.Get(server.URL)
		if err == nil {
			_, err = io.ReadAll(response.Body)
			response.Body.Close()
		}
		if _, overdue := errors.AsType[Overdue](err); !overdue || !strings.Contains(err.Error(), "nothing moved for 100ms") {
			t.Errorf("%s: %v", name, err)
		}
		server.Close()
	}
}

// trickle gives a byte every 50 seconds.
type trickle struct{ ctx context.Context }

func (s trickle) Read([]byte) (int, error) {
	time.Sleep(50 * time.Second)
	return 1, s.ctx.Err()
}

// slowHost reads a request, and answers with as many bytes, slowly.
type slowHost struct{}

func (slowHost) RoundTrip(r *http.Request) (*http.Response, error) {
	n, err := io.Copy(io.Discard, r.Body)
	return &http.Response{Body: io.NopCloser(io.LimitReader(trickle{r.Context()}, n))}, err
}

func TestASlowTransferHasUntilTheOverallLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for size, want := range map[int64]error{60: nil, 100: Overdue("the transfer did not end within the limit of 2h0m0s")} {
			request := httptest.NewRequest(http.MethodPut, "/", io.LimitReader(trickle{t.Context()}, size))
			response, err := Transfer.Transport(slowHost{}).RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := io.ReadAll(response.Body); !errors.Is(err, want) {
				t.Errorf("%d bytes each way: %v", size, err)
			}
			response.Body.Close()
		}
	})
}

func TestParallelLoops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var active atomic.Int32
		doubled := Map(2, []int{3, 1, 2, 1}, func(n int) int {
			defer active.Add(-1)
			if active.Add(1) > 2 {
				t.Error("too many calls at once")
			}
			time.Sleep(time.Duration(n))
			return 2 * n
		})
		if !slices.Equal(doubled, []int{6, 2, 4, 2}) {
			t.Errorf("got %v", doubled)
		}
		err := Each(t.Context(), 2, []error{nil, io.EOF}, func(ctx context.Context, _ int, err error) error {
			if err == nil {
				<-ctx.Done()
				return ctx.Err()
			}
			return err
		})
		if !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}
