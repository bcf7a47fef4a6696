// Package bounded puts limits on the size of input, on the time of a transfer
// and on the number of calls at once. Input over its limit is refused, never cut short.
package bounded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"
)

// MaxAnswer bounds an answer of an outside service.
const MaxAnswer = 64 << 20

// TooLarge is the error for input over a limit, in bytes.
type TooLarge int64

func (e TooLarge) Error() string {
	if e < 1<<20 {
		return fmt.Sprintf("it is larger than the limit of %d bytes", int64(e))
	}
	return fmt.Sprintf("it is larger than the limit of %d MiB", int64(e)>>20)
}

type reader struct {
	io.LimitedReader
	limit int64
}

// Reader returns a reader that fails with TooLarge once r has given more than limit.
func Reader(r io.Reader, limit int64) io.Reader {
	return &reader{io.LimitedReader{R: r, N: limit + 1}, limit}
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.LimitedReader.Read(p)
	if r.N == 0 {
		return max(n-1, 0), TooLarge(r.limit)
	}
	return n, err
}

// ReadAll reads r to its end. It does not read a file that is too large at all.
func ReadAll(r io.Reader, limit int64) ([]byte, error) {
	if file, ok := r.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > limit {
			return nil, TooLarge(limit)
		}
	}
	return io.ReadAll(Reader(r, limit))
}

// ReadFile is os.ReadFile with a limit.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := ReadAll(file, limit)
	if errors.Is(err, TooLarge(limit)) {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return data, err
}

// Buffer collects what is written to it, up to Limit.
type Buffer struct {
	Limit int64
	// Err is set once a write was refused.
	Err  error
	text strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	if int64(b.text.Len()+len(p)) > b.Limit {
		b.Err = TooLarge(b.Limit)
		return 0, b.Err
	}
	return b.text.Write(p)
}

func (b *Buffer) String() string { return b.text.String() }

type readCloser struct {
	io.Reader
	io.Closer
}

// Transport holds answers to a size, counted after decompression.
type Transport struct {
	// Base is http.DefaultTransport when nil.
	Base http.RoundTripper
	// Limit is MaxAnswer when zero.
	Limit int64
}

func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := cmp.Or(t.Base, http.DefaultTransport).RoundTrip(r)
	if err == nil {
		response.Body = readCloser{Reader(response.Body, cmp.Or(t.Limit, MaxAnswer)), response.Body}
	}
	return response, err
}

// Each calls do with every item and its index, at most limit at once, and returns
// the first error. That error cancels the context of the other calls.
func Each[T any](ctx context.Context, limit int, items []T, do func(ctx context.Context, i int, item T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() error { return do(ctx, i, item) })
	}
	return group.Wait()
}

// Map returns what do gives for each item, in the items' order, with at most limit calls at once.
func Map[T, R any](limit int, items []T, do func(T) R) []R {
	results := make([]R, len(items))
	_ = Each(context.Background(), limit, items, func(_ context.Context, i int, item T) error {
		results[i] = do(item)
		return nil
	})
	return results
}
