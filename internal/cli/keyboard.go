package cli

import (
	"errors"
	"io"
	"os"
	"strings"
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
