package registry

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/text"
)

// Limits in bytes. The parser needs many times a file's size, and a page must fit a function's answer.
const (
	maxConfiguration = 512 << 10
	maxReadme        = 256 << 10
	maxField         = 4 << 10
	maxManual        = 2 << 20
)

// Manual is what a version says of itself.
type Manual struct {
	// Readme is Markdown, as its author wrote it.
	Readme  string   `json:"readme,omitempty"`
	Inputs  []Input  `json:"inputs"`
	Outputs []Output `json:"outputs"`
}

// Input is a variable. Type and Default are as written, and a sensitive default is left out.
type Input struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Type        string `json:"type,omitempty"`
	Default     string `json:"default,omitempty"`
	Required    bool   `json:"required,omitempty"`
	Sensitive   bool   `json:"sensitive,omitempty"`
}

type Output struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Sensitive   bool   `json:"sensitive,omitempty"`
}

// reader gathers the settings of the root module's blocks, by type, label and name.
type reader struct {
	files   archive.Module
	blocks  map[string]map[string]settings
	visited map[string]bool
}

type settings map[string]setting

type setting struct {
	// source is the expression as written, and value that of a literal.
	source string
	value  cty.Value
}

func (s setting) text() string {
	if s.value == cty.NilVal || s.value.IsNull() || !s.value.IsKnown() || s.value.Type() != cty.String {
		return ""
	}
	return text.Cut(strings.TrimSpace(s.value.AsString()), maxField)
}

// set counts whatever is not plainly false, since it hides a default.
func (s setting) set() bool { return s.source != "" && strings.Trim(s.source, `"`) != "false" }

// describe refuses, with an archive.Invalid, a module that no engine could load.
func describe(files archive.Module) (Manual, error) {
	r := reader{files: files, blocks: map[string]map[string]settings{"variable": {}, "output": {}}, visited: map[string]bool{}}
	names := files.Names()
	// A module may be nothing but submodules.
	if !slices.ContainsFunc(names, archive.IsConfiguration) {
		return Manual{}, archive.Invalidf("the module has no .tf or .tofu file")
	}
	if err := r.readDirectory(names, "."); err != nil {
		return Manual{}, err
	}
	m := Manual{Inputs: []Input{}, Outputs: []Output{}}
	if readme, ok := lo.Find(names, func(name string) bool { return strings.EqualFold(name, "README.md") }); ok {
		m.Readme = text.Cut(strings.ToValidUTF8(string(text.Decode(files[readme].Content)), "\ufffd"), maxReadme)
	}
	for _, name := range slices.Sorted(maps.Keys(r.blocks["variable"])) {
		s := r.blocks["variable"][name]
		input := Input{
			Name: name, Description: s["description"].text(), Type: cmp.Or(s["type"].text(), s["type"].source),
			Required: s["default"].source == "", Sensitive: s["sensitive"].set(),
		}
		if !input.Sensitive {
			input.Default = s["default"].source
		}
		m.Inputs = append(m.Inputs, input)
	}
	for _, name := range slices.Sorted(maps.Keys(r.blocks["output"])) {
		s := r.blocks["output"][name]
		m.Outputs = append(m.Outputs, Output{Name: name, Description: s["description"].text(), Sensitive: s["sensitive"].set()})
	}
	return m, nil
}

func (r reader) readDirectory(names []string, dir string) error {
	if r.visited[dir] {
		return nil
	}
	r.visited[dir] = true
	here := lo.Filter(names, func(name string, _ int) bool { return path.Dir(name) == dir && archive.IsConfiguration(name) })
	overrides, own := lo.FilterReject(here, func(name string, _ int) bool {
		stem, _, _ := strings.Cut(path.Base(name), ".")
		return stem == "override" || strings.HasSuffix(stem, "_override")
	})
	for _, name := range append(own, overrides...) {
		sources, err := r.readFile(name)
		if err != nil {
			return err
		}
		for _, source := range sources {
			called := path.Join(dir, source)
			if strings.HasPrefix(called+"/", "../") {
				return archive.Invalidf("%s calls %.200q, which is outside the module and would be missing: move it inside, or call it by its registry address", name, source)
			}
			if err := r.readDirectory(names, called); err != nil {
				return err
			}
		}
	}
	return nil
}

