package text

import "testing"

func TestSafe(t *testing.T) {
	for in, want := range map[string]string{
		`envs/pré prod "日本" \n`:   `envs/pré prod "日本" \n`,
		"می\u200cخواهم \ufffd":    "می\u200cخواهم \ufffd",
		"\x1b]0;title\a":          `\x1b]0;title\a`,
		"a\nb\r\tc\b\x7f\x00":     `a\nb\r\tc\b\x7f\x00`,
		"\u009b2J \x9b2J":         `\u009b2J \x9b2J`,
		"a\u202eb\u200bc\u2028d.": `a\u202eb\u200bc\u2028d.`,
	} {
		if got := Safe(in); got != want {
			t.Errorf("Safe(%q) = %q", in, got)
		}
	}
	if got := SafeLines("a\tb\r\nc\rd\x1b\n"); got != "a\tb\nc\\rd\\x1b\n" {
		t.Errorf("SafeLines gives %q", got)
	}
}
