package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Safe makes text harmless on a terminal, as one line. Control characters, line
// breaks and tabs among them, are spelled out as Go spells them, which also
// disarms escape sequences. So are invalid bytes, and characters that are
// invisible or reorder text. To keep line breaks, use SafeLines.
func Safe(text string) string { return spellOut(text, hazardous) }

// SafeLines is Safe for a log or a long message: it keeps line breaks and tabs.
func SafeLines(text string) string {
	return spellOut(strings.ReplaceAll(text, "\r\n", "\n"), func(r rune) bool { return r != '\n' && r != '\t' && hazardous(r) })
}

func spellOut(text string, hazardous func(rune) bool) string {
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

func hazardous(r rune) bool {
	const nonJoiner, joiner = '\u200c', '\u200d' // Persian, Indic scripts and emoji need these.
	if r < utf8.RuneSelf {
		return unicode.IsControl(r)
	}
	return r != nonJoiner && r != joiner && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

var plain = regexp.MustCompile(`^[\w/.:@+=,-]+$`)

// ShellQuote returns text as one word of a command, in quotes only if it needs them.
func ShellQuote(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

var (
	// quoting takes an engine's failure up to where the engine's or a provider's own words begin.
	quoting = regexp.MustCompile(`^(.*?\b(?:terraform|opentofu) [a-z -]+ failed): `)
	// waiting stops before what a probe printed or ECS answered, which can quote an input's value.
	waiting = regexp.MustCompile(`^((?:it )?(?:waits for )?the (?:probe|ECS service) [^(]*|checking the ECS service \S+ (?:[^:"]|:\S)*)`)
	place   = regexp.MustCompile(` \([^()]+\.(tf|tofu)(\.json)?:\d+\)$`)
)

// Headline is the part of a job's error that Stepform wrote, with the place of an engine's.
// It may go where values may not. A script's output never starts before the second line.
func Headline(text string) string {
	first := strings.TrimSpace(FirstLine(strings.TrimSpace(text)))
	if own := quoting.FindStringSubmatch(first); own != nil {
		return own[1] + place.FindString(first)
	}
	if own := waiting.FindString(first); own != "" && own != first {
		return strings.TrimSpace(own) + " …"
	}
	return first
}
