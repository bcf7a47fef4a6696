package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Safe makes text harmless on a terminal, as one line. Control characters, line
// breaks and tabs among them, are spelled out as Go spells them, which also
// disarms escape sequences. So are invalid bytes, and characters that are
// invisible or reorder text. To keep line breaks, use SafeLines.
func Safe(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, hazardous) {
		return text
	}
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case hazardous(r):
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			out.WriteRune(r)
		}
		text = text[size:]
	}
	return out.String()
}

// SafeLines is Safe for a log or a long message: it keeps line breaks and tabs.
func SafeLines(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j, cell := range cells {
			cells[j] = Safe(cell)
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}

func hazardous(r rune) bool {
	const nonJoiner, joiner = '\u200c', '\u200d' // Persian, Indic scripts and emoji need these.
	if r < utf8.RuneSelf {
		return unicode.IsControl(r)
	}
	return r != nonJoiner && r != joiner && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}
