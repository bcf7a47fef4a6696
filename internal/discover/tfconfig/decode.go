package tfconfig

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"
)

// Files gives evaluation the files of the repository. Paths are as the engine sees them.
type Files interface {
	// Read returns the files that a path could name.
	Read(path string, format Format) []*File
	// List returns what fileset would.
	List(dir, pattern string) []string
}

// origin says which files an unknown text is the content of. They are read only if it is decoded.
type origin struct {
	paths Value
	// template is the scope in which they are rendered, or nil.
	template *Scope
}

// maxDocuments bounds the texts that one call decodes.
const maxDocuments = 64

// decode evaluates jsondecode and yamldecode.
func (s *Scope) decode(content Value, format Format) Value {
	var results []Value
	var texts []string
	for _, o := range content {
		if o.origin == nil || s.root.Files == nil {
			texts = append(texts, Value{o}.Texts()...)
			continue
		}
		as := format
		if o.origin.template != nil {
			as = DataTemplate
		}
		for _, path := range o.origin.paths.Texts() {
			files := s.root.Files.Read(path, as)
			if len(files) == 0 || strings.Contains(path, Hole) {
				results = append(results, unknown())
			}
			for _, f := range files {
				if f.template != nil && s.root.rendering == 0 {
					// A template may render itself.
					s.root.rendering++
					texts = append(texts, o.origin.template.render(f.template)...)
					s.root.rendering--
				} else if f.data != nil {
					results = append(results, f.data)
				} else {
					results = append(results, unknown())
				}
			}
		}
	}
	if len(texts) > maxDocuments {
		texts, results = texts[:maxDocuments], append(results, unknown())
	}
	for _, text := range texts {
		results = append(results, decodeData([]byte(hideMarks.Replace(text)), format))
	}
	return union(results...)
}

// These bound the number of texts that one template gives, and their size.
const (
	maxRenderings = 8
	maxRendered   = 256 << 10
)

// render returns the texts that a template could be. Each part with several
// values multiplies them, so past the limit such a part is a Hole.
func (s *Scope) render(template *Expr) []string {
	if template.op != opJoin {
		return s.Eval(template).Texts()
	}
	renderings := [][]byte{nil}
	for _, part := range template.args {
		texts := s.Eval(part).Texts()
		if len(texts) == 0 || len(texts)*len(renderings) > maxRenderings {
			texts = []string{Hole}
		}
		for i, before := range renderings {
			if len(before) > maxRendered {
				return []string{Hole}
			}
			for _, text := range texts[1:] {
				renderings = append(renderings, slices.Concat(before, []byte(text)))
			}
			renderings[i] = append(before, texts[0]...)
		}
	}
	return lo.Map(renderings, func(text []byte, _ int) string { return string(text) })
}

// Neither language allows control characters, so private ones stand in for ours.
var (
	hideMarks = strings.NewReplacer(Hole, "\ue000", Checkout, "/\ue001")
	showMarks = strings.NewReplacer("\ue000", Hole, "/\ue001", Checkout)
)

// decodeData gives an unknown value for a document that does not parse.
func decodeData(data []byte, format Format) Value {
	if format == DataJSON {
		var document any
		decoder := json.NewDecoder(bytes.NewReader(data))
		if decoder.UseNumber(); decoder.Decode(&document) != nil {
			return unknown()
		}
		return fromDocument(document)
	}
	var document yaml.Node
	if yaml.Unmarshal(data, &document) != nil || len(document.Content) != 1 {
		return unknown()
	}
	return anchors{}.value(document.Content[0])
}

func fromDocument(document any) Value {
	switch d := document.(type) {
	case string:
		return decodedText(d)
	case bool:
		return boolean(d)
	case json.Number:
		return decodedNumber(d.String())
	case []any:
		return decodedList(lo.Map(d, func(item any, _ int) Value { return fromDocument(item) }))
	case map[string]any:
		return decodedObject(lo.MapValues(d, func(field any, _ string) Value { return fromDocument(field) }))
	}
	return absent()
}

// anchors remembers anchored nodes, so that aliases cost nothing however they multiply.
type anchors map[*yaml.Node]Value

