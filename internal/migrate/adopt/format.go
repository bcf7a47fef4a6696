package adopt

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/stack"
)

// draft is a file before it is formatted. Each part is whole blocks or comments.
type draft struct {
	path  string
	parts []string
}

// finish formats the stacks' files, on every core.
func finish(drafts []draft) ([]migrate.File, error) {
	files := make([]migrate.File, len(drafts))
	return files, bounded.Each(context.Background(), runtime.GOMAXPROCS(0), drafts, func(_ context.Context, i int, d draft) (err error) {
		files[i].Path = d.path
		files[i].Content, err = d.formatted()
		return err
	})
}

func (d draft) formatted() ([]byte, error) {
	parts := make([][]byte, len(d.parts))
	for i, part := range d.parts {
		var plain bool
		if parts[i], plain = formatPlain(part); plain {
			continue
		}
		parts[i] = hclwrite.Format([]byte(part))
		if _, _, err := parse(d.path, parts[i]); err != nil {
			return nil, fmt.Errorf("the input has something that does not survive the split: %w", err)
		}
	}
	text := bytes.Join(parts, []byte("\n"))
	if len(text) > stack.MaxFileSize {
		return nil, fmt.Errorf("%s would be over the limit of %d MiB: divide the stack with further rules", d.path, stack.MaxFileSize>>20)
	}
	return text, nil
}

// formatPlain gives what hclwrite.Format would, for text whose every line is
// one that generators mostly write: a comment, a brace, or a name with a simple
// value. The library allocates 8 KiB for each line, which would be half of a split's time.
func formatPlain(text string) (out []byte, ok bool) {
	// Neighbouring arguments line up their equals signs.
	var run [][2]string
	depth, width := 0, 0
	flush := func() {
		for _, argument := range run {
			out = fmt.Appendf(out, "%*s%-*s = %s\n", 2*depth, "", width, argument[0], argument[1])
		}
		run, width = run[:0], 0
	}
	for line := range strings.Lines(text) {
		line, ended := strings.CutSuffix(strings.TrimLeft(line, " \t"), "\n")
		name, value, assigns := strings.Cut(line, "=")
		name, value = strings.TrimRight(name, " "), strings.Trim(value, " ")
		assigns = assigns && (isWord(name) || isPlainString(name) && isASCII(name))
		if ended && assigns && isPlainValue(value) {
			run, width = append(run, [2]string{name, value}), max(width, len(name))
			continue
		}
		flush()
		indent := 2 * depth
		switch {
		case !ended:
			return nil, false
		case line == "":
			indent = 0
		case line[0] == '#':
		case line == "}" && depth > 0:
			depth, indent = depth-1, indent-2
		case assigns && value == "{":
			depth, line = depth+1, name+" = {"
		case isHeader(line):
			depth++
		default:
			return nil, false
		}
		out = fmt.Appendf(out, "%*s%s\n", indent, "", line)
	}
	flush()
	return out, depth == 0
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

func isLetter(r rune) bool { return r == '_' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func isWord(text string) bool {
	other := func(r rune) bool { return !isLetter(r) && r != '-' && (r < '0' || r > '9') }
	return text != "" && isLetter(rune(text[0])) && !strings.ContainsFunc(text, other)
}

// isPlainString reports whether text is in quotes, with no escape or template.
func isPlainString(text string) bool {
	return len(text) >= 2 && text[0] == '"' && text[len(text)-1] == '"' && !strings.ContainsAny(text[1:len(text)-1], "\"\\$%\r")
}

// isPlainValue accepts a plain string, a whole number, a dotted name, an empty object, or a list of plain strings.
func isPlainValue(text string) bool {
	if isPlainString(text) || text == "[]" || text == "{}" || text != "" && strings.Trim(text, "0123456789") == "" {
		return true
	}
	if inner, ok := strings.CutPrefix(text, "["); ok {
		inner, ok = strings.CutSuffix(inner, "]")
		return ok && every(inner, ", ", isPlainString)
	}
	return every(text, ".", isWord)
}

// isHeader reports whether a line opens a block.
func isHeader(line string) bool {
	line, opens := strings.CutSuffix(line, " {")
	kind, labels, labelled := strings.Cut(line, " ")
	return opens && isWord(kind) && (!labelled || every(labels, " ", isPlainString))
}

func every(text, separator string, is func(string) bool) bool {
	for part := range strings.SplitSeq(text, separator) {
		if !is(part) {
			return false
		}
	}
	return true
}
