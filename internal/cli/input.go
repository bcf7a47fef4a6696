package cli

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// keyboard reads lines from a terminal. No read is ever left pending: that
// would stop a process that is sent to the background, and its apply with it.
type keyboard struct {
	fd      int
	partial strings.Builder
	ended   bool
}

// newKeyboard returns nil when r is not a terminal.
func newKeyboard(r io.Reader) *keyboard {
	if f, ok := r.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return &keyboard{fd: int(f.Fd())}
	}
	return nil
}

// Attended reports whether someone can answer. A nil keyboard has nobody.
func (k *keyboard) Attended() bool { return k != nil && foreground(k.fd) }

// Line waits a little for a line ended by Enter, and reports whether one came.
// From the end of input on it returns io.EOF.
func (k *keyboard) Line(wait time.Duration) (string, bool, error) {
	for !k.ended && k.readable(wait) {
		var b [1]byte
		n, err := unix.Read(k.fd, b[:])
		switch {
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.EAGAIN):
			return "", false, nil
		case n <= 0:
			k.ended = true
		case b[0] == '\n' || b[0] == '\r':
			defer k.partial.Reset()
			return k.partial.String(), true, nil
		default:
			k.partial.WriteByte(b[0])
		}
	}
	if k.ended {
		return "", false, io.EOF
	}
	return "", false, nil
}

// Discard drops the lines that were typed ahead.
func (k *keyboard) Discard() {
	for typed := true; typed; {
		_, typed, _ = k.Line(0)
	}
	k.partial.Reset()
}

// readable uses select, because poll does not work on a terminal on macOS.
func (k *keyboard) readable(wait time.Duration) bool {
	var set unix.FdSet
	set.Set(k.fd)
	timeout := unix.NsecToTimeval(wait.Nanoseconds())
	n, err := unix.Select(k.fd+1, &set, nil, nil, &timeout)
	if err != nil && !errors.Is(err, unix.EINTR) {
		k.ended = true
	}
	return err == nil && n > 0
}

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
