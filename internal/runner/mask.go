package runner

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// hiddenMark stands in for a secret.
const hiddenMark = "***"

// masker is a growing set of secrets, safe for concurrent use. The zero value is empty.
//
// Any run of white space matches any other, because the engines indent
// multi-line values and wrap their diagnostics. Masking guards against
// accidents: code that holds a secret can always print it in some other form.
type masker struct {
	mu       sync.RWMutex
	forms    []string
	patterns [][]byte
}

// Add hides each secret from now on, in all of its forms.
func (s *masker) Add(secrets ...string) {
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
func (s *masker) AddJSON(value []byte) {
	s.Add(slices.DeleteFunc(leaves(string(value)), func(leaf string) bool { return len(strings.TrimSpace(leaf)) < shortestPart })...)
}

// Forms returns every string that the set hides, longest first.
func (s *masker) Forms() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedStableFunc(slices.Values(s.forms), func(a, b string) int { return len(b) - len(a) })
}

// String returns text with its secrets hidden.
func (s *masker) String(text string) string {
	masked, _ := s.hide([]byte(text), true)
	return string(masked)
}

// hide masks text. Unless text is final, it also returns the end of text that
// cannot be judged yet, since a secret may begin there.
func (s *masker) hide(text []byte, final bool) (masked, rest []byte) {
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
			masked = append(masked, hiddenMark...)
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

// maskingWriter masks one stream. It holds back only what may be part of a secret.
type maskingWriter struct {
	set  *masker
	out  io.Writer
	held []byte
}

// Writer returns a writer that masks into out. Flush it when the stream ends.
func (s *masker) Writer(out io.Writer) *maskingWriter {
	return &maskingWriter{set: s, out: out}
}

func (w *maskingWriter) Write(p []byte) (int, error) {
	return len(p), w.pass(append(w.held, p...), false)
}

// Flush writes what was held back.
func (w *maskingWriter) Flush() error {
	return w.pass(w.held, true)
}

func (w *maskingWriter) pass(text []byte, final bool) error {
	masked, rest := w.set.hide(text, final)
	w.held = slices.Clone(rest)
	if len(masked) == 0 {
		return nil
	}
	_, err := w.out.Write(masked)
	return err
}

// shortestPart bounds what is hidden of a secret's parts. Hiding every "}" or
// "true" would ruin a log and protect nothing.
const shortestPart = 6

// forms lists the ways in which a secret commonly shows. None is blank.
func forms(secret string) []string {
	whole := strings.Trim(secret, whiteSpace)
	if whole == "" {
		return nil
	}
	all := append(escaped(whole), encoded(secret)...)
	if whole != secret {
		all = append(all, encoded(whole)...)
	}
	// A provisioner's lines each get a prefix, and a plan spreads JSON out.
	for _, part := range append(strings.Split(whole, "\n"), leaves(whole)...) {
		if part = strings.Trim(part, whiteSpace); part != whole && len(part) >= shortestPart {
			all = append(all, escaped(part)...)
		}
	}
	return all
}

// escaped returns text as it is, and as JSON, HCL and URLs quote it.
func escaped(text string) []string {
	all := []string{text, url.QueryEscape(text), url.PathEscape(text), url.User(text).String(),
		strings.ReplaceAll(url.QueryEscape(text), "+", "%20")}
	quoted := []string{strconv.Quote(text), strings.NewReplacer("${", "$${", "%{", "%%{").Replace(strconv.Quote(text))}
	for _, html := range []bool{true, false} {
		var b strings.Builder
		encoder := json.NewEncoder(&b)
		encoder.SetEscapeHTML(html)
		if encoder.Encode(text) == nil {
			quoted = append(quoted, strings.TrimSuffix(b.String(), "\n"))
		}
	}
	for _, q := range quoted {
		all = append(all, q[1:len(q)-1])
	}
	return all
}

// encoded returns text in base64, alone and at each alignment within longer data.
func encoded(text string) []string {
	var all []string
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		all = append(all, encoding.EncodeToString([]byte(text)))
		for shift := range 3 {
			shifted := encoding.EncodeToString(append(make([]byte, shift), text...))
			// Only these characters owe nothing to the bytes around the secret.
			from, to := (shift*8+5)/6, (shift+len(text))*8/6
			if to-from >= shortestPart {
				all = append(all, shifted[from:to])
			}
		}
	}
	return all
}

// leaves returns the string values within a secret that is JSON.
func leaves(text string) []string {
	var found []string
	var walk func(any)
	walk = func(value any) {
		switch value := value.(type) {
		case string:
			found = append(append(found, value), strings.Split(value, "\n")...)
		case []any:
			for _, item := range value {
				walk(item)
			}
		case map[string]any:
			for _, item := range value {
				walk(item)
			}
		}
	}
	var document any
	if json.Unmarshal([]byte(text), &document) == nil {
		walk(document)
	}
	return found
}
