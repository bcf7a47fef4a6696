package bounded

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Deadlines bound the time of one exchange with another host.
type Deadlines struct {
	// Stall is the longest that nothing may move, and Total the longest that all may take.
	Stall, Total time.Duration
}

// Transfer suits an upload or a download of any size.
var Transfer = Deadlines{Stall: time.Minute, Total: 2 * time.Hour}

// Overdue is the error of an exchange that passed one of its Deadlines.
type Overdue string

func (e Overdue) Error() string { return string(e) }

// Watchdog cancels an exchange that passes its Deadlines.
type Watchdog struct {
	ctx          context.Context
	cancel       context.CancelCauseFunc
	patience     time.Duration
	stall, total *time.Timer
}

// Watch returns the context for an exchange. The caller must Stop the watchdog.
func (d Deadlines) Watch(ctx context.Context) (context.Context, *Watchdog) {
	ctx, cancel := context.WithCancelCause(ctx)
	after := func(limit time.Duration, format string) *time.Timer {
		return time.AfterFunc(limit, func() { cancel(Overdue(fmt.Sprintf(format, limit))) })
	}
	return ctx, &Watchdog{
		ctx: ctx, cancel: cancel, patience: d.Stall,
		stall: after(d.Stall, "the transfer stalled: nothing moved for %s"),
		total: after(d.Total, "the transfer did not end within the limit of %s"),
	}
}

// Write discards p, and takes it as a sign of progress.
func (w *Watchdog) Write(p []byte) (int, error) {
	if w.ctx.Err() == nil {
		w.stall.Reset(w.patience)
	}
	return len(p), nil
}

// Stop ends the exchange and its context.
func (w *Watchdog) Stop() {
	w.cancel(nil)
	w.stall.Stop()
	w.total.Stop()
}

// Explain replaces the error of an exchange that the watchdog canceled with the reason.
func (w *Watchdog) Explain(err error) error {
	if overdue, ok := context.Cause(w.ctx).(Overdue); ok && err != nil && err != io.EOF { //nolint:errorlint // Neither is ever wrapped.
		return overdue
	}
	return err
}

// Transport holds each request to the deadlines, until its answer is closed.
// A nil base is http.DefaultTransport.
func (d Deadlines) Transport(base http.RoundTripper) http.RoundTripper {
	return watchedTransport{d, base}
}

type watchedTransport struct {
	Deadlines
	base http.RoundTripper
}

func (t watchedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, watchdog := t.Watch(request.Context())
	request = request.WithContext(ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = readCloser{io.TeeReader(request.Body, watchdog), request.Body}
	}
	response, err := cmp.Or(t.base, http.DefaultTransport).RoundTrip(request)
	if err != nil {
		defer watchdog.Stop()
		return nil, watchdog.Explain(err)
	}
	response.Body = watchedBody{response.Body, watchdog}
	return response, nil
}

type watchedBody struct {
	body     io.ReadCloser
	watchdog *Watchdog
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := io.TeeReader(b.body, b.watchdog).Read(p)
	return n, b.watchdog.Explain(err)
}

func (b watchedBody) Close() error {
	defer b.watchdog.Stop()
	return b.body.Close()
}
