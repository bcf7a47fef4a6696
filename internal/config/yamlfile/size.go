package yamlfile

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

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
