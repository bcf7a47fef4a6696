// Package mask finds secrets in text, in the forms that programs commonly give them.
// The secrets are in a radix tree, so a search barely slows with their number.
//
// Any run of white space matches any other, because the engines indent
// multi-line values and wrap their diagnostics. Masking guards against
// accidents: code that holds a secret can always print it in some other form.
package mask

import (
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	iradix "github.com/hashicorp/go-immutable-radix/v2"
)

// Mark stands in for a secret.
const Mark = "***"

// Shortest is the length below which a text, such as "prod" or 5432, turns up by chance.
const Shortest = 6

// Level says how much is looked for in a text.
type Level uint8

const (
	// Credentials are hidden wherever they stand, however short they are.
	Credentials Level = iota
	// Long adds the sensitive values that do not turn up by chance.
	Long
	// Words adds the short ones, where they stand as words.
	Words
	// All adds those that equal a public value. It is for a text whose author had the secret.
	All
)

// Set is a growing set of secrets, safe for concurrent use. The zero value is empty.
type Set struct {
	mu    sync.RWMutex
	forms *iradix.Txn[entry]
	// starts is true of the first two bytes of each form, which spares most of a text the tree.
	starts *[256][256]bool
	// added has the secrets themselves, and is true of the credentials.
	added map[string]bool
	// public has the words that give nothing away. It is false of those that do if they are a secret's whole text.
	public map[string]bool
}

// entry says of what a text is a form.
type entry struct {
	secret     string
	credential bool
}

// Add hides credentials from now on, with their Parts.
func (s *Set) Add(credentials ...string) {
	for _, secret := range credentials {
		s.add(true, append(Parts(secret), secret))
	}
}

// AddSensitive hides values from now on, from the level Long.
func (s *Set) AddSensitive(values ...string) { s.add(false, values) }

func (s *Set) add(credential bool, secrets []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forms == nil {
		s.forms, s.starts, s.added = iradix.New[entry]().Txn(), new([256][256]bool), map[string]bool{}
	}
	for _, secret := range secrets {
		if was, known := s.added[secret]; known && (was || !credential) {
			continue
		}
		s.added[secret] = credential
		for _, form := range forms(secret) {
			key := squeeze([]byte(form))
			if len(key) > 1 {
				s.starts[key[0]][key[1]] = true
			} else {
				copy(s.starts[key[0]][:], slices.Repeat([]bool{true}, 256))
			}
			if old, _ := s.forms.Get(key); !old.credential {
				s.forms.Insert(key, entry{secret, credential})
			}
		}
	}
}

// Allow keeps the words of values that owe nothing to a secret from being taken for a sensitive one.
func (s *Set) Allow(values ...string) { s.allow(true, values) }

// AllowLonger is for source code, which may spell a secret out. A word of it
// only excuses a sensitive value that is a mere part of that word.
func (s *Set) AllowLonger(source ...string) { s.allow(false, source) }

func (s *Set) allow(whole bool, texts []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.public == nil {
		s.public = map[string]bool{}
	}
	for _, text := range texts {
		for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r < utf8.RuneSelf && !inWord(byte(r)) }) {
			if word = strings.Trim(word, joiners); len(word) <= longestWord {
				s.public[word] = s.public[word] || whole
			}
		}
	}
}

// Credentials returns what Add was given.
func (s *Set) Credentials() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.added)), func(secret string) bool { return !s.added[secret] })
}

// Find returns the secrets that a text holds in any form, in order.
func (s *Set) Find(text string, level Level) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.forms == nil {
		return nil
	}
	found := map[string]bool{}
	s.search(squeeze([]byte(text)), level, func(_, _ int, secret string) { found[secret] = true })
	return slices.Sorted(maps.Keys(found))
}

// Has reports whether a text holds a secret.
func (s *Set) Has(text string, level Level) bool { return len(s.Find(text, level)) > 0 }

// String returns text with its secrets hidden, at the level Long.
func (s *Set) String(text string) string { return s.Replace(text, Long, Mark) }

// Replace returns text with mark in place of its secrets.
func (s *Set) Replace(text string, level Level, mark string) string {
	masked, _ := s.hide([]byte(text), level, mark, true)
	return string(masked)
}

// search reports every occurrence in a squeezed text, overlapping ones too.
func (s *Set) search(flat []byte, level Level, found func(from, to int, secret string)) {
	if s.forms == nil {
		return
	}
	var at int
	visit := func(form []byte, e entry) (stop bool) {
		if e.credential || s.counts(flat, at, at+len(form), level) {
			found(at, at+len(form), e.secret)
		}
		return false
	}
	for at = range flat {
		if s.mayStart(flat[at:]) {
			s.forms.Root().WalkPath(flat[at:], visit)
		}
	}
}

