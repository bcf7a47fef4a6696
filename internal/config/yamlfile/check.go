package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/text"
)

// checker walks a document beside the type that will hold it. The library's
// own strict mode stops at a custom UnmarshalYAML, and its errors name Go types.
type checker struct {
	file *parsed
	// seen bounds the work on a document that is mostly aliases.
	seen map[visit]bool
}

type visit struct {
	node *yaml.Node
	into reflect.Type
}

// check verifies n, which messages call what. It never repeats a value, since
// one in the wrong place may be a secret.
func (c *checker) check(n *yaml.Node, t reflect.Type, what string) error {
	line := n.Line
	n = target(n)
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if isNull(n) || c.seen[visit{n, t}] || t == reflect.TypeFor[yaml.Node]() {
		return nil
	}
	c.seen[visit{n, t}] = true

	if t == reflect.TypeFor[time.Duration]() {
		n.Value = withoutDays(n.Value)
	}
	var err error
	_, custom := reflect.New(t).Interface().(yaml.Unmarshaler)
	switch {
	case n.Kind == yaml.MappingNode && (t.Kind() == reflect.Map || t.Kind() == reflect.Struct && (!custom || tagged(t))):
		err = c.mapping(n, t, what)
	case n.Kind == yaml.SequenceNode && t.Kind() == reflect.Slice:
		err = c.list(n, t, what)
	case n.Kind == yaml.SequenceNode && custom && t.Kind() == reflect.Struct && tagged(t):
		// A type that also reads a list of itself is as strict about each item.
		for _, item := range n.Content {
			if err == nil && target(item).Kind == yaml.MappingNode {
				err = c.check(item, t, "each item of "+what)
			}
		}
	case !custom && !fits(n, t):
		if n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 && fits(&yaml.Node{Kind: yaml.ScalarNode, Value: n.Value}, t) {
			return c.file.at(line, "%s must be %s, without quotes", what, describe(t))
		}
		return c.file.at(line, "%s must be %s", what, describe(t))
	}
	if err != nil || !custom {
		return err
	}
	if err := n.Decode(reflect.New(t).Interface()); err != nil {
		line, message := split(err, line)
		if _, ok := errors.AsType[*yaml.TypeError](err); ok && strings.HasPrefix(message, "cannot unmarshal") {
			return c.file.at(line, "%s must be %s", what, describe(t))
		}
		return c.file.at(line, "%s", message)
	}
	return nil
}

func (c *checker) list(n *yaml.Node, t reflect.Type, what string) error {
	for _, item := range n.Content {
		if isNull(item) {
			return c.file.at(item.Line, "%s has an empty item", what)
		}
		if err := c.check(item, t.Elem(), "each item of "+what); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) mapping(n *yaml.Node, t reflect.Type, what string) error {
	known := fields(t)
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key, value, line := target(n.Content[i]), n.Content[i+1], n.Content[i].Line
		if key.Kind != yaml.ScalarNode || isNull(key) {
			return c.file.at(line, "a key must be text")
		}
		if first, ok := lines[key.Value]; ok {
			return c.file.at(line, "duplicate key %q: it is also on line %d", key.Value, first)
		}
		lines[key.Value] = line

		var err error
		switch field, ok := known[key.Value]; {
		case isMerge(key):
			for _, source := range sources(value) {
				if err == nil {
					err = c.check(source, t, "the value of <<")
				}
			}
		case ok && field.Kind() == reflect.String && isNull(value) && swallowed(n.Content[i].LineComment+value.LineComment):
			return c.file.at(line, "%q has no value, because # starts a comment: put the value in quotes", key.Value)
		case ok:
			err = c.check(value, field, fmt.Sprintf("%q", key.Value))
		case t.Kind() == reflect.Map:
			err = c.check(value, t.Elem(), fmt.Sprintf("%q", key.Value))
		case n != c.file.root || !strings.HasPrefix(key.Value, "x-"):
			names := slices.Sorted(maps.Keys(known))
			return c.file.at(line, "unknown key %q: %s", key.Value, text.DidYouMean(key.Value, names, what+" takes "+strings.Join(names, ", ")))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// swallowed reports whether a comment looks like a value, as a channel's #name does.
func swallowed(comment string) bool { return len(comment) > 1 && !strings.ContainsAny(comment, " \t") }

// fields has the type of each of a struct's keys. A map has none that are fixed.
func fields(t reflect.Type) map[string]reflect.Type {
	if t.Kind() == reflect.Map {
		return nil
	}
	known := map[string]reflect.Type{}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case name == "-" || !field.IsExported() && !field.Anonymous:
		case strings.Contains(options, "inline"):
			maps.Copy(known, fields(field.Type))
		default:
			known[cmp.Or(name, strings.ToLower(field.Name))] = field.Type
		}
	}
	return known
}

func tagged(t reflect.Type) bool {
	return slices.ContainsFunc(slices.Collect(t.Fields()), func(field reflect.StructField) bool { return field.Tag.Get("yaml") != "" })
}

func fits(n *yaml.Node, t reflect.Type) bool {
	value := reflect.New(t)
	if n.Kind != yaml.ScalarNode || n.Decode(value.Interface()) != nil {
		return false
	}
	// The library would drop the fraction.
	whole := value.Elem().CanInt() || value.Elem().CanUint()
	return !whole || n.ShortTag() != "!!float"
}

func describe(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Duration]():
		return "a duration such as 30s, 15m, 24h or 7d"
	case zero.CanInt() || zero.CanUint():
		return "a whole number"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.String:
		return "text"
	case t.Kind() == reflect.Slice:
		return "a list, such as [a, b]"
	}
	return "a mapping of keys to values"
}

// withoutDays rewrites a duration such as 1d12h in the units that Go reads.
func withoutDays(duration string) string {
	count, rest, found := strings.Cut(duration, "d")
	days, err := strconv.ParseUint(count, 10, 16)
	if !found || err != nil {
		return duration
	}
	return fmt.Sprintf("%dh%s", days*24, rest)
}

// MaxSize bounds a file in bytes.
const MaxSize = 8 << 20

// The library's own guard against aliases starts afresh in every UnmarshalYAML,
// and it compares each key of a mapping with all the others.
const (
	maxValues = 1_000_000
	maxText   = 4 * MaxSize
	maxKeys   = 10_000
	maxDepth  = 200
)

// measurer walks a document as a decoder would, with its aliases written out.
type measurer struct {
	file         *parsed
	values, text int
	// within has the nodes that enclose the current one.
	within []*yaml.Node
}

func (m *measurer) measure(n *yaml.Node) error {
	line := n.Line
	n = target(n)
	m.values, m.text = m.values+1, m.text+len(n.Value)
	switch {
	case n.Anchor != "" && slices.Contains(m.within, n):
		return m.file.at(line, "anchor '%s' value contains itself", n.Anchor)
	case len(m.within) > maxDepth:
		return m.file.at(line, "values nest more than %d deep", maxDepth)
	case m.values > maxValues || m.text > maxText:
		return m.file.at(line, "with its aliases written out, the file has more than %d values or %d MiB", maxValues, maxText>>20)
	case n.Kind == yaml.MappingNode && len(n.Content) > 2*maxKeys:
		return m.file.at(line, "a mapping has more than %d keys", maxKeys)
	}
	m.within = append(m.within, n)
	defer func() { m.within = m.within[:len(m.within)-1] }()
	for _, member := range n.Content {
		if err := m.measure(member); err != nil {
			return err
		}
	}
	return nil
}