// readFile returns the local modules that the file calls.
func (r reader) readFile(name string) (sources []string, err error) {
	// The engines read no UTF-16, which must therefore not be decoded here.
	data := bytes.TrimPrefix(r.files[name].Content, []byte("\ufeff"))
	body, err := parse(name, data)
	if err != nil {
		return nil, err
	}
	label := []string{"name"}
	content, _, diags := body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{
		{Type: "variable", LabelNames: label}, {Type: "output", LabelNames: label}, {Type: "module", LabelNames: label},
	}})
	if diags.HasErrors() {
		return nil, archive.Invalidf("%.500s", diags.Error())
	}
	for _, block := range content.Blocks {
		s, kept := readSettings(block.Body, data), r.blocks[block.Type]
		switch source := s["source"].text(); {
		case !hclsyntax.ValidIdentifier(block.Labels[0]):
			return nil, archive.Invalidf("%s:%d: %.100q is not a valid name", name, block.DefRange.Start.Line, block.Labels[0])
		case block.Type == "module" && (strings.HasPrefix(source, "./") || strings.HasPrefix(source, "../")):
			sources = append(sources, source)
		case block.Type == "module" || path.Dir(name) != ".":
		default:
			kept[block.Labels[0]] = lo.Assign(kept[block.Labels[0]], s)
		}
	}
	return sources, nil
}

func readSettings(body hcl.Body, data []byte) settings {
	content, _, _ := body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{
		{Name: "description"}, {Name: "type"}, {Name: "default"}, {Name: "sensitive"}, {Name: "source"},
	}})
	all := settings{}
	for name, attribute := range content.Attributes {
		s := setting{source: text.Cut(strings.ReplaceAll(string(attribute.Expr.Range().SliceBytes(data)), "\r\n", "\n"), maxField)}
		if name != "default" && literal(attribute.Expr) {
			s.value, _ = attribute.Expr.Value(nil)
		}
		all[name] = s
	}
	return all
}

// literal keeps a loop, which could run for ever, from being evaluated. JSON has none.
func literal(expr hcl.Expression) bool {
	if _, native := expr.(hclsyntax.Expression); !native {
		return true
	}
	template, ok := expr.(*hclsyntax.TemplateExpr)
	return ok && !slices.ContainsFunc(template.Parts, func(part hclsyntax.Expression) bool {
		_, plain := part.(*hclsyntax.LiteralValueExpr)
		return !plain
	})
}

// The parsers are recursive, and a stack that overflows takes the server with it.
const (
	maxBrackets = 200
	maxChained  = 5000
)

func parse(name string, data []byte) (hcl.Body, error) {
	var file *hcl.File
	var diags hcl.Diagnostics
	switch {
	case len(data) > maxConfiguration:
		return nil, archive.Invalidf("%s is larger than %d KiB: split it", name, maxConfiguration>>10)
	case strings.HasSuffix(name, ".json"):
		// This one has a limit on depth.
		if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
			return nil, archive.Invalidf("%s: %v", name, err)
		}
		file, diags = hcljson.Parse(data, name)
	case tooDeep(data):
		return nil, archive.Invalidf("%s nests its expressions too deeply", name)
	default:
		file, diags = hclsyntax.ParseConfig(data, name, hcl.InitialPos)
	}
	if diags.HasErrors() {
		return nil, archive.Invalidf("%.500s", diags.Error())
	}
	return file.Body, nil
}

func tooDeep(data []byte) bool {
	tokens, _ := hclsyntax.LexConfig(data, "", hcl.InitialPos)
	depth, chained := 0, 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOParen, hclsyntax.TokenOBrack, hclsyntax.TokenOBrace, hclsyntax.TokenTemplateInterp:
			depth++
		case hclsyntax.TokenCParen, hclsyntax.TokenCBrack, hclsyntax.TokenCBrace, hclsyntax.TokenTemplateSeqEnd:
			depth = max(0, depth-1)
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenQuestion, hclsyntax.TokenStar, hclsyntax.TokenTemplateControl:
			chained++
		}
		if depth > maxBrackets || chained > maxChained {
			return true
		}
	}
	return false
}
