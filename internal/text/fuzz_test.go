package text

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzTextCannotDriveATerminal(f *testing.F) {
	f.Add("a\x1b[2J\r\n\tb\u202e\xc2\u009b", uint8(3))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		for _, safe := range []string{Safe(text), Cut(Safe(text), int(limit)), strings.NewReplacer("\n", "", "\t", "").Replace(SafeLines(text))} {
			if !utf8.ValidString(safe) || strings.ContainsFunc(safe, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) || Safe(safe) != safe {
				t.Errorf("got %q", safe)
			}
		}
	})
}
