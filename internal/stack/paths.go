package stack

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stepform/stepform/internal/text"
)

// Paths finds where a message names one of some stacks, or something in a directory that leads to one.
type Paths struct {
	// layers have the stacks at or below each path, by each way of writing it.
	layers  []map[string][]string
	longest int
	names   []string
}

// Names lists the stacks.
func (p Paths) Names() []string { return p.names }

// With returns the paths of more stacks, and leaves p as it is.
func (p Paths) With(names ...string) Paths {
	layer := map[string][]string{}
	for _, name := range names {
		dir, _ := SplitName(name)
		places := []string{name}
		for above := dir; above != "." && above != "/" && above != ""; above = path.Dir(above) {
			// Alone, the name of a directory at the top is as likely to be a mere word.
			if places = append(places, above+"/"); above != name && (above == dir || strings.Contains(above, "/")) {
				places = append(places, above)
			}
		}
		for _, place := range places {
			if place == "." || place == "" {
				continue
			}
			quoted := strconv.Quote(place)
			for _, spelling := range slices.Compact([]string{place, text.Safe(place), quoted[1 : len(quoted)-1], strings.ReplaceAll(place, "'", `'\''`)}) {
				layer[spelling], p.longest = append(layer[spelling], name), max(p.longest, len(spelling))
			}
		}
	}
	p.layers, p.names = append(slices.Clip(p.layers), layer), slices.Concat(p.names, names)
	return p
}

// Mention is a path in a message.
type Mention struct {
	Path string
	// Stacks has the one that it names, or else those below its nearest known directory. It may be empty.
	Stacks []string
}

// Replace rewrites each word of a message that names a stack or has a slash.
func (p Paths) Replace(message string, rewrite func(Mention) string) string {
	var out strings.Builder
	for message != "" {
		// A relative path, as in a remote state's, names the same directory.
		start := strings.IndexFunc(message, func(r rune) bool { return r != '.' && r != '/' })
		if start > 0 && message[start-1] == '/' {
			out.WriteString(message[:start])
			message = message[start:]
		}
		end, stacks := p.prefix(message)
		if end == 0 || message[end-1] == '/' {
			end += wordLength(message[end:])
		}
		word := message[:end]
		switch _, size := utf8.DecodeRuneInString(message); {
		case end == 0:
			word, end = message[:size], size
		case stacks != nil || strings.Contains(word, "/"):
			word = rewrite(Mention{Path: word, Stacks: stacks})
		}
		out.WriteString(word)
		message = message[end:]
	}
	return out.String()
}

// Mentions lists the paths in a message.
func (p Paths) Mentions(message string) (all []Mention) {
	p.Replace(message, func(m Mention) string { all = append(all, m); return "" })
	return all
}

// prefix finds the longest known path with which a message starts. A name can have any character.
func (p Paths) prefix(message string) (end int, stacks []string) {
	for end = min(p.longest, len(message)); end > 0 && message[0] != ' '; end-- {
		if message[end-1] != '/' && wordLength(message[end:min(end+8, len(message))]) > 0 {
			continue
		}
		for _, layer := range p.layers {
			stacks = append(stacks, layer[message[:end]]...)
		}
		if stacks != nil {
			return end, stacks
		}
	}
	return 0, nil
}

// wordLength measures the path with which a message starts, less a sentence's full stop.
func wordLength(message string) int {
	end := strings.IndexFunc(message, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) && !strings.ContainsRune("_-./@*", r)
	})
	if end < 0 {
		end = len(message)
	}
	return len(strings.TrimRight(message[:end], "."))
}