func (s *Set) mayStart(flat []byte) bool { return len(flat) < 2 || s.starts[flat[0]][flat[1]] }

// counts reports whether an occurrence of a sensitive value is one to hide.
func (s *Set) counts(flat []byte, from, to int, level Level) bool {
	if level == Credentials || level == Long && to-from < Shortest {
		return false
	}
	start, end := wordAround(flat, from, to)
	alone := start == from && end == to
	switch whole, public := s.public[string(flat[start:end])]; {
	case public && (!alone || whole && level < All):
		return false
	case to-from >= Shortest:
		return true
	case to-from < 3:
		// It would be found in every address and version.
		return alone
	}
	escaped := from > 1 && flat[from-2] == '\\'
	return (from == 0 || !alphanumeric(flat[from-1]) || escaped) && (to == len(flat) || !alphanumeric(flat[to]))
}

// A word, such as web-production or 10.0.0.1, may have joiners within it.
const (
	joiners     = "-._"
	longestWord = 256
)

func alphanumeric(c byte) bool {
	return c >= utf8.RuneSelf || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

func inWord(c byte) bool { return alphanumeric(c) || strings.IndexByte(joiners, c) >= 0 }

func wordAround(flat []byte, from, to int) (start, end int) {
	start, end = from, to
	for i := from - 1; i >= max(0, from-longestWord) && inWord(flat[i]); i-- {
		if alphanumeric(flat[i]) {
			start = i
		}
	}
	for i := to; i < min(len(flat), to+longestWord) && inWord(flat[i]); i++ {
		if alphanumeric(flat[i]) {
			end = i + 1
		}
	}
	return start, end
}

// hide masks text. Unless text is final, it also returns the end of text that cannot be judged yet.
func (s *Set) hide(text []byte, level Level, mark string, final bool) (masked, rest []byte) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	flat := squeeze(text)
	secret, done := make([]bool, len(flat)), 0
	s.search(flat, level, func(from, to int, _ string) {
		for done = max(done, from); done < to; done++ {
			secret[done] = true
		}
	})
	sure := len(flat)
	if !final {
		// Secrets that touch or overlap become one mark, so they wait together, as a word's letters do.
		sure = s.beginning(flat)
		for least := sure - longestWord; sure > 0; sure-- {
			if c := flat[sure-1]; secret[sure-1] {
				least = sure - longestWord
			} else if sure < least || !inWord(c) && c != '\\' {
				break
			}
		}
	}
	for i := range sure {
		width := max(1, spaces(text))
		if !secret[i] {
			masked = append(masked, text[:width]...)
		} else if i == 0 || !secret[i-1] {
			masked = append(masked, mark...)
		}
		text = text[width:]
	}
	return masked, text
}

// beginning returns where a text ends in the start of a secret, or its length.
func (s *Set) beginning(flat []byte) int {
	begins := false
	visit := func([]byte, entry) bool { begins = true; return true }
	for at := 0; s.forms != nil && at < len(flat); at++ {
		if !s.mayStart(flat[at:]) {
			continue
		} else if s.forms.Root().WalkPrefix(flat[at:], visit); begins {
			return at
		}
	}
	return len(flat)
}

const whiteSpace = " \t\r\n"

// spaces counts the white space with which text starts.
func spaces(text []byte) int {
	n := 0
	for n < len(text) && text[n] <= ' ' && strings.IndexByte(whiteSpace, text[n]) >= 0 {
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

// Writer masks one stream. It holds back only an unfinished word, and what may be part of a secret.
type Writer struct {
	set   *Set
	level Level
	out   io.Writer
	held  []byte
}

// Writer returns a writer that masks into out. Flush it when the stream ends.
func (s *Set) Writer(out io.Writer, level Level) *Writer {
	return &Writer{set: s, level: level, out: out}
}

func (w *Writer) Write(p []byte) (int, error) { return len(p), w.pass(append(w.held, p...), false) }

// Flush writes what was held back.
func (w *Writer) Flush() error { return w.pass(w.held, true) }

func (w *Writer) pass(text []byte, final bool) error {
	masked, rest := w.set.hide(text, w.level, Mark, final)
	w.held = bytes.Clone(rest)
	if len(masked) == 0 {
		return nil
	}
	_, err := w.out.Write(masked)
	return err
}
