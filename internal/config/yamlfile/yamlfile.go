// Package yamlfile reads the YAML files that people write. It is strict, since
// a misspelled key that is ignored changes what runs, and each of its errors
// has the form "name:line: message".
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/text"
)

// parsed remembers where a decoded file said each thing.
type parsed struct {
	name string
	root *yaml.Node
}

// Place is a key or an item of a decoded file.
type Place struct {
	file *parsed
	path []any
}

// In goes down by keys and list indexes. A place that is absent stands for its nearest ancestor.
func (p Place) In(steps ...any) Place { return Place{p.file, slices.Concat(p.path, steps)} }

// Errorf returns an error that starts with the file and line.
func (p Place) Errorf(format string, args ...any) error { return p.file.at(p.line(), format, args...) }

// String is "name:line".
func (p Place) String() string { return fmt.Sprintf("%s:%d", p.file.name, p.line()) }

// Decode reads data into the value that into points to, and returns the top of the file.
// An empty file leaves the value untouched. Top-level keys that start with "x-" are
// ignored, so that anchors have somewhere to live.
//
// A struct with its own UnmarshalYAML still has a mapping's keys checked
// against its yaml tags, if it has any.
func Decode(name string, data []byte, into any) (Place, error) {
	f := &parsed{name: name}
	return Place{file: f}, f.decode(data, into)
}

func (f *parsed) decode(data []byte, into any) error {
	if len(data) > MaxSize {
		return f.at(1, "the file is larger than the limit of %d MiB", MaxSize>>20)
	}
	text, err := f.text(data)
	if err != nil {
		return err
	}
	if err := f.parse(text); err != nil || f.root == nil {
		return err
	}
	if err := (&measurer{file: f}).measure(f.root); err != nil {
		return err
	}
	c := checker{file: f, seen: map[visit]bool{}}
	if err := c.check(f.root, reflect.TypeOf(into), "the file"); err != nil {
		return err
	}
	if err := f.root.Decode(into); err != nil {
		line, message := split(err, f.root.Line)
		return f.at(line, "%s", message)
	}
	return nil
}

func (p Place) line() int {
	node, line := p.file.root, 1
	for _, step := range p.path {
		if node == nil {
			break
		}
		var label *yaml.Node
		if label, node = child(node, step); label != nil {
			line = label.Line
		}
	}
	return line
}

func (f *parsed) at(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", f.name, line, fmt.Errorf(format, args...))
}

// child returns the node that introduces a mapping's or list's member, and its value.
func child(n *yaml.Node, step any) (label, value *yaml.Node) {
	n = target(n)
	if i, ok := step.(int); ok && n.Kind == yaml.SequenceNode && i >= 0 && i < len(n.Content) {
		return n.Content[i], n.Content[i]
	}
	if n.Kind != yaml.MappingNode {
		return nil, nil
	}
	var merged []*yaml.Node
	for i := 0; i < len(n.Content); i += 2 {
		key := n.Content[i]
		if isMerge(key) {
			merged = sources(n.Content[i+1])
		} else if target(key).Value == fmt.Sprint(step) {
			return key, n.Content[i+1]
		}
	}
	for _, source := range merged {
		if label, value = child(source, step); label != nil {
			break
		}
	}
	return label, value
}

// text returns the file as UTF-8 with plain line ends and no byte order mark.
func (f *parsed) text(data []byte) (string, error) {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text.Decode(data))), "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) {
			return "", f.at(i+1, "this line is not UTF-8: save the file as UTF-8")
		}
		if strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			return "", f.at(i+1, "this line has a control character")
		}
		// YAML refuses a tab even on a line that has nothing else.
		if strings.Trim(line, " \t") == "" {
			lines[i] = ""
		}
	}
	return strings.Join(lines, "\n"), nil
}

func (f *parsed) parse(text string) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return f.syntaxError(text, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case f.root != nil:
			return f.at(document.Line, "a second document starts here: the file must have only one")
		default:
			f.root = document.Content[0]
		}
	}
}

// syntaxError finds the line at fault. The parser names the start of the
// enclosing construct, or no line at all, so this looks for the shortest
// beginning of the file that fails in the same way.
func (f *parsed) syntaxError(text string, err error) error {
	line, message := split(err, 1)
	lines := strings.SplitAfter(text, "\n")
	line = min(line, len(lines))
	// Each try parses the file again.
	reach := min(500, MaxSize/(len(text)+1))
	for n := line; n <= min(len(lines), line+reach); n++ {
		var node yaml.Node
		if e := yaml.Unmarshal([]byte(strings.Join(lines[:n], "")), &node); e != nil && e.Error() == err.Error() {
			line = n
			break
		}
	}
	body := strings.TrimLeft(lines[line-1], " \t")
	// A key that such a space follows is only found wanting on the next line.
	for n := line; n >= max(1, line-1); n-- {
		if strings.Contains(lines[n-1], ":\u00a0") || strings.HasPrefix(strings.TrimLeft(lines[n-1], " -"), "\u00a0") {
			return f.at(n, "this line has a no-break space, as pasted text often does: YAML needs a plain one")
		}
	}
	switch {
	case strings.HasPrefix(body, "```"):
		message = "this line is a Markdown code fence: remove it"
	case strings.Contains(strings.TrimSuffix(lines[line-1], body), "\t"):
		message = "this line is indented with a tab: YAML needs spaces"
	case strings.Contains(body, "*") && (strings.Contains(message, "alphabetic") || strings.Contains(message, "anchor")):
		message += `; a value that starts with * needs quotes, as in "**"`
	}
	return f.at(line, "%s", message)
}

// split takes the library's prefixes off an error, and returns the line that it names, or else line.
func split(err error, line int) (int, string) {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if typeError, ok := errors.AsType[*yaml.TypeError](err); ok && len(typeError.Errors) > 0 {
		message = typeError.Errors[0]
	}
	if m := regexp.MustCompile(`(?s)^line (\d+): (.*)`).FindStringSubmatch(message); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = m[2]
	}
	return max(line, 1), message
}

func target(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool  { return n.ShortTag() == "!!null" }
func isMerge(n *yaml.Node) bool { return n.ShortTag() == "!!merge" }

// sources lists the mappings that a merge key's value names.
func sources(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

// Encode writes a value as people indent it.
func Encode(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("writing YAML: %w", err)
	}
	return text.Bytes(), nil
}
