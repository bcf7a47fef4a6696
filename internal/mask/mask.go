// Package mask hides known secrets in text, whole or streamed.
//
// Any run of white space matches any other, because the engines indent
// multi-line values and wrap their diagnostics. Masking guards against
// accidents: code that holds a secret can always print it in some other form.
package mask

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"sync"
)

// Hidden stands in for a secret.
const Hidden = "***"

// Set is a growing set of secrets, safe for concurrent use. The zero value is empty.
type Set struct {
	mu       sync.RWMutex
	forms    []string
	patterns [][]byte
}

// Add hides each secret from now on, in all of its forms.
func (s *Set) Add(secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range secrets {
		for _, form := range forms(secret) {
			if !slices.Contains(s.forms, form) {
				s.forms = append(s.forms, form)
				s.patterns = append(s.patterns, squeeze([]byte(form)))
			}
		}
	}
}

// AddJSON hides the strings within a JSON value, save very short ones.
func (s *Set) AddJSON(value []byte) {
	s.Add(slices.DeleteFunc(leaves(string(value)), func(leaf string) bool { return len(strings.TrimSpace(leaf)) < shortestPart })...)
}

// Forms returns every string that the set hides, longest first.
func (s *Set) Forms() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedStableFunc(slices.Values(s.forms), func(a, b string) int { return len(b) - len(a) })
}

// String returns text with its secrets hidden.
func (s *Set) String(text string) string {
	masked, _ := s.hide([]byte(text), true)
	return string(masked)
}

// hide masks text. Unless text is final, it also returns the end of text that
// cannot be judged yet, since a secret may begin there.
func (s *Set) hide(text []byte, final bool) (masked, rest []byte) {
	s.mu.RLock()
	patterns := s.patterns
	s.mu.RUnlock()

	flat := squeeze(text)
	secret := make([]bool, len(flat))
	sure := len(flat)
	for _, pattern := range patterns {
		mark(secret, flat, pattern)
		if !final {
			sure = min(sure, beginning(flat, pattern))
		}
	}
	// Secrets that touch or overlap become one mark, so they wait together.
	for !final && sure > 0 && secret[sure-1] {
		sure--
	}
	for i := range sure {
		width := max(1, spaces(text))
		if !secret[i] {
			masked = append(masked, text[:width]...)
		} else if i == 0 || !secret[i-1] {
			masked = append(masked, Hidden...)
		}
		text = text[width:]
	}
	return masked, text
}

// mark flags every occurrence of pattern in text, overlapping ones too.
func mark(flags []bool, text, pattern []byte) {
	for at, done := 0, 0; ; at++ {
		next := bytes.Index(text[at:], pattern)
		if next < 0 {
			return
		}
		at += next
		for done = max(done, at); done < at+len(pattern); done++ {
			flags[done] = true
		}
	}
}

// beginning returns where text ends in the start of pattern, or len(text).
func beginning(text, pattern []byte) int {
	for at := max(0, len(text)-len(pattern)+1); at < len(text); at++ {
		if text[at] == pattern[0] && bytes.HasPrefix(pattern, text[at:]) {
			return at
		}
	}
	return len(text)
}

const whiteSpace = " \t\r\n"

// spaces counts the white space with which text starts.
func spaces(text []byte) int {
	n := 0
	for n < len(text) && strings.IndexByte(whiteSpace, text[n]) >= 0 {
		n++
	}
	return n
}

// squeeze turns each run of white space into one space.
func squeeze(text []byte) []byte {
	flat := make([]byte, 0, len(text))
	for len(text) > 0 {
		if n := spaces(text); n > 0 {
			flat, text = append(flat, ' '), text[n:]
		} else {
			flat, text = append(flat, text[0]), text[1:]
		}
	}
	return flat
}

// Writer masks one stream. It holds back only what may be part of a secret.
type Writer struct {
	set  *Set
	out  io.Writer
	held []byte
}

// Writer returns a writer that masks into out. Flush it when the stream ends.
func (s *Set) Writer(out io.Writer) *Writer {
	return &Writer{set: s, out: out}
}

func (w *Writer) Write(p []byte) (int, error) {
	return len(p), w.pass(append(w.held, p...), false)
}

// Flush writes what was held back.
func (w *Writer) Flush() error {
	return w.pass(w.held, true)
}

func (w *Writer) pass(text []byte, final bool) error {
	masked, rest := w.set.hide(text, final)
	w.held = slices.Clone(rest)
	if len(masked) == 0 {
		return nil
	}
	_, err := w.out.Write(masked)
	return err
}