func (a anchors) value(n *yaml.Node) (v Value) {
	if n.Kind == yaml.AliasNode {
		if v = a[n.Alias]; v == nil {
			return unknown()
		}
		return v
	}
	switch n.Kind {
	case yaml.SequenceNode:
		v = decodedList(lo.Map(n.Content, func(item *yaml.Node, _ int) Value { return a.value(item) }))
	case yaml.MappingNode:
		v = a.mapping(n)
	default:
		v = scalar(n)
	}
	if n.Anchor != "" {
		a[n] = v
	}
	return v
}

func (a anchors) mapping(n *yaml.Node) Value {
	fields := map[string]Value{}
	for pair := range slices.Chunk(n.Content, 2) {
		value := a.value(pair[1])
		if pair[0].Tag != "!!merge" {
			if key, known := a.value(pair[0]).Known(); known {
				fields[key] = value
			} else {
				fields[Hole] = union(fields[Hole], value)
			}
			continue
		}
		// Which of two merged values wins depends on the engine's version, so both count.
		for _, o := range flatten(value, 1) {
			if o.collection == nil || len(fields)+len(o.members) > maxMerged {
				fields[Hole] = unknown()
				continue
			}
			for _, m := range o.members {
				fields[m.key[0].text] = union(fields[m.key[0].text], m.value)
			}
		}
	}
	return decodedObject(fields)
}

// maxMerged bounds what "<<" copies into one mapping.
const maxMerged = 256

var (
	yamlTrue  = regexp.MustCompile(`^(y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON)$`)
	yamlFalse = regexp.MustCompile(`^(n|N|no|No|NO|false|False|FALSE|off|Off|OFF)$`)
	// plainNumber matches the numbers that the engine prints as they were written.
	plainNumber = regexp.MustCompile(`^(0|-?[1-9][0-9]*)(\.[0-9]{0,9}[1-9])?$`)
)

// scalar follows the engines, which take yes and no for booleans.
func scalar(n *yaml.Node) Value {
	switch {
	case n.Tag == "!!null":
		return absent()
	case n.Style == 0 && yamlTrue.MatchString(n.Value):
		return boolean(true)
	case n.Style == 0 && yamlFalse.MatchString(n.Value):
		return boolean(false)
	case n.Tag == "!!str":
		return decodedText(n.Value)
	}
	return decodedNumber(n.Value)
}

func decodedNumber(text string) Value {
	if !plainNumber.MatchString(text) {
		return unknown()
	}
	return Text(text)
}

func decodedText(text string) Value {
	if len(text) > maxText {
		return unknown()
	}
	return Text(showMarks.Replace(text))
}

func decodedList(items []Value) Value {
	list := listOf(true, items...)
	list[0].decoded = true
	return list
}

func decodedObject(fields map[string]Value) Value {
	object := &collection{exact: fields[Hole] == nil, decoded: true}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		object.members = append(object.members, member{decodedText(key), fields[key]})
	}
	return Value{{collection: object}}
}

func (v Value) hasDecoded(seen map[*collection]bool) bool {
	return slices.ContainsFunc(v, func(o option) bool {
		if o.collection == nil || seen[o.collection] {
			return false
		}
		seen[o.collection] = true
		return o.decoded || slices.ContainsFunc(o.members, func(m member) bool { return m.value.hasDecoded(seen) })
	})
}

// mayFail reports whether an expression takes an attribute that some of its data lacks.
func (s *Scope) mayFail(e *Expr, env *binding) bool {
	if e != nil && (e.op == opRef || e.op == opIndex) {
		return s.eval(e, env).mayBeAbsent()
	}
	return e != nil && slices.ContainsFunc(e.args, func(arg *Expr) bool { return s.mayFail(arg, env) })
}

// fileset names the files themselves, unless the scope has to allow for any.
func (s *Scope) fileset(dir func() Value, pattern Value) Value {
	if glob, known := pattern.Known(); known && !s.root.Open && s.root.Files != nil {
		var names []Value
		if dir, known := dir().Known(); known {
			for _, name := range s.root.Files.List(dir, glob) {
				names = append(names, Text(name))
			}
		}
		if len(names) > 0 {
			return setOf(union(names...))
		}
	}
	return setOf(pattern.mapTexts(GlobHoles))
}
