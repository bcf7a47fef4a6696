package cli

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// interrupts turns the signals that would kill the process into requests.
type interrupts struct {
	caught, arrived chan os.Signal
	// first is when the first one was taken from arrived.
	first time.Time
	// abandoned is true once the user has refused to wait for the jobs.
	abandoned bool
}

// catchInterrupts passes each signal to arrived, and then calls notice if that is set.
func catchInterrupts(notice func()) *interrupts {
	in := &interrupts{caught: make(chan os.Signal, 2), arrived: make(chan os.Signal, 2)}
	signal.Notify(in.caught, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(in.caught, syscall.SIGHUP)
	}
	// A reader that has gone must not end an apply. Ignoring the signal would
	// pass on to the engines, so it is caught instead, for the rest of the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		hungUp := false
		for caught := range in.caught {
			// A closing terminal and its shell each send one, and neither means "leave now".
			if caught == syscall.SIGHUP && hungUp {
				continue
			}
			hungUp = hungUp || caught == syscall.SIGHUP
			select {
			case in.arrived <- caught:
			default:
			}
			if notice != nil {
				notice()
			}
		}
	}()
	return in
}

func (in *interrupts) stop() {
	signal.Stop(in.caught)
	close(in.caught)
}

// echo is how soon a signal counts as a copy of the first. A wrapper such as
// timeout sends one to the process and one to its group.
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
