package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// screen is one output stream, for people: colour, tables, and lines that are redrawn
// in place. It sends the terminal no query and changes none of its modes, so it costs
// nothing at start and leaves nothing to restore. It is safe for concurrent use.
type screen struct {
	w  io.Writer
	fd int
	// terminal is true when a person is looking, and color when escape sequences are welcome.
	terminal, color bool
	live            *region
	// failure is the first error of a write, guarded by live.
	failure error
}

// region is the live lines at the foot of the terminal.
type region struct {
	sync.Mutex
	owner *screen
	lines []string
}

// newScreens wraps standard output and standard error. They usually share a terminal,
// so a write to either first erases the live lines.
func newScreens(stdout, stderr io.Writer) (out, errs *screen) {
	live := new(region)
	return wrap(stdout, live), wrap(stderr, live)
}

func wrap(w io.Writer, live *region) *screen {
	s := &screen{w: w, live: live}
	if f, ok := w.(*os.File); ok {
		s.fd = int(f.Fd())
		s.terminal = term.IsTerminal(s.fd)
	}
	s.color = s.terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return s
}

// Live reports whether Draw may be used. A background job must leave the cursor alone.
func (s *screen) Live() bool { return s.color && foreground(s.fd) }

func foreground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err != nil || group == unix.Getpgrp()
}

func (s *screen) Size() (width, height int) {
	if s.terminal {
		if width, height, err := term.GetSize(s.fd); err == nil && width > 0 && height > 0 {
			return width, height
		}
	}
	return 80, 24
}

// Write adds to the output for good.
func (s *screen) Write(p []byte) (int, error) {
	s.live.Lock()
	defer s.live.Unlock()
	if owner := s.live.owner; owner != nil && s.terminal {
		_, _ = io.WriteString(owner.w, s.live.erase())
	}
	n, err := s.w.Write(p)
	s.failure = cmp.Or(s.failure, err)
	return n, err
}

// Err returns the error of the first write that failed.
func (s *screen) Err() error {
	s.live.Lock()
	defer s.live.Unlock()
	return s.failure
}

// Linef writes one line. A failure stops no work, and is kept for Err.
func (s *screen) Linef(format string, args ...any) {
	_, _ = fmt.Fprintf(s, format+"\n", args...)
}

// Draw replaces the live lines, cut to the terminal's width. None erases them.
func (s *screen) Draw(lines []string) {
	s.live.Lock()
	defer s.live.Unlock()
	width, _ := s.Size()
	var frame strings.Builder
	frame.WriteString(s.live.rewind())
	s.live.owner, s.live.lines = nil, nil
	for _, line := range lines {
		// Some terminals wrap as soon as the last column is filled.
		line = ansi.Truncate(line, width-1, "…")
		s.live.owner, s.live.lines = s, append(s.live.lines, line)
		frame.WriteString(line + ansi.EraseLineRight + "\n")
	}
	if frame.Len() > 0 {
		_, _ = io.WriteString(s.w, frame.String()+ansi.EraseScreenBelow)
	}
}

// rewind moves to the first live line. A window that has narrowed has wrapped some.
func (r *region) rewind() string {
	if r.owner == nil {
		return ""
	}
	width, _ := r.owner.Size()
	rows := 0
	for _, line := range r.lines {
		rows += max(1, (ansi.StringWidth(line)+width-1)/width)
	}
	return "\r" + ansi.CursorUp(rows)
}

func (r *region) erase() string {
	sequence := r.rewind() + ansi.EraseScreenBelow
	r.owner, r.lines = nil, nil
	return sequence
}

// tone is the meaning of a colour. Its value is the parameters of an SGR sequence.
type tone string

const (
	toneFaint   tone = "2"
	toneStrong  tone = "1"
	toneGood    tone = "32"
	toneBusy    tone = "36"
	toneCaution tone = "33"
	toneBad     tone = "1;31"
)

// Paint colours one line of text, where colour is welcome.
func (s *screen) Paint(tone tone, text string) string {
	if !s.color || tone == "" || text == "" {
		return text
	}
	return "\x1b[" + string(tone) + "m" + text + "\x1b[0m"
}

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
