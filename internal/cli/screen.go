package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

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

// Size returns the terminal's columns and rows.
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
	if s.failure == nil {
		s.failure = err
	}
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

// The tones.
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
