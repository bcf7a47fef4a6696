package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// interrupts turns the signals that would kill the process into requests.
type interrupts struct {
	arrived chan os.Signal
	pipe    chan os.Signal
	// first is when the first one was taken from arrived.
	first time.Time
	// abandoned is true once the user has refused to wait for the jobs.
	abandoned bool
}

func catchInterrupts() *interrupts {
	in := &interrupts{arrived: make(chan os.Signal, 2), pipe: make(chan os.Signal, 1)}
	signal.Notify(in.arrived, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(in.arrived, syscall.SIGHUP)
	}
	// A reader that has gone must not end an apply. Ignoring the signal would
	// pass on to the engines, so it is caught instead.
	signal.Notify(in.pipe, syscall.SIGPIPE)
	return in
}

// stop leaves SIGPIPE caught, since the last lines are still to be written.
func (in *interrupts) stop() { signal.Stop(in.arrived) }

// echo is how soon a signal counts as a copy of the first. A wrapper such as
// timeout, or a closing terminal, sends one to the process and one to its group.
const echo = 100 * time.Millisecond

// leaving counts a signal, and reports whether it is the second.
func (s *session) leaving() bool {
	in := s.signals
	if in.first.IsZero() {
		in.first = time.Now()
	}
	if time.Since(in.first) < echo {
		return false
	}
	in.abandoned = true
	s.errs.Linef("\nLeaving without waiting for the engine. To settle what is left: %s", safe(s.suggest("resume")))
	return true
}

func (in *interrupts) seen() bool { return !in.first.IsZero() }

// bind returns a context that the next signal cancels.
func (in *interrupts) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case taken := <-in.arrived:
			cancel()
			// The caller may have finished already, so the signal is put back.
			select {
			case in.arrived <- taken:
			default:
			}
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(); <-done }
}
